package v1alpha3

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// WasReset reports whether the Machine's agent has said that it left its host. Enrolment takes that word back before
// a new kubelet of this Machine can get a certificate.
func (m *Machine) WasReset() bool {
	c := meta.FindStatusCondition(m.Status.Conditions, MachineConditionAgentBootstrapped)
	return c != nil && c.Status == metav1.ConditionFalse && c.Reason == ReasonReset
}

// HasMarked reports whether a Node is marked with the key that is pinned to the Machine. The name alone proves
// nothing, since a reset frees it for Nodes that have nothing to do with Berth.
func (m *Machine) HasMarked(node metav1.Object) bool {
	pin := m.Status.Identity
	return pin != nil && pin.KeyHash != "" && node.GetAnnotations()[AnnotationKeyHash] == pin.KeyHash
}
