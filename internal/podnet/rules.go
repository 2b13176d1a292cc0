package podnet

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cidr"
	"github.com/berth-project/berth/internal/network"
)

const tableName = "berth"

var multicast = []netip.Prefix{netip.MustParsePrefix("224.0.0.0/4"), netip.MustParsePrefix("ff00::/8")}

// table masquerades what leaves the pod network, and keeps what is meant for WireGuard from going any other way.
func (p *plan) table() network.Table {
	unmasked := slices.Clone(p.pools)
	unmasked.Add(slices.Concat(multicast, cidr.Valid(p.self.settings.NonMasqueradeCIDRs))...)
	encrypted, plain, distant := p.secrecy()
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
		open, nodes := set("plain", plain), set("encrypting-nodes", distant)
		nat = append(nat, slices.Concat(family.Is(), own.Has(network.Source), kept.Lacks(network.Destination), masquerade),
			// Such a node drops what comes from a pod outside the tunnel.
			slices.Concat(family.Is(), own.Has(network.Source), nodes.Has(network.Destination), masquerade))
		for _, tunnel := range tunnels {
			// The far end would answer any other source outside the tunnel.
			into := network.Link(expr.MetaKeyOIFNAME, expr.CmpOpEq, tunnel.link)
			nat = append(nat, slices.Concat(into, family.Is(), own.Lacks(network.Source), masquerade))
		}
		astray := func(end network.End, link expr.MetaKey) network.Rule {
			return slices.Concat(family.Is(), sealed.Has(end), open.Lacks(end), network.Link(link, expr.CmpOpNeq, WireGuardLink), drop)
		}
		in, out = append(in, astray(network.Source, expr.MetaKeyIIFNAME)), append(out, astray(network.Destination, expr.MetaKeyOIFNAME))
	}
	t.Chains = []network.Chain{{Name: "masquerading", Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource, Rules: nat}}
	if encrypted != nil {
		t.Chains = append(t.Chains,
			network.Chain{Name: "plain-in", Type: nftables.ChainTypeFilter, Hook: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityRaw, Rules: in},
			network.Chain{Name: "plain-out", Type: nftables.ChainTypeFilter, Hook: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityFilter, Rules: out})
	}
	return t
}

// secrecy returns the pods that only WireGuard may reach, the exceptions among them, and the addresses of their nodes.
// It takes in whole pools, for the sake of nodes that this one has not heard of yet.
func (p *plan) secrecy() (encrypted, plain, nodes cidr.Set) {
	sites := map[*v1alpha3.SiteNetwork]bool{p.self.settings: p.self.settings.TunnelProtocol == wireGuard}
	plain.Add(p.self.ranges...)
	for _, other := range p.peers {
		if other.by != wireGuard {
			plain.Add(other.ranges...)
			continue
		}
		sites[other.settings] = true
		encrypted.Add(other.ranges...)
		nodes.Add(cidr.Single(other.address.Addr()))
	}
	for settings, sealed := range sites {
		if sealed {
			encrypted.Add(cidr.Valid(settings.PodCIDRs)...)
		}
	}
	if encrypted == nil {
		plain = nil // The table then stays as it is when nodes come and go.
	}
	return encrypted, plain, nodes
}
