package bootstrap

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/berth-project/berth/internal/cidr"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/firewall"
	"github.com/berth-project/berth/internal/network"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/podnet"
	"github.com/berth-project/berth/internal/residue"
)

// CheckFirewall is the one part of Preflight that has more to say after a join, when the cluster's ranges are known.
func CheckFirewall(ctx context.Context, cfg config.Config) []Finding {
	p := &preflight{cfg: cfg, check: "firewall"}
	p.firewall(ctx)
	return p.findings
}

func (p *preflight) firewall(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if active(ctx, "firewalld.service") {
		p.compareRules(ctx, "firewalld", func(needs firewall.Needs) (firewall.Advice, error) { return firewall.Firewalld(ctx, needs) })
	}
	if firewall.UFWEnabled() {
		p.compareRules(ctx, "ufw", firewall.UFW)
	}
}

func (p *preflight) compareRules(ctx context.Context, name string, missing func(firewall.Needs) (firewall.Advice, error)) {
	needs, joined := p.firewallNeeds(ctx)
	advice, err := missing(needs)
	if err != nil {
		p.warn("mend that, and run `berth preflight` again", "%s is on, and its rules cannot be read: %v", name, err)
		return
	}
	if len(advice.Commands) > 0 {
		p.warn(strings.Join(advice.Commands, " &&\n"), "%s lacks rules that `kubectl logs`, `kubectl exec` or pod traffic need", name)
	}
	if advice.Reboot {
		p.warn("reboot the host to put the permanent rules into effect, for instance with `kubectl berth host-reboot`",
			"a reload would crash %s, because this host's nftables is too old to read the rules of kube-proxy or the CNI", name)
	}
	switch {
	case len(needs.Ranges) > 0:
	case joined:
		p.warn("give the pod and Service ranges to `kubectl berth install --cluster-cidr`, and run `berth preflight` again",
			"%s may block pod traffic, and the cluster does not say which addresses its pods have", name)
	default:
		p.warn("run `berth preflight` after the join, which then prints the commands",
			"%s may block pod traffic, and the pods' addresses are not known before the join", name)
	}
}

func (p *preflight) firewallNeeds(ctx context.Context) (needs firewall.Needs, joined bool) {
	needs.Ports = []firewall.Port{{Number: node.KubeletPort, Protocol: "tcp"}}
	peer := p.cfg.Controller.URL
	given, _ := netip.ParseAddr(p.cfg.Node.IP)
	preferred := []netip.Addr{given}

	// This is the part of the agent's commit that matters here. Without it, the host counts as not joined.
	type commit struct {
		Spec   node.Spec  `json:"spec"`
		NodeIP netip.Addr `json:"nodeIP"`
	}
	if c, _ := (durable.State[commit]{Path: p.cfg.State().Committed(), Format: 1}).Load(); c != nil {
		joined, peer, preferred = true, cmp.Or(c.Spec.Live.FirstHop(), peer), append(preferred, c.NodeIP)
		needs.Ports = append(needs.Ports, tunnelPorts()...)
		for _, addresses := range c.Spec.Outside.ClusterRanges {
			needs.Ranges = append(needs.Ranges, addresses.Masked())
		}
		known := cidr.SetOf(needs.Ranges...)
		for _, pool := range podnet.Pools(p.cfg.State()) {
			if !known.Covers(pool) {
				needs.Ranges = append(needs.Ranges, pool)
			}
		}
	}
	// With no address yet, the commands are for the default zone.
	needs.Address, _ = network.ChooseNodeIP(ctx, peer, preferred...)
	needs.Link = linkWith(needs.Address)
	return needs, joined
}

// tunnelPorts are those on which the pod network's VXLAN and GENEVE links, and Berth's WireGuard link, take other nodes' packets.
func tunnelPorts() (ports []firewall.Port) {
	links, _ := netlink.LinkList()
	for _, link := range links {
		port := firewall.Port{Protocol: "udp"}
		switch tunnel := link.(type) {
		case *netlink.Vxlan:
			port.Number = tunnel.Port
		case *netlink.Geneve:
			port.Number = int(tunnel.Dport)
		case *netlink.Wireguard:
			if tunnel.Name == podnet.WireGuardLink {
				port.Number = podnet.WireGuardPort
			}
		}
		if port.Number != 0 && !slices.Contains(ports, port) {
			ports = append(ports, port)
		}
	}
	return ports
}

func linkWith(address netip.Addr) string {
	all, _ := netlink.AddrList(nil, netlink.FAMILY_ALL)
	for _, a := range all {
		if own, _ := netip.AddrFromSlice(a.IP); own.Unmap() == address {
			if link, err := netlink.LinkByIndex(a.LinkIndex); err == nil {
				return link.Attrs().Name
			}
		}
	}
	return ""
}

func (p *preflight) iptables(context.Context) {
	if backEnd, both, _ := residue.IptablesBackEnd(); both {
		p.warn("keep to one with `update-alternatives --config iptables`, and reboot",
			"iptables-legacy and iptables-nft both have rules, and each can drop what the other accepts; the node will use %s", backEnd)
	}
}
