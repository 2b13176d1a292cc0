package podnet

import (
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/network"
)

// neighbour pairs an IP address with a MAC. In a forwarding entry, the address is that to which the MAC's frames go.
type neighbour struct {
	address    netip.Addr
	mac        string
	forwarding bool
}

func (n neighbour) on(link int) *netlink.Neigh {
	entry := &netlink.Neigh{LinkIndex: link, IP: n.address.AsSlice(), HardwareAddr: []byte(n.mac), State: netlink.NUD_PERMANENT}
	if n.forwarding {
		entry.Family, entry.Flags = unix.AF_BRIDGE, netlink.NTF_SELF
	}
	return entry
}

// setNeighbours gives a VXLAN or GENEVE link its peers for good, so that it never asks or floods.
func setNeighbours(link int, self node, peers []peer) error {
	h, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer h.Close()
	missing := map[neighbour]bool{}
	for _, p := range peers {
		mac := string(p.mac())
		for _, to := range p.ranges {
			if self.gatewayLike(to.Addr()).IsValid() {
				missing[neighbour{address: p.nextHop(to), mac: mac}] = true
			}
		}
		if p.by == vxlan {
			missing[neighbour{p.address.Addr(), mac, true}] = true
		}
	}
	var failures network.Failures
	for _, family := range []int{netlink.FAMILY_ALL, unix.AF_BRIDGE} {
		have, err := network.Dump(func() ([]netlink.Neigh, error) { return h.NeighList(link, family) })
		failures.Add(err, "listing the neighbours")
		for _, entry := range have {
			n := neighbour{network.AddrOf(entry.IP), string(entry.HardwareAddr), family == unix.AF_BRIDGE}
			switch {
			case entry.State&netlink.NUD_PERMANENT == 0 || !n.address.IsValid():
			case missing[n]:
				delete(missing, n)
			default:
				failures.Add(network.UnlessGone(h.NeighDel(n.on(link))), "deleting the neighbour %s", n.address)
			}
		}
	}
	for n := range missing {
		failures.Add(h.NeighSet(n.on(link)), "adding the neighbour %s", n.address)
	}
	return errors.Join(failures...)
}
