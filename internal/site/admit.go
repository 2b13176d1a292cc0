package site

import (
	"encoding/base64"
	"net/netip"
	"slices"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cidr"
)

// entry is a node as it is published.
type entry struct {
	v1alpha3.SiteNode
	site     string
	routable bool
}

// claim is an entry that has yet to be checked against the others.
type claim struct {
	entry
	address netip.Addr
	outcome *Outcome
	// held is what has been published for the node so far.
	held entry
}

// admit returns the entries to publish. An address, a range or a key goes to the node that has it already, so that no
// host can take another's.
func admit(atlas Atlas, hosts []Host, outcomes []Outcome, published []v1alpha3.SiteNodeSlice) (admitted []entry) {
	held := map[string]entry{}
	for _, slice := range published {
		for _, n := range slice.Spec.Nodes {
			held[n.Name] = entry{n, slice.Spec.Site, slice.Spec.Routable}
		}
	}
	b := books{addresses: map[siteAddress]string{}, keys: map[string]string{}, ranges: map[netip.Prefix]string{}}
	var claims []*claim
	for i, h := range hosts {
		if c := claimOf(atlas, h, &outcomes[i], held[h.Node]); c != nil {
			claims = append(claims, c)
		} else if h.Registered {
			b.enterStranger(atlas, h)
		}
	}
	for _, c := range claims {
		b.enterHeld(c)
	}
	for _, c := range claims {
		if v := b.enter(c); v.Reason != "" {
			if c.outcome.Verdict = v; v.Reason == ReasonRangeConflict && c.outcome.Membership != nil {
				c.outcome.Membership.PodCIDRs = nil
			}
			continue
		}
		if admitted = append(admitted, c.entry); c.outcome.Membership != nil {
			c.outcome.Membership.Routable = c.routable
		}
	}
	return admitted
}

// claimOf returns nil for a host that is in no pod network. What cannot be worked out anew stays as it was, since
// pods outlive their node's Machine, a silent agent and a slip in the Site.
func claimOf(atlas Atlas, h Host, o *Outcome, held entry) *claim {
	if !h.Registered || h.Yielded {
		return nil
	}
	c := &claim{entry: held, held: held, outcome: o}
	ranges := cidr.Texts(h.PodCIDRs)
	s := atlas.named[held.site]
	if o.Membership != nil {
		s = atlas.named[o.Membership.Name]
	}
	switch {
	case s == nil || !s.PodNetwork || ranges == nil:
		return nil
	case o.Verdict.Reason == ReasonJoined && h.Network != nil:
		c.entry = entry{SiteNode: v1alpha3.SiteNode{Name: h.Node, PodCIDRs: ranges, NodeNetwork: *h.Network}, site: s.Name}
	case held.site != s.Name || !slices.Equal(held.PodCIDRs, ranges):
		if o.Verdict.Reason == ReasonJoined {
			o.Verdict = verdict(ReasonWaiting, "its agent has not reported its address")
		}
		return nil
	}
	c.address = addressOf(c.NodeNetwork)
	if s.Invalid != nil {
		return c
	}
	if v := c.check(s); v.Reason != "" {
		o.Verdict = v
		return nil
	}
	// A new Site with the same range cuts no node off.
	c.routable = atlas.routable(s, c.address) || (held.routable && held.site == s.Name && addressOf(held.NodeNetwork) == c.address)
	return c
}

func addressOf(n v1alpha3.NodeNetwork) netip.Addr {
	p, _ := netip.ParsePrefix(n.Address)
	return p.Addr()
}

// minMTU is what IPv4 guarantees, with room for the largest tunnel.
const minMTU = 576 + 80

func (c *claim) check(s *Site) Verdict {
	key, _ := base64.StdEncoding.DecodeString(c.WireGuardKey)
	linkLocal, _ := netip.ParseAddr(c.LinkLocal)
	switch {
	case !c.address.IsGlobalUnicast() || c.address.Is4In6():
		return verdict(ReasonAddressRefused, "its agent reports %q, which is no address of a node", c.Address)
	case cidr.SetOf(cidr.Valid(s.network.PodCIDRs)...).Overlaps(cidr.Single(c.address)):
		return verdict(ReasonAddressRefused, "its address %s is in a pool of Site %s", c.address, s.Name)
	case len(key) != 32 || base64.StdEncoding.EncodeToString(key) != c.WireGuardKey || c.MTU < minMTU || (c.LinkLocal != "" && (!linkLocal.Is6() || !linkLocal.IsLinkLocalUnicast())):
		return verdict(ReasonAddressRefused, "its agent reports a key, a link-local address or an MTU (%d) that cannot be used", c.MTU)
	}
	return Verdict{}
}

// books say which node has what.
type books struct {
	addresses map[siteAddress]string
	keys      map[string]string
	ranges    map[netip.Prefix]string
	all       cidr.Set
}

// siteAddress has no site if the address means the same everywhere.
type siteAddress struct {
	site    string
	address netip.Addr
}

func (c *claim) places() []siteAddress {
	if c.routable {
		return []siteAddress{{c.site, c.address}, {"", c.address}}
	}
	return []siteAddress{{c.site, c.address}}
}

// enterStranger books the address of a Node that is in no pod network.
func (b *books) enterStranger(atlas Atlas, h Host) {
	if s, _ := atlas.find(h.Label, h.Address, ""); s != nil {
		b.addresses[siteAddress{s.Name, h.Address}] = h.Node
	} else if h.Label == "" && len(atlas.at(h.Address)) == 0 {
		b.addresses[siteAddress{"", h.Address}] = h.Node
	}
}

// enterHeld books each thing that a node both has and still claims.
func (b *books) enterHeld(c *claim) {
	if c.held.site == c.site && addressOf(c.held.NodeNetwork) == c.address {
		b.addresses[siteAddress{c.site, c.address}] = c.Name
		if c.routable && c.held.routable {
			b.addresses[siteAddress{"", c.address}] = c.Name
		}
	}
	if c.held.WireGuardKey == c.WireGuardKey {
		b.keys[c.WireGuardKey] = c.Name
	}
	if slices.Equal(c.held.PodCIDRs, c.PodCIDRs) {
		b.enterRanges(c)
	}
}

func (b *books) enterRanges(c *claim) {
	for _, p := range cidr.Valid(c.PodCIDRs) {
		b.all.Add(p)
		b.ranges[p] = c.Name
	}
}

// enter books all that a node claims, unless some of it is another's.
func (b *books) enter(c *claim) Verdict {
	others := func(owner string) bool { return owner != "" && owner != c.Name }
	for _, place := range c.places() {
		if owner := b.addresses[place]; others(owner) {
			return verdict(ReasonAddressRefused, "its address %s is that of Node %s; if that one is gone, delete it", c.address, owner)
		}
	}
	if owner := b.keys[c.WireGuardKey]; others(owner) {
		return verdict(ReasonAddressRefused, "its WireGuard key is that of Node %s; was its disk copied from that one?", owner)
	}
	for _, p := range cidr.Valid(c.PodCIDRs) {
		if b.ranges[p] != c.Name && b.all.Overlaps(p) {
			return verdict(ReasonRangeConflict, "its range %s overlaps that of Node %s; is the cluster giving out ranges from the same pool? "+
				"Delete its Node to get another", p, b.ownerWithin(p))
		}
	}
	for _, place := range c.places() {
		b.addresses[place] = c.Name
	}
	b.keys[c.WireGuardKey] = c.Name
	b.enterRanges(c)
	return Verdict{}
}

func (b *books) ownerWithin(p netip.Prefix) string {
	return b.ranges[b.all[slices.IndexFunc(b.all, p.Overlaps)]]
}
