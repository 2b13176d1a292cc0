package resolve

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"slices"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/node"
)

// Host is the `node` section of the host's configuration.
type Host struct {
	IP                  string                       `json:"ip,omitempty"`
	Image               string                       `json:"image,omitempty"`
	SandboxImage        string                       `json:"sandboxImage,omitempty"`
	PlainHTTPRegistries []string                     `json:"plainHTTPRegistries,omitempty"`
	RegistryMirrors     []egress.Mirror              `json:"registryMirrors,omitempty"`
	CredentialProviders []node.CredentialProvider    `json:"credentialProviders,omitempty"`
	Bundle              string                       `json:"bundle,omitempty"`
	Downloads           *v1alpha3.AgentDownloadsSpec `json:"downloads,omitempty"`
	Proxy               egress.Proxy                 `json:"proxy,omitzero"`
	// Loading a configuration moves the content of ExtraCAFile to ExtraCA.
	ExtraCA       string                 `json:"extraCA,omitempty"`
	ExtraCAFile   string                 `json:"extraCAFile,omitempty"`
	Labels        map[string]string      `json:"labels,omitempty"`
	Taints        []string               `json:"taints,omitempty"`
	Resolvers     []string               `json:"resolvers,omitempty"`
	LocalDNS      *v1alpha3.LocalDNSSpec `json:"localDNS,omitempty"`
	ShutdownGrace string                 `json:"shutdownGrace,omitempty"`
}

// Check lists the fields that cannot be used.
func (h Host) Check() Faults {
	var faults Faults
	if ip, _ := netip.ParseAddr(h.IP); h.IP != "" && (!ip.IsGlobalUnicast() || ip.Is4In6() || ip.Zone() != "") {
		faults.check("ip", fmt.Errorf("%q is not an IP address that other hosts could reach", h.IP))
	}
	if h.Image != "" {
		faults.check("image", checkImage(h.Image))
	}
	if h.SandboxImage != "" {
		faults.check("sandboxImage", checkImage(h.SandboxImage))
	}
	for i, registry := range h.PlainHTTPRegistries {
		faults.check(fmt.Sprintf("plainHTTPRegistries[%d]", i), egress.CheckRegistry(registry))
	}
	mirrors(h.RegistryMirrors, "registryMirrors", &faults)
	checkProviders(h.CredentialProviders, "", &faults)
	if h.Bundle != "" && !path.IsAbs(h.Bundle) {
		faults.check("bundle", errors.New("must be an absolute path"))
	}
	sources(h.Downloads, "downloads.", &faults)
	_, proxyFaults := CleanProxy(h.Proxy)
	faults = append(faults, proxyFaults...)
	for _, key := range slices.Sorted(maps.Keys(h.Labels)) {
		err := node.CheckLabel(key, h.Labels[key])
		if err == nil && !node.KubeletMaySet(key) {
			err = errors.New("a host may not give itself this label; " +
				"put it in the Machine's spec.kubernetes.nodeLabels, or in the token with --node-label")
		}
		faults.check("labels."+key, err)
	}
	for i, taint := range h.Taints {
		_, err := node.ParseTaint(taint)
		faults.check(fmt.Sprintf("taints[%d]", i), err)
	}
	for i, server := range h.Resolvers {
		_, err := podReachable(server)
		faults.check(fmt.Sprintf("resolvers[%d]", i), err)
	}
	localDNS(h.LocalDNS, "localDNS.", &faults)
	_, err := h.shutdownGraceSeconds()
	faults.check("shutdownGrace", err)
	return faults
}

// shutdownGraceSeconds is zero if the field is not set.
func (h Host) shutdownGraceSeconds() (int, error) {
	if h.ShutdownGrace == "" {
		return 0, nil
	}
	grace, err := time.ParseDuration(h.ShutdownGrace)
	if err != nil || grace < time.Second || grace > node.MaxShutdownGrace || grace%time.Second != 0 {
		return 0, fmt.Errorf("%q is not a time in whole seconds from 1s to %.0fm, such as 90s or 5m",
			h.ShutdownGrace, node.MaxShutdownGrace.Minutes())
	}
	return int(grace.Seconds()), nil
}
