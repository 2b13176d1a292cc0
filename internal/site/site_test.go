package site

import (
	"encoding/base64"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cidr"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "9"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func read(name, spec string) *Site {
	var s v1alpha3.Site
	if err := yaml.UnmarshalStrict([]byte(spec), &s.Spec); err != nil {
		panic(err)
	}
	s.Name = name
	return Read(&s)
}

// fleet plays the controller and the API server.
type fleet struct {
	sites    []*Site
	hosts    []Host
	slices   []v1alpha3.SiteNodeSlice
	verdicts map[string]Verdict
}

func (f *fleet) add(name, label, address string) *Host {
	key := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%32s", name))
	f.hosts = append(f.hosts, Host{Machine: name, Node: name, Registered: true, Label: label, Address: netip.MustParseAddr(address),
		Network: &v1alpha3.NodeNetwork{Address: address + "/24", MTU: 1500, WireGuardKey: key}})
	return &f.hosts[len(f.hosts)-1]
}

func (f *fleet) settle() {
	f.verdicts = map[string]Verdict{}
	for range 2 {
		plan := Decide(NewAtlas(f.sites), f.hosts, f.slices)
		for i, o := range plan.Outcomes {
			h := &f.hosts[i]
			if h.Was, f.verdicts[h.Node] = o.Membership, o.Verdict; o.Grant != nil {
				h.PodCIDRs = o.Grant
			}
		}
		f.slices = plan.Slices
	}
}

// String has a line for each host, and then one for each slice.
func (f *fleet) String() string {
	var lines []string
	for _, h := range f.hosts {
		lines = append(lines, fmt.Sprint(h.Node, " ", valueOr(h.Was, v1alpha3.SiteMembership{Name: "-"}).Name, " ", h.PodCIDRs, " ", f.verdicts[h.Node].Reason))
	}
	for _, s := range f.slices {
		line := fmt.Sprint(s.Name, " ", s.Spec.Routable, ":")
		for _, n := range s.Spec.Nodes {
			line += " " + n.Name + "@" + n.Address
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

func (f *fleet) want(t *testing.T, lines ...string) {
	t.Helper()
	if f.settle(); f.String() != strings.Join(lines, "\n") {
		t.Fatalf("got:\n%s\nwant:\n%s", f, strings.Join(lines, "\n"))
	}
}

func TestEveryMistakeIsNamed(t *testing.T) {
	s := read("a", `{nodeCidrs: [" 10.0.0.7/24 ", 10.0.0.1], localCidrs: [x], healthCheckSettings: {transmitInterval: 5, receiveInterval: 2s},
		podCidrAssignments: [{cidrBlocks: [10.1.0.0/25, "FD00::/120", 127.0.0.0/8], nodeRegex: ["("]}]}`)
	for _, want := range []string{
		"spec.nodeCidrs[1]", "spec.localCidrs[0]", `transmitInterval: "5"`, "[0].nodeRegex[0]", "ipv4: is 24, and must be from 25 to 30", "ipv6: is 136", "127.0.0.0/8 holds",
	} {
		if !strings.Contains(fmt.Sprint(s.Invalid), want) {
			t.Errorf("%q is not in: %v", want, s.Invalid)
		}
	}
	if n := strings.Count(s.Invalid.Error(), "spec."); n != 7 {
		t.Errorf("%d mistakes are named: %v", n, s.Invalid)
	}
}

func TestMembership(t *testing.T) {
	f := &fleet{sites: []*Site{
		read("campus", `{nodeCidrs: [10.0.0.0/16], podCidrAssignments: [{cidrBlocks: [10.200.0.0/16]}]}`),
		read("lab", `{nodeCidrs: [10.0.5.0/24], manageCniPlugin: false, podCidrAssignments: [{cidrBlocks: [10.201.0.0/16]}]}`),
		read("shop1", `{nodeCidrs: [192.168.1.0/24], podCidrAssignments: [{cidrBlocks: [10.200.0.0/16]}]}`),
	}}
	f.add("wide", "", "10.0.1.1")
	f.add("narrow", "", "10.0.5.1")
	f.add("old", "", "192.168.1.5")
	f.settle()
	f.sites = append(f.sites, read("shop2", `{nodeCidrs: [192.168.1.0/24], podCidrAssignments: [{cidrBlocks: [10.200.0.0/16]}]}`))
	f.add("twin", "shop2", "192.168.1.5")
	f.add("unsure", "", "192.168.1.6")
	f.add("typo", "shop3", "192.168.1.7")
	f.add("outside", "", "172.16.0.1")
	f.want(t,
		"wide campus [10.200.0.0/24] Joined", "narrow lab [] Joined", "old shop1 [10.200.1.0/24] Joined", "twin shop2 [10.200.2.0/24] Joined",
		"unsure - [] AmbiguousSite", "typo - [] SiteNotFound", "outside - [] ",
		"campus-0 true: wide@10.0.1.1/24", "shop1-0 true: old@192.168.1.5/24", "shop2-0 false: twin@192.168.1.5/24")
}

func TestPools(t *testing.T) {
	f := &fleet{sites: []*Site{read("s", `{nodeCidrs: [10.0.0.0/24], podCidrAssignments: [
		{cidrBlocks: [10.1.0.0/23], nodeRegex: ["^[a-z]$"]},
		{cidrBlocks: ["fd00::/48", 10.2.0.0/26], nodeRegex: [^gpu], nodeBlockSizes: {ipv4: 26}, priority: 1},
		{cidrBlocks: [10.3.0.0/24], nodeRegex: [^gpu], priority: 2},
		{cidrBlocks: [10.4.0.0/16], assignmentEnabled: false}]}`)}}
	for i, name := range []string{"a", "b", "c", "gpu1", "gpu2", "other"} {
		f.add(name, "", fmt.Sprint("10.0.0.", i+1))
	}
	f.hosts[1].PodCIDRs = cidr.Valid([]string{"10.1.0.0/25"})
	f.settle()
	want := "a s [10.1.1.0/24] Joined\nb s [10.1.0.0/25] Joined\nc s [] PoolExhausted\ngpu1 s [fd00::/64 10.2.0.0/26] Joined\ngpu2 s [10.3.0.0/24] Joined\nother s [] NoPool\n"
	if !strings.HasPrefix(f.String(), want) {
		t.Fatalf("got:\n%s\nwant:\n%s", f, want)
	}
	f.hosts[0].Registered, f.hosts[0].PodCIDRs = false, nil
	if f.settle(); !strings.Contains(f.String(), "c s [10.1.1.0/24] Joined") {
		t.Errorf("the range of a deleted Node is not free:\n%s", f)
	}
}

func TestNoHostTakesWhatIsAnothers(t *testing.T) {
	valid := read("s", `{nodeCidrs: [10.0.0.0/24], podCidrAssignments: [{cidrBlocks: [10.1.0.0/16]}]}`)
	f := &fleet{sites: []*Site{valid}}
	f.add("a", "s", "10.0.0.1")
	f.add("b", "s", "10.0.0.2")
	f.add("cp", "", "10.0.0.9").Machine = ""
	f.settle()
	a, honest := &f.hosts[0], *f.hosts[0].Network
	const b, cp = "b s [10.1.1.0/24] Joined", "cp - [] "
	for _, lie := range []func(*v1alpha3.NodeNetwork){
		func(n *v1alpha3.NodeNetwork) { n.Address = "10.0.0.2/8" },
		func(n *v1alpha3.NodeNetwork) { n.Address = "10.0.0.9/24" },
		func(n *v1alpha3.NodeNetwork) { n.Address = "10.1.1.1/24" },
		func(n *v1alpha3.NodeNetwork) { n.Address = "127.0.0.1/8" },
		func(n *v1alpha3.NodeNetwork) { n.WireGuardKey = f.hosts[1].Network.WireGuardKey },
		func(n *v1alpha3.NodeNetwork) { n.WireGuardKey = "\n" + f.hosts[1].Network.WireGuardKey },
		func(n *v1alpha3.NodeNetwork) { n.MTU = 68 },
	} {
		lie(a.Network)
		f.want(t, "a s [10.1.0.0/24] AddressRefused", b, cp, "s-0 true: b@10.0.0.2/24")
		*a.Network = honest
		f.settle()
	}
	a.PodCIDRs = cidr.Valid([]string{"10.1.0.0/23"})
	f.want(t, "a s [10.1.0.0/23] RangeConflict", b, cp, "s-0 true: b@10.0.0.2/24")

	t.Log("Two may trade addresses.")
	a.PodCIDRs = cidr.Valid([]string{"10.1.0.0/24"})
	f.settle()
	a.Network.Address, f.hosts[1].Network.Address = "10.0.0.2/24", "10.0.0.1/24"
	const both = "s-0 true: a@10.0.0.2/24 b@10.0.0.1/24"
	f.want(t, "a s [10.1.0.0/24] Joined", b, cp, both)

	t.Log("A node stays without its agent's word, its Machine, or a valid Site.")
	a.Network, f.hosts[1].Machine = nil, ""
	f.want(t, "a s [10.1.0.0/24] Joined", "b - [10.1.1.0/24] ", cp, both)
	f.sites[0], a.Label = read("s", `{nodeCidrs: [oops], tunnelProtocol: IPIP}`), ""
	if f.want(t, "a s [10.1.0.0/24] InvalidSite", "b - [10.1.1.0/24] ", cp, both); !reflect.DeepEqual(f.slices[0].Spec.Network, valid.network) {
		t.Errorf("the settings have become %+v", f.slices[0].Spec.Network)
	}
}

func TestOneNodeChangesOneSlice(t *testing.T) {
	f := &fleet{sites: []*Site{read("s", `{nodeCidrs: [10.0.0.0/16], podCidrAssignments: [{cidrBlocks: [10.64.0.0/10]}]}`)}}
	for i := range 5000 {
		f.add(fmt.Sprint("n", i), "", fmt.Sprintf("10.0.%d.%d", i/250, 1+i%250))
	}
	f.settle()
	before := f.slices
	f.hosts = slices.Delete(f.hosts, 1234, 1235)
	f.add("new", "", "10.0.99.1")
	f.settle()
	same := slices.DeleteFunc(slices.Clone(f.slices), func(s v1alpha3.SiteNodeSlice) bool {
		return !slices.ContainsFunc(before, func(old v1alpha3.SiteNodeSlice) bool { return reflect.DeepEqual(old, s) })
	})
	if len(f.slices) != 50 || len(same) != 49 {
		t.Errorf("of %d slices, %d are as they were", len(f.slices), len(same))
	}
}

// TestAllocator holds it against a search of every block, in so small a space that pools overlap and run out.
func TestAllocator(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		base := rapid.SampledFrom([]string{"10.0.0.0", "223.255.255.0", "fd00::"}).Draw(t, "base")
		first := netip.MustParseAddr(base)
		address := func(n int) netip.Addr {
			bytes := first.AsSlice()
			bytes[len(bytes)-1] = byte(n)
			a, _ := netip.AddrFromSlice(bytes)
			return a
		}
		within := func(name string, least, most int) netip.Prefix {
			return netip.PrefixFrom(address(rapid.IntRange(0, 255).Draw(t, name)), first.BitLen()-rapid.IntRange(least, most).Draw(t, name+" size")).Masked()
		}
		f, sources := &fleet{}, map[string]source{}
		for _, name := range []string{"a", "b"} {
			from := source{within("pool", 5, 8), first.BitLen() - rapid.IntRange(2, 5).Draw(t, "block")}
			sources[name] = from
			f.sites = append(f.sites, read(name, fmt.Sprintf(`{podCidrAssignments: [{cidrBlocks: [%q], nodeBlockSizes: {ipv4: %d, ipv6: %[2]d}}]}`, from.within, from.bits)))
		}
		free := func(p netip.Prefix) bool {
			return !slices.ContainsFunc(f.hosts, func(h Host) bool { return slices.ContainsFunc(h.PodCIDRs, p.Overlaps) })
		}
		count := 0
		pick := func() *Host {
			if len(f.hosts) == 0 {
				t.Skip()
			}
			return &f.hosts[rapid.IntRange(0, len(f.hosts)-1).Draw(t, "host")]
		}
		t.Repeat(map[string]func(*rapid.T){
			"join": func(t *rapid.T) {
				for range rapid.IntRange(1, 6).Draw(t, "hosts") {
					count++
					f.add(fmt.Sprint(count), rapid.SampledFrom([]string{"a", "b"}).Draw(t, "site"), fmt.Sprintf("192.168.%d.%d", count/250, 1+count%250))
				}
			},
			"the cluster assigns": func(*rapid.T) {
				if p := within("foreign", 0, 6); free(p) {
					f.hosts = append(f.hosts, Host{Node: p.String(), Registered: true, PodCIDRs: []netip.Prefix{p}})
				}
			},
			"a Node is deleted": func(*rapid.T) {
				h := pick()
				h.Registered, h.PodCIDRs = false, nil
			},
			"a Node returns": func(*rapid.T) { pick().Registered = true },
			"": func(t *rapid.T) {
				before := slices.Clone(f.hosts)
				f.settle()
				for i, h := range f.hosts {
					from := sources[h.Label]
					if before[i].PodCIDRs != nil && !slices.Equal(before[i].PodCIDRs, h.PodCIDRs) {
						t.Fatalf("%s had %v:\n%s", h.Node, before[i].PodCIDRs, f)
					}
					for _, p := range h.PodCIDRs {
						if slices.ContainsFunc(f.hosts[:i], func(other Host) bool { return slices.ContainsFunc(other.PodCIDRs, p.Overlaps) }) ||
							(h.Machine != "" && (p.Bits() != from.bits || p != p.Masked() || !from.within.Contains(p.Addr()))) {
							t.Fatalf("%s may not have %s:\n%s", h.Node, p, f)
						}
					}
					for n := 0; n < 256 && h.Machine != "" && h.Registered && h.PodCIDRs == nil; n++ {
						if p := netip.PrefixFrom(address(n), from.bits).Masked(); f.verdicts[h.Node].Reason != ReasonPoolExhausted || (from.within.Contains(p.Addr()) && free(p)) {
							t.Fatalf("%s goes without, and %s is free:\n%s", h.Node, p, f)
						}
					}
				}
			},
		})
	})
}
