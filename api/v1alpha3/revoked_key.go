package v1alpha3

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// RevokedKey refuses a host's key for as long as it exists, and shuts that host's node out of the cluster. It outlives
// the Machine. Its name is the key's hash in lower case, with a dash for the colon.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="self.metadata.name == self.spec.keyHash.lowerAscii().replace(':', '-')",message="metadata.name must be spec.keyHash in lower case, with a dash for the colon: sha256-HEX"
// +kubebuilder:printcolumn:name=Machine,type=string,JSONPath=`.spec.machineName`
// +kubebuilder:printcolumn:name=Barred Nodes,type=string,JSONPath=`.status.barredNodes`
// +kubebuilder:printcolumn:name=In Force,type=string,JSONPath=`.status.conditions[?(@.type=="InForce")].status`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.spec.reason`
type RevokedKey struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The key, and the names under which its host was known.
	Spec RevokedKeySpec `json:"spec"`
	// What the controller has done about it.
	Status RevokedKeyStatus `json:"status,omitempty"`
}

// RevokedKeyList is a page of RevokedKeys.
//
// +kubebuilder:object:root=true
type RevokedKeyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []RevokedKey `json:"items"`
}

// RevokedKeySpec needs only the key while the host's Machine or Node exists. The names make it complete in itself.
type RevokedKeySpec struct {
	// The hash of the host's key, as a Machine's status.identity.keyHash gives it: "sha256:" and 64 hexadecimal digits.
	// +kubebuilder:validation:MaxLength=71
	// +kubebuilder:validation:XValidation:rule="self.matches('^(?i)sha256:[0-9a-f]{64}$')",message="must be sha256: followed by 64 hexadecimal digits"
	KeyHash string `json:"keyHash"`
	// The host's Machine, whose agent can then write nothing.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	MachineName string `json:"machineName,omitempty"`
	// The host's node. That Node is deleted, its kubelet can write nothing, and no host can join under its name.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	NodeName string `json:"nodeName,omitempty"`
	// Bars no node name, while the key stays refused. Set it once the host's last kubelet certificate has expired:
	// until then the host could act as any new node of that name.
	FreeNodeName bool `json:"freeNodeName,omitempty"`
	// Why the key was revoked, for the record. Neither the host nor other agents are told.
	// +kubebuilder:validation:MaxLength=1024
	Reason string `json:"reason,omitempty"`
}

// RevokedKeyStatus is the controller's.
type RevokedKeyStatus struct {
	// The node names that are barred: spec.nodeName, and those of each Machine and Node that was found with the key.
	// +listType=atomic
	BarredNodes []string `json:"barredNodes,omitempty"`
	// The Machines whose agents are barred. A name leaves the list when another key is pinned to it.
	// +listType=atomic
	BarredAgents []string `json:"barredAgents,omitempty"`
	// InForce and Removed.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// The conditions of a RevokedKey.
const (
	// RevokedKeyConditionInForce is True once the API server has been seen to deny the writes of each barred name.
	RevokedKeyConditionInForce = "InForce"
	// RevokedKeyConditionRemoved is True once the host's Nodes and ServiceAccount are gone.
	RevokedKeyConditionRemoved = "Removed"
)

// MachineConditionRevoked is there, and True, while a RevokedKey names the key that a Machine pins or lists. The
// controller writes it.
const MachineConditionRevoked = "Revoked"

// RevokedKeyName is the name of the RevokedKey for a key's hash.
func RevokedKeyName(keyHash string) string {
	return strings.Replace(strings.ToLower(keyHash), ":", "-", 1)
}

// IsRevoked reports whether the controller has found the Machine's key revoked.
func (m *Machine) IsRevoked() bool {
	return meta.IsStatusConditionTrue(m.Status.Conditions, MachineConditionRevoked)
}
