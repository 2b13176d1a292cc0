package podnet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/ledger"
	"github.com/berth-project/berth/internal/lockfile"
	"github.com/berth-project/berth/internal/network"
	"github.com/berth-project/berth/internal/sysctl"
)

// Entries are all that the pod network puts in the kernel.
func Entries() []ledger.Entry {
	entries := []ledger.Entry{{Kind: ledger.KindTable, Name: tableName}, {Kind: ledger.KindLink, Name: ownLink}}
	for _, t := range tunnels {
		entries = append(entries, ledger.Entry{Kind: ledger.KindLink, Name: t.link})
	}
	return append(entries, ledger.Entry{Kind: ledger.KindRoutes, Name: "of the pod network"})
}

func locked(ctx context.Context, do func() error) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	lock, err := lockfile.Acquire(ctx, hostpath.NetworkLock)
	if err != nil {
		return err
	}
	defer lock.Close()
	return do()
}

// uplink is the link with a node's address.
type uplink struct {
	index, mtu int
	address    netip.Prefix
	linkLocal  netip.Addr
}

func addresses() ([]netlink.Addr, error) {
	return network.Dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
}

func findUplink(address netip.Addr) (u uplink, err error) {
	all, err := addresses()
	i := slices.IndexFunc(all, func(a netlink.Addr) bool { return network.AddrOf(a.IP) == address })
	if err != nil || i < 0 {
		return u, errors.Join(err, fmt.Errorf("the host does not have the node's address %s", address))
	}
	u.index, u.address = all[i].LinkIndex, network.PrefixOf(all[i].IPNet)
	for _, a := range all {
		if ip := network.AddrOf(a.IP); a.LinkIndex == u.index && ip.Is6() && ip.IsLinkLocalUnicast() {
			u.linkLocal = ip
		}
	}
	link, err := netlink.LinkByIndex(u.index)
	if err == nil {
		u.mtu = link.Attrs().MTU
	}
	return u, err
}

// apply changes only what differs from the plan, and goes on past a path that fails. first says that the plan has not
// been applied by this process yet.
func (p *plan) apply(state hostpath.State, first bool) error {
	if first {
		if err := ledger.Open(state).Record(Entries()...); err != nil {
			return err
		}
	}
	// The rules come first, so that nothing is sent unencrypted, or unmasqueraded, in between.
	if err := errors.Join(p.table().Ensure(), p.forwardIPv6(state), network.HoldAddresses(ownLink, p.self.gateways()...)); err != nil {
		return err
	}
	up, err := findUplink(p.self.address.Addr())
	links := map[protocol]int{direct: up.index}
	var unused []string
	for _, t := range tunnels {
		if peers := p.by(t.by); len(peers) == 0 {
			unused = append(unused, t.link)
		} else {
			var failure error
			links[t.by], failure = t.connect(state, p.self, peers)
			err = errors.Join(err, failure)
		}
	}
	err = errors.Join(err, network.SetRoutes(p.routes(links, first)))
	for _, link := range unused {
		err = errors.Join(err, network.DeleteLink(link))
	}
	return err
}

// connect returns the link's index also if some of its peers could not be added.
func (t tunnel) connect(state hostpath.State, self node, peers []peer) (link int, err error) {
	if link, err = t.ensure(self); err != nil || t.by == ipip {
		return link, err
	}
	if t.by != wireGuard {
		return link, setNeighbours(link, self, peers)
	}
	key, err := ownKey(state)
	if err != nil {
		return link, err
	}
	return link, setWireGuardPeers(key, peers)
}

func (p *plan) routes(links map[protocol]int, first bool) (routes []network.Route) {
	// Without these, a packet for a pod that has gone would be sent on to the default gateway.
	for _, own := range p.self.ranges {
		routes = append(routes, network.Route{To: own})
	}
	for _, other := range p.peers {
		for _, to := range other.ranges {
			if links[other.by] == 0 {
				routes = append(routes, network.Route{To: to})
			} else if r, ok := other.route(p.self, to, links[other.by]); ok {
				r.Renew = first && r.Encap != nil
				routes = append(routes, r)
			}
		}
	}
	return routes
}

// forwardIPv6 keeps the host listening to router advertisements, which a router by default does not.
func (p *plan) forwardIPv6(state hostpath.State) error {
	const forwarding = "net/ipv6/conf/all/forwarding"
	if now, err := sysctl.Get(forwarding); now == "1" || !p.self.hasIPv6Pods() {
		return nil
	} else if err != nil {
		return fmt.Errorf("the node has an IPv6 range, and the host has no IPv6: %w", err)
	}
	book := ledger.Open(state)
	keys, _ := fs.Glob(os.DirFS(sysctl.Path("")), "net/ipv6/conf/*/accept_ra")
	for _, key := range keys {
		if now, _ := sysctl.Get(key); now == "1" && !slices.Contains([]string{"all", "default", "lo"}, path.Base(path.Dir(key))) {
			if err := book.SetSysctl(key, "2"); err != nil {
				return err
			}
		}
	}
	return book.SetSysctl(forwarding, "1")
}

// hasPods reports whether a pod still has an address of the plan's. Each has the gateway's on its link's other end.
func (p *plan) hasPods() bool {
	all, _ := addresses()
	return slices.ContainsFunc(all, func(a netlink.Addr) bool {
		if !slices.Contains(p.self.gateways(), network.AddrOf(a.IP)) {
			return false
		}
		link, err := netlink.LinkByIndex(a.LinkIndex)
		return err == nil && link.Type() == "veth" && link.Attrs().MasterIndex == 0
	})
}

func remove(ctx context.Context) (err error) {
	for _, e := range slices.Backward(Entries()) {
		_, failure := e.Undo(ctx)
		err = errors.Join(err, failure)
	}
	return err
}
