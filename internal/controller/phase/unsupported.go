package phase

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/metal/order"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/internal/rollout"
)

// actedOn lists the fields that Berth acts on, with all below them. Any other is unsupported, so that a field added
// to the API is never ignored in silence.
var actedOn = []string{
	"spec.identity", "spec.kubernetes", "spec.agent", "spec.configurationRef", "spec.maintenance", "spec.ssh", "spec.host.provisioningFormat",
}

// unsupported names all in a Machine's spec that has no effect.
func unsupported(m *v1alpha3.Machine) (metav1.Condition, error) {
	spec, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&m.Spec)
	if err != nil {
		return metav1.Condition{}, err
	}
	reason, problems := "InvalidSpec", fleet.WantedOnNode(m, fleet.Inherited{}).Invalid
	if fleet.NodeName(m) != m.NodeName() {
		problems = append(problems, "spec.kubernetes.nodeRef: the node name was fixed as "+fleet.NodeName(m)+" when the host enrolled")
	}
	if _, err := rollout.ScheduleOf(v1alpha3.MachineConfigurationUpdateStrategy{}, m.Spec); err != nil {
		problems = append(problems, err.Error())
	}
	known := actedOn
	if operation.BareMetal(m) {
		field := "spec.pxe"
		if m.Spec.Netboot() != m.Spec.PXE {
			field = "spec.host.netboot"
		}
		known = append(slices.Clone(known), field, "spec.host.image")
		if _, err := order.Links(m.Spec.Netboot().DHCPLeases); err != nil {
			problems = append(problems, field+"."+err.Error())
		}
	}
	if fields := ignored("spec", spec, known); len(fields) > 0 {
		reason, problems = "UnsupportedFields", slices.Insert(problems, 0, "Berth does not act on "+strings.Join(fields, ", "))
	}
	if len(problems) == 0 {
		return condition(m, v1alpha3.MachineConditionUnsupported, false, "AllSupported", "Berth acts on every field that is set"), nil
	}
	return condition(m, v1alpha3.MachineConditionUnsupported, true, reason, strings.Join(problems, "; ")), nil
}

func ignored(parent string, fields map[string]any, known []string) []string {
	var paths []string
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		path := parent + "." + name
		children, _ := fields[name].(map[string]any)
		switch {
		case slices.Contains(known, path):
		case slices.ContainsFunc(known, func(p string) bool { return strings.HasPrefix(p, path+".") }):
			paths = append(paths, ignored(path, children, known)...)
		default:
			paths = append(paths, path)
		}
	}
	return paths
}
