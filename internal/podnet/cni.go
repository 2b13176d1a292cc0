package podnet

import (
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// configName sorts after the usual names of other CNIs, so that theirs wins even before Berth has withdrawn its own.
const configName = "90-berth.conflist"

type (
	cniConfig struct {
		Version string      `json:"cniVersion"`
		Name    string      `json:"name"`
		Plugins []cniPlugin `json:"plugins"`
	}
	cniPlugin struct {
		Type         string          `json:"type"`
		MTU          int             `json:"mtu,omitempty"`
		IPAM         *cniIPAM        `json:"ipam,omitempty"`
		Capabilities cniCapabilities `json:"capabilities,omitzero"`
	}
	cniCapabilities struct {
		PortMappings bool `json:"portMappings"`
	}
	cniIPAM struct {
		Type    string       `json:"type"`
		DataDir string       `json:"dataDir"`
		Ranges  [][]cniRange `json:"ranges"`
		Routes  []cniRoute   `json:"routes"`
	}
	cniRange struct {
		Subnet netip.Prefix `json:"subnet"`
	}
	cniRoute struct {
		To netip.Prefix `json:"dst"`
	}
)

func (p *plan) cniConfig() ([]byte, error) {
	// The leases end with the machine, as its pods do.
	ipam := &cniIPAM{Type: "host-local", DataDir: "/run/cni-ipam"}
	for _, own := range p.self.ranges {
		ipam.Ranges = append(ipam.Ranges, []cniRange{{own}})
		ipam.Routes = append(ipam.Routes, cniRoute{netip.PrefixFrom(own.Addr(), 0).Masked()})
	}
	text, err := json.MarshalIndent(cniConfig{Version: "1.0.0", Name: "berth", Plugins: []cniPlugin{
		{Type: "ptp", MTU: p.podMTU, IPAM: ipam},
		{Type: "portmap", Capabilities: cniCapabilities{PortMappings: true}},
	}}, "", "  ")
	return append(text, '\n'), err
}

// otherCNI names a configuration that containerd would load and Berth did not write. Multus only passes pods on to the
// next one.
func otherCNI(dir string) string {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		name := e.Name()
		if !e.IsDir() && name != configName && !strings.Contains(name, "multus") && slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(name)) {
			return name
		}
	}
	return ""
}
