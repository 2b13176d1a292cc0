// Package vitals reads from their status how a Machine and a Node fare.
package vitals

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
)

// Readiness returns a Node's Ready condition, which is empty before its first report.
func Readiness(n *corev1.Node) corev1.NodeCondition {
	for _, c := range n.Status.Conditions {
		if c.Type == corev1.NodeReady {
			return c
		}
	}
	return corev1.NodeCondition{}
}

// IsReady reports whether a Node is Ready.
func IsReady(n *corev1.Node) bool { return Readiness(n).Status == corev1.ConditionTrue }

// AgentSilent reports whether the heartbeat of a Machine's agent is overdue.
func AgentSilent(m *v1alpha3.Machine) bool {
	return meta.IsStatusConditionTrue(m.Status.Conditions, v1alpha3.MachineConditionAgentSilent)
}

// SiteOf names a Machine's Site, or is "".
func SiteOf(m *v1alpha3.Machine) string {
	if m.Status.Site != nil {
		return m.Status.Site.Name
	}
	return m.Labels[v1alpha3.MachineSiteLabelKey]
}

// ReadyReason is the reason of the Machine's Ready condition, or "".
func ReadyReason(m *v1alpha3.Machine) string {
	if c := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionReady); c != nil {
		return c.Reason
	}
	return ""
}

// FollowsReady reports whether such a reason says that the Node is, or has been, Ready.
func FollowsReady(reason string) bool {
	return slices.Contains([]string{
		v1alpha3.ReasonNodeReady, v1alpha3.ReasonHostUnhealthy, v1alpha3.ReasonHostSilent, v1alpha3.ReasonNodeNotReady,
		v1alpha3.ReasonNodeDeleted, v1alpha3.ReasonPoweredOff, v1alpha3.ReasonRebooting, v1alpha3.ReasonReplacing,
	}, reason)
}

// trouble gives, for each condition that can tell of a problem beside the Ready condition, the status with which it does.
var trouble = map[string]metav1.ConditionStatus{
	v1alpha3.MachineConditionAgentSilent:              metav1.ConditionTrue,
	v1alpha3.MachineConditionAttested:                 metav1.ConditionFalse,
	v1alpha3.MachineConditionConfigurationPending:     metav1.ConditionTrue,
	v1alpha3.MachineConditionCredentialRenewed:        metav1.ConditionFalse,
	v1alpha3.MachineConditionNodeUpdated:              metav1.ConditionFalse,
	v1alpha3.MachineConditionPackageAccepted:          metav1.ConditionFalse,
	v1alpha3.MachineConditionPeersReachable:           metav1.ConditionFalse,
	v1alpha3.MachineConditionPodNetworkReady:          metav1.ConditionFalse,
	v1alpha3.MachineConditionServingCertificateDenied: metav1.ConditionTrue,
	v1alpha3.MachineConditionSiteJoined:               metav1.ConditionFalse,
}

var noFault = []string{v1alpha3.ReasonInProgress, v1alpha3.ReasonWaiting, v1alpha3.ReasonNoneSelected, v1alpha3.ReasonNoHost, v1alpha3.ReasonOtherCNI}

// Problems returns the conditions which say that something is wrong, and which the Ready condition does not sum up.
func Problems(m *v1alpha3.Machine) (found []metav1.Condition) {
	for _, c := range m.Status.Conditions {
		harmless := slices.Contains(noFault, c.Reason) ||
			c.Type == v1alpha3.MachineConditionNodeUpdated && !meta.IsStatusConditionTrue(m.Status.Conditions, v1alpha3.MachineConditionRepavePending)
		if trouble[c.Type] == c.Status && !harmless {
			found = append(found, c)
		}
	}
	return found
}
