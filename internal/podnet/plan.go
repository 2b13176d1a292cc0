// Package podnet is a host's part of a Site's pod network: the CNI's configuration, and a path through the kernel to
// each other node. No packet passes through a process of Berth's.
package podnet

import (
	"cmp"
	"crypto/sha256"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cidr"
)

type protocol = v1alpha3.TunnelProtocol

const (
	direct    = v1alpha3.TunnelProtocolNone
	ipip      = v1alpha3.TunnelProtocolIPIP
	vxlan     = v1alpha3.TunnelProtocolVXLAN
	geneve    = v1alpha3.TunnelProtocolGENEVE
	wireGuard = v1alpha3.TunnelProtocolWireGuard
)

// precedence settles between two Sites that ask for different protocols: the later wins, so encryption always does.
var precedence = []protocol{direct, ipip, vxlan, geneve, wireGuard}

// minMTU6 is the least that IPv6 works with.
const minMTU6 = 1280

// node is one end of a path.
type node struct {
	name, site string
	routable   bool
	settings   *v1alpha3.SiteNetwork
	local      cidr.Set
	// address has the prefix length of its link.
	address   netip.Prefix
	linkLocal netip.Addr
	mtu       int
	key       string
	ranges    []netip.Prefix
}

// gateway is a node's own address in one of its ranges.
func gateway(p netip.Prefix) netip.Addr { return p.Addr().Next() }

// gatewayLike returns the node's own address in the family of a, or the zero Addr.
func (n node) gatewayLike(a netip.Addr) netip.Addr {
	for _, p := range n.ranges {
		if p.Addr().Is4() == a.Is4() {
			return gateway(p)
		}
	}
	return netip.Addr{}
}

func (n node) gateways() (all []netip.Addr) {
	for _, p := range n.ranges {
		all = append(all, gateway(p))
	}
	return all
}

func (n node) hasIPv6Pods() bool { return n.gatewayLike(netip.IPv6Unspecified()).IsValid() }

// mac is that of the node's VXLAN and GENEVE links. Every node can work it out, so none needs ARP.
func (n node) mac() net.HardwareAddr {
	sum := sha256.Sum256([]byte(n.name))
	return append(net.HardwareAddr{0x02}, sum[:5]...)
}

// peer is another node, and the way there.
type peer struct {
	node
	by protocol
	// onLink says that the two share a link.
	onLink bool
	// pathMTU is 0 without a tunnel.
	pathMTU int
}

// plan is all that a host is to have.
type plan struct {
	self  node
	peers []peer
	// pools hold the pods of every Site that is joined to this node.
	pools  cidr.Set
	podMTU int
}

// makePlan returns nil if the slices do not list the node.
func makePlan(name string, published []v1alpha3.SiteNodeSliceSpec) *plan {
	nodes := nodesOf(published)
	i := slices.IndexFunc(nodes, func(n node) bool { return n.name == name })
	if i < 0 {
		return nil
	}
	self := nodes[i]
	p := &plan{self: self, pools: cidr.SetOf(self.ranges...)}
	pooled := map[*v1alpha3.SiteNetwork]bool{}
	for _, n := range nodes {
		if n.name != name && !joined(self, n) {
			continue
		}
		if !pooled[n.settings] {
			pooled[n.settings] = true
			p.pools.Add(cidr.Valid(n.settings.PodCIDRs)...)
		}
		if p.pools.Add(n.ranges...); n.name != name {
			p.peers = append(p.peers, pathBetween(self, n))
		}
	}
	// A pod keeps its MTU for life, so it is fit for any path that Auto may come to choose.
	worst := self.settings.TunnelProtocol
	if worst == v1alpha3.TunnelProtocolAuto {
		worst = wireGuard
	}
	p.podMTU = self.mtuWithin(self.carrier(worst))
	if self.hasIPv6Pods() {
		p.podMTU = max(p.podMTU, minMTU6)
	}
	return p
}

// nodesOf takes the first of a node's entries, of which there are two while it moves.
func nodesOf(published []v1alpha3.SiteNodeSliceSpec) (nodes []node) {
	seen := map[string]bool{}
	for i := range published {
		slice := &published[i]
		local := cidr.SetOf(cidr.Valid(slice.Network.LocalCIDRs)...)
		for _, n := range slice.Nodes {
			address, err := netip.ParsePrefix(n.Address)
			if ranges := cidr.Valid(n.PodCIDRs); err == nil && ranges != nil && !seen[n.Name] {
				linkLocal, _ := netip.ParseAddr(n.LinkLocal)
				seen[n.Name] = true
				nodes = append(nodes, node{n.Name, slice.Site, slice.Routable, &slice.Network, local, address, linkLocal, int(n.MTU), n.WireGuardKey, ranges})
			}
		}
	}
	return nodes
}

func joined(self, n node) bool {
	own := self.address.Addr()
	if n.address.Addr().Is4() != own.Is4() || slices.ContainsFunc(n.ranges, func(p netip.Prefix) bool { return p.Contains(own) }) {
		return false
	}
	return n.site == self.site || (self.routable && n.routable && !self.takesForLocal(n) && !n.takesForLocal(self))
}

func (n node) takesForLocal(other node) bool {
	return n.local.Overlaps(cidr.Single(other.address.Addr())) || slices.ContainsFunc(other.ranges, n.local.Overlaps)
}

// pathBetween comes to the same protocol and MTU at both ends.
func pathBetween(self, n node) peer {
	p := peer{node: n, onLink: self.address.Contains(n.address.Addr()) && n.address.Contains(self.address.Addr())}
	// IPv6 has no route by way of an IPv4 address.
	sixOverFour := self.address.Addr().Is4() && (self.hasIPv6Pods() || n.hasIPv6Pods())
	wish := func(s *v1alpha3.SiteNetwork) int {
		by := s.TunnelProtocol
		switch {
		case slices.Contains(precedence, by):
		case p.onLink && (!sixOverFour || (self.linkLocal.IsValid() && n.linkLocal.IsValid())):
			by = direct
		case self.site == n.site:
			by = vxlan
		default:
			by = wireGuard
		}
		return slices.Index(precedence, by)
	}
	if p.by = self.carrier(n.carrier(precedence[max(wish(self.settings), wish(n.settings))])); p.by != direct {
		p.pathMTU = min(self.mtuWithin(p.by), n.mtuWithin(p.by))
	}
	return p
}

// carrier puts VXLAN in the place of IPIP for a node with IPv6, which that cannot carry.
func (n node) carrier(by protocol) protocol {
	if by == ipip && (n.address.Addr().Is6() || n.hasIPv6Pods()) {
		return vxlan
	}
	return by
}

// roomWithin is what a protocol leaves of the node's link.
func (n node) roomWithin(by protocol) int {
	const udp, ethernet = 8, 14
	ip := 20
	if n.address.Addr().Is6() {
		ip = 40
	}
	return n.mtu - map[protocol]int{ipip: ip, vxlan: ip + udp + 8 + ethernet, geneve: ip + udp + 8 + ethernet, wireGuard: ip + udp + 32}[by]
}

func (n node) mtuWithin(by protocol) int {
	if by == direct || n.settings.TunnelMTU == 0 {
		return n.roomWithin(by)
	}
	return min(n.roomWithin(by), int(n.settings.TunnelMTU))
}

// by returns the peers that a protocol leads to.
func (p *plan) by(by protocol) []peer {
	return slices.DeleteFunc(slices.Clone(p.peers), func(other peer) bool { return other.by != by })
}

// probed is how many peers in its own Site a node probes, and how many in others. The bound keeps the loss of one node
// from rewriting the status of thousands.
const probed = 16

// probes follow the node in a ring, so that each node is probed by as many as it probes.
func (p *plan) probes() (s probeSettings) {
	s.every, s.misses = time.Duration(p.self.settings.ProbeMilliseconds)*time.Millisecond, int(p.self.settings.DetectMultiplier)
	s.from = gateway(p.self.ranges[0])
	if s.every <= 0 {
		return s
	}
	type placed struct {
		place string
		*peer
	}
	own, ring := string(p.self.mac()), make([]placed, len(p.peers))
	for i := range p.peers {
		if ring[i] = (placed{string(p.peers[i].mac()), &p.peers[i]}); ring[i].place < own {
			ring[i].place = "\xff" + ring[i].place
		}
	}
	slices.SortFunc(ring, func(a, b placed) int { return cmp.Compare(a.place, b.place) })
	chosen := map[bool]int{}
	for _, other := range ring {
		if near, to := other.site == p.self.site, other.gatewayLike(s.from); to.IsValid() && chosen[near] < probed {
			chosen[near]++
			s.targets = append(s.targets, target{other.name + " (" + describe(other.by) + ")", to})
		}
	}
	return s
}

func describe(by protocol) string {
	if by == direct {
		return "direct route"
	}
	return string(by)
}
