package resolve

import (
	"slices"
	"strings"

	"github.com/berth-project/berth/internal/programs"
)

// Overrides names the host's settings that win over the cluster's, as a node.Change names them. Those that only add to
// the cluster's are left out.
func (h Host) Overrides() []string {
	var fields []string
	add := func(field string, set bool) {
		if set {
			fields = append(fields, field)
		}
	}
	add("image", h.Image != "")
	add("sandboxImage", h.SandboxImage != "")
	add("localDNS", h.LocalDNS != nil)
	add("proxy", h.Proxy.Set())
	own := sources(h.Downloads, "", new(Faults))
	for _, name := range programs.Names {
		field, set := "downloads."+string(name), own[name].Fields
		add(field+".url", set.Address != "")
		add(field+".version", set.Version != "")
		add(field+".sha256", set.SHA256 != "")
	}
	return fields
}

// Overridden reports whether a host with these Overrides keeps its own setting when the cluster changes field.
func Overridden(field string, overrides []string) bool {
	if field == "kubernetesVersion" {
		field = "downloads.kubernetes.version"
	}
	return slices.ContainsFunc(overrides, func(own string) bool { return field == own || strings.HasPrefix(field, own+".") })
}
