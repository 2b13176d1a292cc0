package v1alpha3

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// MachineOperation is an order to do one thing, once, to a Machine or a group of them.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=mop
// +kubebuilder:subresource:status
// +kubebuilder:selectablefield:JSONPath=`.spec.machineRef`
// +kubebuilder:printcolumn:name=Operation,type=string,JSONPath=`.spec.operationKind`
// +kubebuilder:printcolumn:name=Machine,type=string,JSONPath=`.spec.machineRef`
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.message`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Started,type=date,priority=1,JSONPath=`.status.startedAt`
// +kubebuilder:printcolumn:name=Completed,type=date,priority=1,JSONPath=`.status.completedAt`
type MachineOperation struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// What to do, and to which Machines. It cannot be changed.
	Spec MachineOperationSpec `json:"spec"`
	// How far it has got, as told by whoever carries it out.
	Status MachineOperationStatus `json:"status,omitempty"`
}

// MachineOperationList is a page of MachineOperations.
//
// +kubebuilder:object:root=true
type MachineOperationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []MachineOperation `json:"items"`
}

// MachineOperationSpec is the order itself.
//
// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="spec is immutable; create another operation instead"
// +kubebuilder:validation:XValidation:rule="(has(self.machineRef) && size(self.machineRef) > 0) != has(self.machineSelector)",message="set exactly one of machineRef and machineSelector"
type MachineOperationSpec struct {
	// The name of the one Machine to act on. Set this or machineSelector.
	MachineRef string `json:"machineRef,omitempty"`
	// Picks the Machines to act on by their labels; each gets an operation of its own. It must not be empty.
	// +kubebuilder:validation:XValidation:rule="(has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)",message="must not be empty, since that would select every Machine"
	MachineSelector *metav1.LabelSelector `json:"machineSelector,omitempty"`
	// What to do. Kinds that start with Node or Agent leave the host's own OS running.
	OperationKind OperationKind `json:"operationKind"`
	// Settings of that kind. NodeReboot, HostSoftReboot and AgentReset take drain, drainTimeout and force; AgentReset
	// also takes purge. NodeRepave takes the first three, and settle, healthTimeout, upTo, version and notAfter.
	// AgentUpgrade takes downloadURL and sha256. The kinds that use a BMC take bmcTimeout; HostPowerOff and HostReplace
	// also take shutdownTimeout, and HostReplace bootTimeout, stallTimeout and joinTimeout. Any other makes the operation fail.
	Parameters map[string]string `json:"parameters,omitempty"`
	// How long to keep this object after it has completed or failed. Without it, the object stays.
	// +kubebuilder:validation:Minimum=0
	TTLSecondsAfterFinished *int32 `json:"ttlSecondsAfterFinished,omitempty"`
	// The operation fails if nobody has started it this long after its creation. The default is an hour. With a
	// selector, it counts for each Machine from when that Machine's turn comes, and also bounds a wait for Machines
	// that are down.
	// +kubebuilder:validation:Minimum=1
	StartDeadlineSeconds *int32 `json:"startDeadlineSeconds,omitempty"`
	// With a selector: how many of the Machines may be down at once, as a number or a percentage (rounded down, but
	// to no less than 1). The default is 1. Machines that have failed or are not Ready count too.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 : self.matches('^([1-9][0-9]?|100)%$')",message="must be a number from 1, or a percentage from 1% to 100%"
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`
	// With a selector: go on to the other Machines after one has failed, until maxUnavailable of them have.
	ContinueOnFailure bool `json:"continueOnFailure,omitempty"`
}

// OperationKind is a thing that can be done to a Machine.
//
// +kubebuilder:validation:Enum=NodeReboot;NodeRepave;AgentUpgrade;AgentReset;HostHardReboot;HostSoftReboot;HostPowerOff;HostPowerOn;HostReplace;SupportBundle
type OperationKind string

// The kinds that a host's agent carries out.
const (
	// OperationNodeReboot stops the node and starts it again as it is.
	OperationNodeReboot OperationKind = "NodeReboot"
	// OperationNodeRepave builds the node afresh on the version that it should run, keeping the Node object.
	OperationNodeRepave OperationKind = "NodeRepave"
	// OperationAgentUpgrade replaces the agent's binary.
	OperationAgentUpgrade OperationKind = "AgentUpgrade"
	// OperationAgentReset takes the node and the agent off the host.
	OperationAgentReset OperationKind = "AgentReset"
	// OperationHostSoftReboot asks the host's OS to reboot, after any out-of-band operation on it has ended.
	OperationHostSoftReboot OperationKind = "HostSoftReboot"
	// OperationSupportBundle sends the host's logs and state to the controller, for `kubectl berth support-bundle`.
	OperationSupportBundle OperationKind = "SupportBundle"
)

// The kinds that are carried out from outside the host, through its BMC or provider.
const (
	// OperationHostHardReboot cuts the power and restores it.
	OperationHostHardReboot OperationKind = "HostHardReboot"
	// OperationHostPowerOff presses the power button, and cuts the power if the host does not shut down in time.
	OperationHostPowerOff OperationKind = "HostPowerOff"
	// OperationHostPowerOn restores the power.
	OperationHostPowerOn OperationKind = "HostPowerOn"
	// OperationHostReplace gives the host a new OS, from which it joins again.
	OperationHostReplace OperationKind = "HostReplace"
)

// MachineOperationStatus is written by the operation's executor, and by the controller where no executor will.
type MachineOperationStatus struct {
	// Pending, InProgress, Complete or Failed.
	Phase OperationPhase `json:"phase,omitempty"`
	// What is happening, or why it failed.
	Message string `json:"message,omitempty"`
	// When the work began.
	StartedAt *metav1.Time `json:"startedAt,omitempty"`
	// When it completed or failed.
	CompletedAt *metav1.Time `json:"completedAt,omitempty"`
	// The generation that the Machine had when the work began.
	ObservedMachineGeneration int64 `json:"observedMachineGeneration,omitempty"`
	// With a selector: how many Machines are at each point.
	Machines *OperationCounts `json:"machines,omitempty"`
	// With a selector: the controller's record of whose turn has come, as runs in the order of the Machines' names.
	// 40c1f2r7w means 40 complete, 1 failed, 2 running and 7 waiting; s stands for skipped.
	Turns string `json:"turns,omitempty"`
	// Progress on each Machine. The set is fixed at the start, whatever happens to labels afterwards. With a selector,
	// at most 100 are listed: first those that failed, then those that are running.
	// +listType=map
	// +listMapKey=machineRef
	Targets []MachineOperationTargetStatus `json:"targets,omitempty"`
	// Milestones. Wait on Completed.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// OperationCounts sorts the Machines that a selector matched. The other counts add up to the total.
type OperationCounts struct {
	// How many matched when the operation started.
	Total int32 `json:"total"`
	// Their turn has not come.
	Waiting int32 `json:"waiting"`
	// They have an operation of their own that is not over.
	Running int32 `json:"running"`
	// Their operation completed.
	Complete int32 `json:"complete"`
	// Their operation failed or was cancelled.
	Failed int32 `json:"failed"`
	// They were left alone: the operation stopped before their turn, or they had no host by then.
	Skipped int32 `json:"skipped"`
}

// IsTerminal reports whether the operation is over, for better or worse.
func (s *MachineOperationStatus) IsTerminal() bool {
	return s.Phase == OperationPhaseComplete || s.Phase == OperationPhaseFailed
}

// OperationPhase tells how far an operation, or one of its targets, has got.
type OperationPhase string

// The phases of an operation.
const (
	OperationPhasePending    OperationPhase = "Pending"
	OperationPhaseInProgress OperationPhase = "InProgress"
	OperationPhaseComplete   OperationPhase = "Complete"
	OperationPhaseFailed     OperationPhase = "Failed"
)

// The conditions of a MachineOperation.
const (
	// MachineOperationConditionCompleted tells whether the operation is over.
	MachineOperationConditionCompleted = "Completed"
	// MachineOperationConditionBlocked is True while an operation with a selector has Machines waiting and none running.
	MachineOperationConditionBlocked = "Blocked"
	// MachineOperationConditionNodeRemoved tells, once an AgentReset is over, what became of the Node.
	MachineOperationConditionNodeRemoved = "NodeRemoved"
	// MachineOperationConditionTTLIgnored is True on a finished operation that stays because a GitOps tool tracks it.
	MachineOperationConditionTTLIgnored = "TTLIgnored"
	// MachineOperationConditionBootLoaderDownloaded turns True, for good, when the host fetches its first loader.
	MachineOperationConditionBootLoaderDownloaded = "BootLoaderDownloaded"
	// MachineOperationConditionBootImageWritten turns True when the installer has filled the disk.
	MachineOperationConditionBootImageWritten = "BootImageWritten"
	// MachineOperationConditionCloudInitDone turns True when the new OS has been through its first boot.
	MachineOperationConditionCloudInitDone = "CloudInitDone"
	// MachineOperationConditionProviderOperationStalled is True while a provider takes longer than it should.
	MachineOperationConditionProviderOperationStalled = "ProviderOperationStalled"
)
