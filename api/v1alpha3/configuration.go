package v1alpha3

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// MachineConfiguration describes what a group of Machines should run. Its history is kept as numbered
// MachineConfigurationVersions.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=mc
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Latest,type=integer,JSONPath=`.status.latestVersion`
// +kubebuilder:printcolumn:name=Target,type=integer,JSONPath=`.status.targetVersion`
// +kubebuilder:printcolumn:name=Updated,type=integer,JSONPath=`.status.machines.updated`
// +kubebuilder:printcolumn:name=Machines,type=integer,JSONPath=`.status.machines.total`
// +kubebuilder:printcolumn:name=Rollout,type=string,JSONPath=`.status.conditions[?(@.type=="RolledOut")].reason`
// +kubebuilder:printcolumn:name=Kubernetes,type=string,priority=1,JSONPath=`.status.latest.kubernetesVersion`
// +kubebuilder:printcolumn:name=Strategy,type=string,JSONPath=`.spec.updateStrategy.type`
// +kubebuilder:printcolumn:name=Priority,type=integer,priority=1,JSONPath=`.spec.priority`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Image,type=string,priority=1,JSONPath=`.spec.template.agent.image`
type MachineConfiguration struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// What to run, on which Machines, and how to get them there.
	Spec MachineConfigurationSpec `json:"spec,omitempty"`
	// Which versions exist, and how the rollout goes.
	Status MachineConfigurationStatus `json:"status,omitempty"`
}

// MachineConfigurationList is a page of MachineConfigurations.
//
// +kubebuilder:object:root=true
type MachineConfigurationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []MachineConfiguration `json:"items"`
}

// MachineConfigurationSpec is a template and the policy for handing it out.
type MachineConfigurationSpec struct {
	// What the Machines run. Only this part is versioned.
	Template MachineConfigurationTemplate `json:"template"`
	// Picks, by their labels, Machines that name no configuration themselves.
	MachineSelector *metav1.LabelSelector `json:"machineSelector,omitempty"`
	// Settles which of several selectors gets a Machine: the highest wins, and names break a tie.
	// +kubebuilder:default=0
	Priority int32 `json:"priority,omitempty"`
	// How running Machines move to a new version.
	// +kubebuilder:default={type: OnDelete}
	UpdateStrategy MachineConfigurationUpdateStrategy `json:"updateStrategy,omitempty"`
	// What to do about a node that stays NotReady. By default, nothing.
	Repair *RepairPolicy `json:"repair,omitempty"`
	// How many old versions to keep. One that a Machine uses is kept in any case.
	// +kubebuilder:default=10
	// +kubebuilder:validation:Minimum=0
	RevisionHistoryLimit *int32 `json:"revisionHistoryLimit,omitempty"`
}

// MachineConfigurationUpdateStrategy paces a change.
type MachineConfigurationUpdateStrategy struct {
	// OnDelete repaves a Machine when you cordon and delete its Node. RollingUpdate repaves all of them, a few at a
	// time. Under both, a change that keeps the pods running is rolled out.
	// +kubebuilder:default=OnDelete
	Type MachineConfigurationUpdateStrategyType `json:"type,omitempty"`
	// How many Machines may be in the middle of an update at once: a number, or a share such as "10%" (rounded down,
	// but to no less than 1). The default is 1.
	// +kubebuilder:validation:XValidation:rule="type(self) == int || self.matches('^(100|[1-9]?[0-9])%$')",message="must be a number, or a percentage from 0% to 100%"
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`
	// When a Machine may be disturbed, and whether it is drained. A Machine can set its own.
	Maintenance *Maintenance `json:"maintenance,omitempty"`
	// How long a drain may take before the Machine is passed over. The default is 600.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=86400
	DrainTimeoutSeconds *int32 `json:"drainTimeoutSeconds,omitempty"`
	// How long a node must stay healthy on a new version before that counts. The default is 30.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1800
	SettleSeconds *int32 `json:"settleSeconds,omitempty"`
	// How long a node has to become healthy on a new version before it goes back. The default is 300.
	// +kubebuilder:validation:Minimum=10
	// +kubebuilder:validation:Maximum=1800
	HealthTimeoutSeconds *int32 `json:"healthTimeoutSeconds,omitempty"`
}

// MachineConfigurationUpdateStrategyType tells who starts each Machine's update.
//
// +kubebuilder:validation:Enum=OnDelete;RollingUpdate
type MachineConfigurationUpdateStrategyType string

// The update strategies.
const (
	OnDeleteUpdateStrategy MachineConfigurationUpdateStrategyType = "OnDelete"
	RollingUpdateStrategy  MachineConfigurationUpdateStrategyType = "RollingUpdate"
)

// MachineConfigurationStatus tells which versions exist, and how far the Machines are from the right one.
type MachineConfigurationStatus struct {
	// The highest number given out so far. No number is used twice.
	LatestVersion int32 `json:"latestVersion,omitempty"`
	// The version that an edit would still go into, or 0 when all are deployed.
	CurrentVersion int32 `json:"currentVersion,omitempty"`
	// The version that Machines without a pin are given: the latest that is deployed, or the one that an undo names.
	TargetVersion int32 `json:"targetVersion,omitempty"`
	// What the latest version was made of, so that deleting it neither ends an undo nor follows a moved tag.
	Latest *VersionRecord `json:"latest,omitempty"`
	// Where the Machines of this configuration stand.
	Machines *RolloutCounts `json:"machines,omitempty"`
	// What `kubectl berth rollout` has asked for. It is kept here so that applying the manifest again undoes nothing.
	Control *RolloutControl `json:"control,omitempty"`
	// What the controller has to say about this configuration. Wait on RolledOut.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// VersionRecord is what a configuration remembers of a version.
type VersionRecord struct {
	// A hash of its template.
	TemplateHash string `json:"templateHash,omitempty"`
	// Its spec.imageDigest.
	ImageDigest string `json:"imageDigest,omitempty"`
	// Its spec.kubernetesVersion.
	KubernetesVersion string `json:"kubernetesVersion,omitempty"`
}

// RolloutCounts sorts a configuration's Machines. The other counts add up to the total.
type RolloutCounts struct {
	// How many have a host and follow this configuration.
	Total int32 `json:"total"`
	// They run what they should.
	Updated int32 `json:"updated"`
	// They have an operation under way.
	Updating int32 `json:"updating"`
	// They wait for their turn, their window, or the deletion of their Node.
	Waiting int32 `json:"waiting"`
	// They are offline or could not be drained or staged, and are tried again later.
	PassedOver int32 `json:"passedOver"`
	// They have rejected what they should run, or gone back from it.
	Failed int32 `json:"failed"`
}

// RolloutControl is written by `kubectl berth rollout`, and only read by the controller.
type RolloutControl struct {
	// While it is true, no new version is handed out and no update begins.
	Paused bool `json:"paused,omitempty"`
	// Failures before this time no longer halt the rollout.
	ResumedAt *metav1.Time `json:"resumedAt,omitempty"`
	// Sends the Machines back to an earlier version, until the template is next changed.
	Undo *RolloutUndo `json:"undo,omitempty"`
}

// RolloutUndo holds for as long as no version after From exists.
type RolloutUndo struct {
	// The latest version when the undo was asked for.
	From int32 `json:"from"`
	// The version to go back to.
	To int32 `json:"to"`
}

// The conditions of a MachineConfiguration.
const (
	// ConfigurationConditionAccepted is False, naming the fields, while no version can be made of the template.
	ConfigurationConditionAccepted = "Accepted"
	// ConfigurationConditionImagePinned repeats VersionConditionImagePinned of the latest version.
	ConfigurationConditionImagePinned = "ImagePinned"
	// ConfigurationConditionUnsupported names the fields that are set but have no effect.
	ConfigurationConditionUnsupported = "Unsupported"
	// ConfigurationConditionRolledOut is True when each Machine runs what it should. Its reason is one of those below.
	ConfigurationConditionRolledOut = "RolledOut"
)

// The reasons of ConfigurationConditionRolledOut.
const (
	RolloutComplete    = "Complete"
	RolloutProgressing = "Progressing"
	// RolloutWaiting says that Machines are left, and that none of them can begin now.
	RolloutWaiting = "Waiting"
	RolloutPaused  = "Paused"
	RolloutHalted  = "Halted"
)
