package podnet

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/network"
)

// The links, and the ports on which they take other nodes' packets.
const (
	// ownLink holds the node's own address in each of its ranges.
	ownLink       = "berth-pods"
	WireGuardLink = "berth-wg"
	// WireGuardPort leaves WireGuard's usual one to the host's owner.
	WireGuardPort = 51830
	vxlanPort     = 4789
	genevePort    = 6081
	// networkID tells Berth's packets from those of other overlays on the same port.
	networkID = 177
	hopLimit  = 64
)

// tunnel is the link of one protocol.
type tunnel struct {
	by           protocol
	link, module string
}

var tunnels = []tunnel{
	{ipip, "berth-ipip", "ipip"}, {vxlan, "berth-vxlan", "vxlan"}, {geneve, "berth-geneve", "geneve"}, {wireGuard, WireGuardLink, "wireguard"},
}

// errUnavailable marks a protocol that the kernel lacks.
var errUnavailable = errors.New("this kernel lacks")

func (t tunnel) wanted(self node) netlink.Link {
	attrs, local := netlink.NewLinkAttrs(), self.address.Addr().AsSlice()
	if attrs.Name, attrs.MTU = t.link, self.roomWithin(t.by); self.hasIPv6Pods() {
		attrs.MTU = max(attrs.MTU, minMTU6)
	}
	switch t.by {
	case ipip:
		return &netlink.Iptun{LinkAttrs: attrs, Local: local, Ttl: hopLimit, PMtuDisc: 1}
	case wireGuard:
		return &netlink.Wireguard{LinkAttrs: attrs}
	}
	if attrs.HardwareAddr = self.mac(); t.by == geneve {
		// One link serves all peers only if each route names its own.
		return &netlink.Geneve{LinkAttrs: attrs, FlowBased: true, Dport: genevePort}
	}
	return &netlink.Vxlan{LinkAttrs: attrs, VxlanId: networkID, Port: vxlanPort, SrcAddr: local, UDPCSum: true}
}

// serves compares what cannot be changed in a link that exists.
func serves(have, want netlink.Link) bool {
	switch have := have.(type) {
	case *netlink.Vxlan:
		want, same := want.(*netlink.Vxlan)
		return same && have.SrcAddr.Equal(want.SrcAddr) && have.VxlanId == want.VxlanId && have.Port == want.Port
	case *netlink.Iptun:
		want, same := want.(*netlink.Iptun)
		return same && have.Local.Equal(want.Local)
	}
	return have.Type() == want.Type()
}

// ensure returns the link's index.
func (t tunnel) ensure(self node) (int, error) {
	want := t.wanted(self)
	link, err := network.FindLink(t.link)
	if err == nil && link != nil && !serves(link, want) {
		link, err = nil, netlink.LinkDel(link)
	}
	if err == nil && link == nil {
		if err = netlink.LinkAdd(want); errors.Is(err, unix.EOPNOTSUPP) {
			return 0, fmt.Errorf("%w %s; install its module %s, or give the Site another tunnelProtocol", errUnavailable, t.by, t.module)
		} else if err == nil {
			link, err = netlink.LinkByName(t.link)
		}
	}
	if mtu := want.Attrs().MTU; err == nil && link.Attrs().MTU != mtu {
		err = netlink.LinkSetMTU(link, mtu)
	}
	if mac := want.Attrs().HardwareAddr; err == nil && mac != nil && !bytes.Equal(link.Attrs().HardwareAddr, mac) {
		err = netlink.LinkSetHardwareAddr(link, mac)
	}
	if err == nil {
		// What is masqueraded into the tunnel takes this address, and so is answered through it.
		err = network.BringUp(link, netlink.SCOPE_UNIVERSE, self.gatewaysOn(t.by))
	}
	if err != nil {
		return 0, fmt.Errorf("setting up the %s link %s: %w", t.by, t.link, err)
	}
	return link.Attrs().Index, nil
}

func (n node) gatewaysOn(by protocol) []netip.Addr {
	if by == ipip {
		return []netip.Addr{n.gatewayLike(netip.IPv4Unspecified())}
	}
	return n.gateways()
}

// nextHop is the made-up neighbour that stands for a node on a VXLAN or GENEVE link.
func (n node) nextHop(to netip.Prefix) netip.Addr {
	if to.Addr().Is4() {
		return gateway(to)
	}
	address := [16]byte{0xfe, 0x80}
	copy(address[10:], n.mac())
	return netip.AddrFrom16(address)
}

// route leads to one range of a peer, by the link with this index. It is not ok if that is the routers' job.
func (p peer) route(self node, to netip.Prefix, link int) (r network.Route, ok bool) {
	r = network.Route{To: to, Link: link, MTU: p.pathMTU, Source: self.gatewayLike(to.Addr())}
	if to.Addr().Is6() && r.MTU != 0 {
		r.MTU = max(r.MTU, minMTU6)
	}
	switch address := p.address.Addr(); p.by {
	case direct:
		if r.Via = address; to.Addr().Is6() && address.Is4() {
			r.Via = p.linkLocal
		}
		return r, p.onLink && r.Via.IsValid() && r.Source.IsValid()
	case ipip:
		r.Via, r.OnLink = address, true
	case geneve:
		r.Encap = tunnelTo{self.address.Addr(), address}
		fallthrough
	case vxlan:
		r.Via, r.OnLink = p.nextHop(to), to.Addr().Is4()
	}
	return r, r.Source.IsValid()
}

// tunnelTo is `encap ip` or `encap ip6`, which the netlink library lacks.
type tunnelTo struct{ from, to netip.Addr }

func (t tunnelTo) Type() int {
	if t.to.Is4() {
		return nl.LWTUNNEL_ENCAP_IP
	}
	return nl.LWTUNNEL_ENCAP_IP6
}

// Encode serves both families, whose attributes have the same numbers.
func (t tunnelTo) Encode() ([]byte, error) {
	const checksum = 0x01
	return bytes.Join([][]byte{
		nl.NewRtAttr(nl.LWTUNNEL_IP6_ID, binary.BigEndian.AppendUint64(nil, networkID)).Serialize(),
		nl.NewRtAttr(nl.LWTUNNEL_IP6_DST, t.to.AsSlice()).Serialize(),
		nl.NewRtAttr(nl.LWTUNNEL_IP6_SRC, t.from.AsSlice()).Serialize(),
		nl.NewRtAttr(nl.LWTUNNEL_IP6_HOPLIMIT, []byte{hopLimit}).Serialize(),
		nl.NewRtAttr(nl.LWTUNNEL_IP6_FLAGS, binary.BigEndian.AppendUint16(nil, checksum)).Serialize(),
	}, nil), nil
}

func (tunnelTo) Decode([]byte) error              { return errors.ErrUnsupported }
func (t tunnelTo) String() string                 { return "to " + t.to.String() }
func (t tunnelTo) Equal(other netlink.Encap) bool { return other == t }
