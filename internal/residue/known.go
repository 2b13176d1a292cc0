package residue

import (
	"path"
	"slices"
	"strings"
)

// names is what one program calls the things that it makes, as patterns of path.Match.
type names struct {
	links     []string
	nftTables []string
	// chains are iptables chains. comments start those of rules that it puts straight into a built-in chain.
	chains, comments []string
	ipsets           []string
	// filters are the BPF programs that it attaches to the host's links with tc.
	filters []string
	// pins are below /sys/fs/bpf, and cgroups below the root of a hierarchy.
	pins, cgroups []string
	// routeTables and routeProtocols are numbers that it takes for itself.
	routeTables, routeProtocols []int
}

// cniPlugins are also used by Podman and nerdctl, whose bridges match cniPluginUsers.
var (
	cniPlugins = names{
		links:     []string{"cni0", "bwp" + hex(12)},
		nftTables: []string{"cni_hostport", "cni_plugins_masquerade"},
		chains:    []string{"CNI-*"},
	}
	cniPluginUsers = []string{"cni-podman*", "nerdctl*"}
)

// known is all that is recognisably Kubernetes'.
var known = map[string]names{
	"the kubelet": {
		chains:  []string{"KUBE-FIREWALL", "KUBE-KUBELET-CANARY", "KUBE-IPTABLES-HINT"},
		cgroups: []string{"kubepods", "kubepods.slice"},
	},
	"kube-proxy": {
		links:     []string{"kube-ipvs0"},
		nftTables: []string{"kube-proxy"},
		chains:    []string{"KUBE-*"},
		ipsets:    []string{"KUBE-*"},
	},
	"the standard CNI plugins": cniPlugins,
	"Flannel": {
		links:     []string{"flannel.*", "flannel-v6.*", "flannel-wg", "flannel-wg-v6", "flannel0"},
		nftTables: []string{"flannel-ipv4", "flannel-ipv6"},
		chains:    []string{"FLANNEL-*"},
		comments:  []string{"flanneld "},
	},
	"Calico": {
		links:          []string{"cali" + hex(11), "vxlan.calico", "vxlan-v6.calico", "wireguard.cali", "wg-v6.cali", "bpfin.cali", "bpfout.cali"},
		nftTables:      []string{"calico", "calico-arp"},
		chains:         []string{"cali-*"},
		comments:       []string{"cali:"},
		ipsets:         []string{"cali[46]*"},
		filters:        []string{"cali_*", "calico_*"},
		pins:           []string{"calico", "tc/globals/cali_*"},
		routeProtocols: []int{80},
	},
	"Cilium": {
		links:       []string{"cilium_*", "lxc_health", "lxc" + hex(12)},
		chains:      []string{"CILIUM_*", "OLD_CILIUM_*"},
		comments:    []string{"cilium-feeder:", "cilium:"},
		ipsets:      []string{"cilium_*"},
		filters:     []string{"cil_*"},
		pins:        []string{"cilium", "tc/globals/cilium_*"},
		routeTables: []int{2004, 2005},
	},
	"kindnet": {
		links:     []string{"kind-br"},
		nftTables: []string{"kindnet-*", "kube-network-policies"},
		chains:    []string{"KIND-MASQ-AGENT"},
	},
}

const (
	// adminChain is made by the firewall plugin, for the owner to put rules in.
	adminChain = "CNI-ADMIN"
	// ipvsLink and ipipLink are signs of things that cannot be removed from here.
	ipvsLink, ipipLink = "kube-ipvs0", "tunl0"
)

// serviceChains are where kube-proxy masquerades what does not come from the cluster's pod range, in either mode.
var serviceChains = []string{"KUBE-SERVICES", "KUBE-SVC-*", "services", "service-*"}

func hex(digits int) string { return strings.Repeat("[0-9a-f]", digits) }

// every gathers one field of all that is known.
func every[T any](field func(names) []T) (all []T) {
	for _, n := range known {
		all = append(all, field(n)...)
	}
	return all
}

var (
	knownLinks          = every(func(n names) []string { return n.links })
	knownNftTables      = every(func(n names) []string { return n.nftTables })
	knownChains         = every(func(n names) []string { return n.chains })
	knownComments       = every(func(n names) []string { return n.comments })
	knownIpsets         = every(func(n names) []string { return n.ipsets })
	knownFilters        = every(func(n names) []string { return n.filters })
	knownPins           = every(func(n names) []string { return n.pins })
	knownCgroups        = every(func(n names) []string { return n.cgroups })
	knownRouteTables    = every(func(n names) []int { return n.routeTables })
	knownRouteProtocols = every(func(n names) []int { return n.routeProtocols })
)

func matches(patterns []string, name string) bool {
	// A star does not match a slash, which kube-proxy puts in the names of chains.
	name = strings.ReplaceAll(name, "/", "|")
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		match, _ := path.Match(pattern, name)
		return match
	})
}
