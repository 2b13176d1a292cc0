package node

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// The type of the kubelet's configuration files.
const (
	KubeletAPIVersion = "kubelet.config.k8s.io/v1beta1"
	KubeletKind       = "KubeletConfiguration"
)

// KubeletOverlay holds fields of a KubeletConfiguration, each value as JSON in its one spelling.
type KubeletOverlay map[string]string

// fixedUnderPods are the keys with which a kubelet refuses its own checkpoints, or loses track of its running pods.
var fixedUnderPods = []string{
	"cpuManagerPolicy", "cpuManagerPolicyOptions", "reservedSystemCPUs", "memoryManagerPolicy", "reservedMemory",
	"topologyManagerPolicy", "topologyManagerPolicyOptions", "topologyManagerScope",
	"cgroupRoot", "cgroupsPerQOS", "kubeletCgroups", "systemCgroups", "kubeReservedCgroup", "systemReservedCgroup",
	"podLogsDir", "userNamespaces",
}

func (o KubeletOverlay) static(manager string) bool { return strings.EqualFold(o[manager], `"static"`) }

// cost is what it takes to change one key.
func (o KubeletOverlay) cost(next KubeletOverlay, key string) Disruption {
	either := func(manager string) bool { return o.static(manager) || next.static(manager) }
	// Static managers work out from these what is left for pods, and write that into their checkpoints.
	switch key {
	case "kubeReserved", "systemReserved":
		return when(either("cpuManagerPolicy") || either("memoryManagerPolicy"), repave, restart)
	case "evictionHard":
		return when(either("memoryManagerPolicy"), repave, restart)
	}
	return when(slices.Contains(fixedUnderPods, key), repave, restart)
}

// keysWith lists the keys that either has.
func (o KubeletOverlay) keysWith(other KubeletOverlay) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(o)), maps.Keys(other)))))
}

func (o KubeletOverlay) withLive(next KubeletOverlay) KubeletOverlay {
	with := KubeletOverlay{}
	for _, key := range o.keysWith(next) {
		if text, set := when(o.cost(next, key) == repave, o, next)[key]; set {
			with[key] = text
		}
	}
	return when(len(with) > 0, with, nil)
}

// dropIn renders the overlay as a file for the kubelet's --config-dir.
func (o KubeletOverlay) dropIn() ([]byte, error) {
	fields := map[string]json.RawMessage{"apiVersion": []byte(`"` + KubeletAPIVersion + `"`), "kind": []byte(`"` + KubeletKind + `"`)}
	for key, text := range o {
		fields[key] = []byte(text)
	}
	return json.MarshalIndent(fields, "", "  ")
}
