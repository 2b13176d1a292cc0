package podnet

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/berth-project/berth/internal/cidr"
	"github.com/berth-project/berth/internal/network"
)

const tableName = "berth"

var multicast = []netip.Prefix{netip.MustParsePrefix("224.0.0.0/4"), netip.MustParsePrefix("ff00::/8")}

// table masquerades what leaves the pod network, and keeps what is meant for WireGuard from going any other way.
func (p *plan) table() network.Table {
	unmasked := slices.Clone(p.pools)
	unmasked.Add(slices.Concat(multicast, cidr.Valid(p.self.settings.NonMasqueradeCIDRs))...)
	var encrypted cidr.Set
	for _, other := range p.by(wireGuard) {
		encrypted.Add(other.ranges...)
	}
	t := network.Table{Name: tableName}
	var nat, in, out []network.Rule
	masquerade, drop := network.Rule{&expr.Masq{FullyRandom: true}}, network.Rule{&expr.Verdict{Kind: expr.VerdictDrop}}
	for _, mine := range p.self.ranges {
		family := network.FamilyOf(mine.Addr())
		set := func(name string, ranges cidr.Set) network.Set {
			s := network.Set{Name: name + map[network.Family]string{network.IPv4: "4", network.IPv6: "6"}[family], Family: family, Ranges: ranges}
			t.Sets = append(t.Sets, s)
			return s
		}
		own, kept, sealed := set("own", cidr.SetOf(mine)), set("unmasqueraded", unmasked), set("encrypted", encrypted)
		nat = append(nat, slices.Concat(family.Is(), own.Has(network.Source), kept.Lacks(network.Destination), masquerade))
		for _, tunnel := range tunnels {
			// The far end would answer any other source outside the tunnel.
			into := network.Link(expr.MetaKeyOIFNAME, expr.CmpOpEq, tunnel.link)
			nat = append(nat, slices.Concat(into, family.Is(), own.Lacks(network.Source), masquerade))
		}
		in = append(in, slices.Concat(family.Is(), sealed.Has(network.Source), network.Link(expr.MetaKeyIIFNAME, expr.CmpOpNeq, WireGuardLink), drop))
		out = append(out, slices.Concat(family.Is(), sealed.Has(network.Destination), network.Link(expr.MetaKeyOIFNAME, expr.CmpOpNeq, WireGuardLink), drop))
	}
	t.Chains = []network.Chain{{Name: "masquerading", Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource, Rules: nat}}
	if encrypted != nil {
		t.Chains = append(t.Chains,
			network.Chain{Name: "plain-in", Type: nftables.ChainTypeFilter, Hook: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityRaw, Rules: in},
			network.Chain{Name: "plain-out", Type: nftables.ChainTypeFilter, Hook: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityFilter, Rules: out})
	}
	return t
}
