package fleet

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-project/berth/api/v1alpha3"
)

// derivedTaints are those that Kubernetes works out from a Node's state, and would put on a new Node too.
var derivedTaints = []string{
	corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeUnschedulable, corev1.TaintNodeNetworkUnavailable,
	corev1.TaintNodeMemoryPressure, corev1.TaintNodeDiskPressure, corev1.TaintNodePIDPressure,
}

// Restraints names what a host would be rid of if its Node were deleted. Any cordon counts, since a kubelet can forge
// the note that Berth set it. A taint from the Machine counts once the spec has been edited: it may have been added
// to fence off a host that is no longer trusted to register with it. A template's does not: the host chose to run it.
func Restraints(m *v1alpha3.Machine, n *corev1.Node) (restraints []string) {
	if n.Spec.Unschedulable {
		restraints = append(restraints, "a cordon")
	}
	own := InheritedBy(n).Taints
	if m.Generation == 1 {
		own = append(own, WantedOnNode(m, Inherited{}).Taints...)
	}
	for _, t := range n.Spec.Taints {
		registered := slices.ContainsFunc(own, func(o corev1.Taint) bool { return o.ToString() == t.ToString() })
		if !registered && !slices.Contains(derivedTaints, t.Key) {
			restraints = append(restraints, "the taint "+t.ToString())
		}
	}
	return restraints
}
