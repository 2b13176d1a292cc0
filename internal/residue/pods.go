package residue

import (
	"encoding/json"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
)

// podNetwork is what the host itself shows of the cluster's pod network, since the cluster may be out of reach.
type podNetwork struct {
	// Bridges and Own, this node's pod ranges, are from the CNI's configuration.
	Bridges []string       `json:"bridges,omitempty"`
	Own     []netip.Prefix `json:"own,omitempty"`
	// Cluster holds the pods of all nodes, by the word of kube-proxy's rules.
	Cluster []netip.Prefix `json:"cluster,omitempty"`
}

// holds reports whether a range is part of the cluster's.
func (p podNetwork) holds(dst netip.Prefix) bool {
	return slices.ContainsFunc(p.Cluster, func(c netip.Prefix) bool { return c.Contains(dst.Addr()) && c.Bits() < dst.Bits() })
}

// isNodeRange also asks, where this node's range is known, that dst be as large as that.
func (p podNetwork) isNodeRange(dst netip.Prefix) bool {
	return p.holds(dst) && (len(p.Own) == 0 || slices.ContainsFunc(p.Own, func(own netip.Prefix) bool { return own.Bits() == dst.Bits() }))
}

// cniConfig is a configuration list, or one plugin's configuration.
type cniConfig struct {
	Plugins  []cniConfig `json:"plugins"`
	Delegate *cniConfig  `json:"delegate"`
	Bridge   string      `json:"bridge"`
	IPAM     struct {
		cniRange
		Ranges [][]cniRange `json:"ranges"`
	} `json:"ipam"`
}

type cniRange struct {
	Subnet string `json:"subnet"`
}

const maxCNIConfig = 1 << 20

func findPodNetwork(configDir string) *podNetwork {
	p := &podNetwork{}
	// Evidence that cannot be read is missing evidence, and more is left.
	files, _ := os.ReadDir(configDir)
	for _, f := range files {
		if info, err := f.Info(); err != nil || !info.Mode().IsRegular() || info.Size() > maxCNIConfig {
			continue
		}
		var config cniConfig
		if text, _ := os.ReadFile(filepath.Join(configDir, f.Name())); json.Unmarshal(text, &config) == nil {
			p.learn(config)
		}
	}
	rules := nftServiceRules()
	legacy, _ := readLegacyTables()
	for _, t := range legacy {
		for _, c := range t.chains {
			if matches(serviceChains, c.name) {
				rules = append(rules, c.rules...)
			}
		}
	}
	for _, r := range rules {
		if r.notFrom.IsValid() && !slices.Contains(p.Cluster, r.notFrom) {
			p.Cluster = append(p.Cluster, r.notFrom)
		}
	}
	// kube-proxy can be told to use this node's range in the cluster's place.
	p.Cluster = slices.DeleteFunc(p.Cluster, func(c netip.Prefix) bool { return slices.Contains(p.Own, c) })
	return p
}

func (p *podNetwork) learn(config cniConfig) {
	for _, plugin := range config.Plugins {
		p.learn(plugin)
	}
	if config.Delegate != nil {
		p.learn(*config.Delegate)
	}
	if config.Bridge != "" {
		p.Bridges = append(p.Bridges, config.Bridge)
	}
	for _, r := range append(slices.Concat(config.IPAM.Ranges...), config.IPAM.cniRange) {
		if subnet, err := netip.ParsePrefix(r.Subnet); err == nil {
			p.Own = append(p.Own, subnet.Masked())
		}
	}
}

// sharesCNIPlugins reports whether a container engine on the host makes rules under the same names as a node.
func (s *sweep) sharesCNIPlugins() bool {
	links, _ := net.Interfaces()
	i := slices.IndexFunc(links, func(l net.Interface) bool { return matches(cniPluginUsers, l.Name) })
	if s.had == nil || i < 0 {
		return false
	}
	s.leave("The firewall rules of the standard CNI plugins stay, because what is behind the link %s uses them too.", links[i].Name)
	return true
}
