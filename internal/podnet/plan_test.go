package podnet

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
)

func member(name, address string, ranges ...string) v1alpha3.SiteNode {
	return v1alpha3.SiteNode{Name: name, PodCIDRs: ranges, NodeNetwork: v1alpha3.NodeNetwork{Address: address, MTU: 1500, WireGuardKey: "key of " + name}}
}

func slice(site string, by protocol, nodes ...v1alpha3.SiteNode) v1alpha3.SiteNodeSliceSpec {
	return v1alpha3.SiteNodeSliceSpec{Site: site, Routable: true, Nodes: nodes, Network: v1alpha3.SiteNetwork{TunnelProtocol: by, ProbeMilliseconds: 1000}}
}

func paths(name string, published ...v1alpha3.SiteNodeSliceSpec) string {
	var all []string
	for _, p := range makePlan(name, published).peers {
		all = append(all, fmt.Sprint(p.by, " ", p.pathMTU))
	}
	return strings.Join(all, ", ")
}

func TestBothEndsChooseTheSamePath(t *testing.T) {
	const auto = v1alpha3.TunnelProtocolAuto
	a, near, far := member("a", "10.0.0.1/24", "10.1.0.0/24"), member("b", "10.0.0.2/24", "10.1.1.0/24"), member("b", "10.0.1.2/16", "10.1.1.0/24")
	dual := member("b", "10.0.0.2/24", "10.1.1.0/24", "fd00::/64")
	type pair = []v1alpha3.SiteNodeSliceSpec
	changed := func(s v1alpha3.SiteNodeSliceSpec, change func(*v1alpha3.SiteNodeSliceSpec)) pair {
		change(&s)
		return pair{slice("x", auto, a), s}
	}
	for title, c := range map[string]struct {
		published pair
		want      string
	}{
		"a shared link":                {pair{slice("x", auto, a), slice("y", auto, near)}, "None 0"},
		"a link that only one assumes": {pair{slice("x", auto, a, far)}, "VXLAN 1450"},
		"two Sites":                    {pair{slice("x", auto, a), slice("y", auto, far)}, "WireGuard 1440"},
		"Sites that disagree":          {pair{slice("x", geneve, a), slice("y", ipip, near)}, "GENEVE 1450"},
		"one that wants encryption":    {pair{slice("x", direct, a), slice("y", wireGuard, near)}, "WireGuard 1440"},
		"IPIP":                         {pair{slice("x", ipip, a, near)}, "IPIP 1480"},
		"IPIP with IPv6 pods":          {pair{slice("x", ipip, a, dual)}, "VXLAN 1450"},
		"no next hop for IPv6":         {pair{slice("x", auto, a, dual)}, "VXLAN 1450"},
		"an IPv6 link":                 {pair{slice("x", geneve, member("a", "fd01::1/64", "10.1.0.0/24"), member("b", "fd01::2/64", "10.1.1.0/24"))}, "GENEVE 1430"},
		"one Site's tunnelMTU":         {changed(slice("y", vxlan, far), func(s *v1alpha3.SiteNodeSliceSpec) { s.Network.TunnelMTU = 1300 }), "WireGuard 1300"},
		"one small link":               {changed(slice("y", vxlan, far), func(s *v1alpha3.SiteNodeSliceSpec) { s.Nodes[0].MTU = 1400 }), "WireGuard 1340"},
		"a private range":              {changed(slice("y", vxlan, far), func(s *v1alpha3.SiteNodeSliceSpec) { s.Routable = false }), ""},
	} {
		if there, back := paths("a", c.published...), paths("b", c.published...); there != c.want || back != c.want {
			t.Errorf("%s: %q there and %q back, want %q", title, there, back, c.want)
		}
	}
	for _, local := range []string{"10.0.1.0/24", "10.1.1.128/25"} {
		home := slice("x", auto, a)
		if home.Network.LocalCIDRs = []string{local}; paths("a", home, slice("y", auto, far))+paths("b", home, slice("y", auto, far)) != "" {
			t.Errorf("%s is local, and is sought in another Site", local)
		}
	}
}

func TestEachNodeIsProbedByAFew(t *testing.T) {
	all := slice("x", vxlan)
	for i := range 100 {
		all.Nodes = append(all.Nodes, member(fmt.Sprint(i), fmt.Sprintf("10.0.0.%d/24", i+1), fmt.Sprintf("10.1.%d.0/24", i)))
	}
	watchers := map[target]int{}
	for _, n := range all.Nodes {
		for _, to := range makePlan(n.Name, []v1alpha3.SiteNodeSliceSpec{all}).probes().targets {
			watchers[to]++
		}
	}
	for to, count := range watchers {
		if count != probed || len(watchers) != 100 {
			t.Fatalf("%d probe %s, of %d that are probed", count, to.name, len(watchers))
		}
	}
}

func TestANodeLingersUnlessItsRangeIsNeeded(t *testing.T) {
	a, b, c := member("a", "10.0.0.1/24", "10.1.0.0/24"), member("b", "10.0.0.2/24", "10.1.1.0/24"), member("c", "10.0.0.3/24", "10.1.2.0/24")
	var l lingering
	now, kept := time.Now(), []v1alpha3.SiteNodeSliceSpec{slice("x", vxlan, a, b, c)}
	for _, step := range []struct {
		after time.Duration
		nodes []v1alpha3.SiteNode
		want  string
	}{
		{0, []v1alpha3.SiteNode{a}, "abc"},
		{time.Second, []v1alpha3.SiteNode{a, member("d", "10.0.0.4/24", "10.1.1.0/24")}, "adc"},
		{lingerFor, []v1alpha3.SiteNode{a}, "ad"},
		{2 * lingerFor, []v1alpha3.SiteNode{a}, "a"},
	} {
		got := ""
		kept = l.keep(kept, []v1alpha3.SiteNodeSliceSpec{slice("x", vxlan, step.nodes...)}, now.Add(step.after))
		for _, n := range nodesOf(kept) {
			got += n.name
		}
		if got != step.want {
			t.Errorf("after %s: %s, want %s", step.after, got, step.want)
		}
	}
}
