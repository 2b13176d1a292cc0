package v1alpha3

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// TrustPolicy says what the hosts of a group of Machines must prove with their TPM, at the join and at each renewal. A
// Machine must pass every policy that selects it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=tpol
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Mode,type=string,JSONPath=`.spec.mode`
// +kubebuilder:printcolumn:name=Passing,type=integer,JSONPath=`.status.passing`
// +kubebuilder:printcolumn:name=Failing,type=integer,JSONPath=`.status.failing`
// +kubebuilder:printcolumn:name=Unknown,type=integer,JSONPath=`.status.unknown`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].message`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 50",message="the name becomes part of a Node label, so it can have at most 50 characters"
type TrustPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Which Machines must prove what.
	Spec TrustPolicySpec `json:"spec"`
	// How the selected Machines fare, in either mode.
	Status TrustPolicyStatus `json:"status,omitzero"`
}

// TrustPolicyList is a page of TrustPolicies.
//
// +kubebuilder:object:root=true
type TrustPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []TrustPolicy `json:"items"`
}

// TrustPolicySpec holds the requirements. A host with a key file meets none of them.
//
// +kubebuilder:validation:XValidation:rule="self.?requireVerifiedTPM.orValue(false) || self.?requireSecureBoot.orValue(false) || has(self.allowedPCRs)",message="require something: set requireVerifiedTPM, requireSecureBoot or allowedPCRs"
// +kubebuilder:validation:XValidation:rule="self.?allowSHA1.orValue(false) || !has(self.allowedPCRs) || self.allowedPCRs.all(s, s.bank != 'sha1')",message="a set in the bank sha1 needs allowSHA1"
type TrustPolicySpec struct {
	// Picks Machines by their labels. {} picks all.
	// +kubebuilder:validation:XValidation:rule="!has(self.matchExpressions) || self.matchExpressions.all(e, has(e.values) && size(e.values) > 0 ? e.operator == 'In' || e.operator == 'NotIn' : e.operator == 'Exists' || e.operator == 'DoesNotExist')",message="each operator must be In or NotIn with values, or Exists or DoesNotExist without"
	MachineSelector metav1.LabelSelector `json:"machineSelector"`
	// Audit only reports. Enforce also refuses a failing host any new token, and taints its Node.
	// +kubebuilder:default=Audit
	Mode TrustMode `json:"mode,omitempty"`
	// The TPM's certificate must chain to one of the cluster's manufacturer roots. Without this, or a listed EK, a
	// software TPM can claim any boot.
	RequireVerifiedTPM bool `json:"requireVerifiedTPM,omitempty"`
	// The firmware must have booted with Secure Boot on.
	RequireSecureBoot bool `json:"requireSecureBoot,omitempty"`
	// The host's PCRs must match one of these sets in full. List the old and the new boot during an update.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	AllowedPCRs []PCRSet `json:"allowedPCRs,omitempty"`
	// Believes the boot of a host whose TPM has only a SHA-1 bank active.
	AllowSHA1 bool `json:"allowSHA1,omitempty"`
	// Accepts a host whose firmware's event log is missing or does not replay. allowedPCRs go by the quote alone then,
	// and requireSecureBoot still needs the log to explain PCR 7.
	AllowUnverifiedLog bool `json:"allowUnverifiedLog,omitempty"`
}

// TrustMode says what becomes of a host that fails a policy.
//
// +kubebuilder:validation:Enum=Audit;Enforce
type TrustMode string

// The modes of a TrustPolicy.
const (
	TrustModeAudit   TrustMode = "Audit"
	TrustModeEnforce TrustMode = "Enforce"
)

// PCRSet is one boot that a policy allows.
//
// +kubebuilder:validation:XValidation:rule="self.pcrs.all(p, size(p.value) == (self.bank == 'sha1' ? 40 : self.bank == 'sha256' ? 64 : 96))",message="each value must have 40 hex digits in the bank sha1, 64 in sha256 and 96 in sha384"
type PCRSet struct {
	// What messages call this set, such as the firmware's and the OS's version.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9][A-Za-z0-9._+-]*$`
	Name string `json:"name"`
	// The bank of the values: sha256, sha384 or sha1. A host quotes the first of those that its TPM has active.
	// +kubebuilder:default=sha256
	// +kubebuilder:validation:Enum=sha256;sha384;sha1
	Bank string `json:"bank,omitempty"`
	// The values. PCRs that are left out may hold anything.
	// +listType=map
	// +listMapKey=index
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	PCRs []PCRValue `json:"pcrs"`
}

// PCRValue is the content of one platform configuration register.
type PCRValue struct {
	// 0 to 15, except 10.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=15
	// +kubebuilder:validation:XValidation:rule="self != 10",message="PCR 10 is not quoted, since the kernel keeps extending it"
	Index int32 `json:"index"`
	// Hex digits in either case, without 0x.
	// +kubebuilder:validation:MaxLength=96
	// +kubebuilder:validation:Pattern=`^[0-9A-Fa-f]+$`
	Value string `json:"value"`
}

// TrustPolicyStatus counts the Machines that a policy selects.
type TrustPolicyStatus struct {
	// How many meet this policy.
	// +optional
	Passing int32 `json:"passing"`
	// How many do not.
	// +optional
	Failing int32 `json:"failing"`
	// How many have not joined, or have proved nothing for a day.
	// +optional
	Unknown int32 `json:"unknown"`
	// The first 20 of those that fail. Each one's condition Attested says why.
	// +listType=atomic
	FailingMachines []string `json:"failingMachines,omitempty"`
	// Accepted is False if the selector is not valid. Its observedGeneration is the one that the counts are for.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// TrustPolicyConditionAccepted is False, with the cause, for a policy that selects nothing because of a mistake.
const TrustPolicyConditionAccepted = "Accepted"

// MachineConditionAttested is there while a TrustPolicy selects the Machine. It is True if the host passes all that
// do, False with what differs if it fails one, and Unknown without recent evidence. It does not bear on readiness.
const MachineConditionAttested = "Attested"

// The controller's verdict on a Node. No kubelet, Machine, template or token can set a key with VerdictKeyPrefix.
const (
	VerdictKeyPrefix = "node-restriction.kubernetes.io/berth-"
	// LabelAttested is "true" on a Node whose Machine's condition Attested is True, and absent on any other.
	LabelAttested = VerdictKeyPrefix + "attested"
	// LabelPolicyPrefix, followed by a TrustPolicy's name, is "true" on a Node that is selected by it and passes it.
	LabelPolicyPrefix = VerdictKeyPrefix + "policy."
	// TaintUntrusted, with the effect NoSchedule, is on a Node that does not pass an enforced TrustPolicy.
	TaintUntrusted = VerdictKeyPrefix + "untrusted"
)
