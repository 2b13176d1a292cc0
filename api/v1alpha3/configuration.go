package v1alpha3

import (
	corev1 "k8s.io/api/core/v1"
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
// +kubebuilder:printcolumn:name=Kubernetes,type=string,JSONPath=`.spec.template.kubernetes.version`
// +kubebuilder:printcolumn:name=Strategy,type=string,JSONPath=`.spec.updateStrategy.type`
// +kubebuilder:printcolumn:name=Priority,type=integer,JSONPath=`.spec.priority`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Image,type=string,priority=1,JSONPath=`.spec.template.agent.image`
type MachineConfiguration struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// What to run, on which Machines, and how to get them there.
	Spec MachineConfigurationSpec `json:"spec,omitempty"`
	// Which versions exist.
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
	// How many old versions to keep. One that a Machine uses is kept in any case.
	// +kubebuilder:default=10
	// +kubebuilder:validation:Minimum=0
	RevisionHistoryLimit *int32 `json:"revisionHistoryLimit,omitempty"`
}

// MachineConfigurationTemplate is the content of one version.
type MachineConfigurationTemplate struct {
	// The host's own OS.
	Host *MachineConfigurationHostSpec `json:"host,omitempty"`
	// The Node's version, labels and taints.
	Kubernetes *MachineConfigurationKubernetes `json:"kubernetes,omitempty"`
	// The node image, and what the agent adds to it.
	Agent *MachineConfigurationAgent `json:"agent,omitempty"`
}

// MachineConfigurationHostSpec is the part of a HostSpec that many hosts can share.
type MachineConfigurationHostSpec struct {
	// The OS image for HostReplace, in the terms of each host's owner.
	Image string `json:"image,omitempty"`
	// What that image reads at first boot.
	ProvisioningFormat ProvisioningFormat `json:"provisioningFormat,omitempty"`
}

// MachineConfigurationKubernetes is the part of a KubernetesSpec that many Nodes can share.
type MachineConfigurationKubernetes struct {
	// The kubelet's version, such as v1.34.0.
	Version string `json:"version,omitempty"`
	// Labels for each Node.
	NodeLabels map[string]string `json:"nodeLabels,omitempty"`
	// Taints that each Node starts with.
	RegisterWithTaints []corev1.Taint `json:"registerWithTaints,omitempty"`
}

// MachineConfigurationAgent is the part of an AgentSpec that is versioned.
type MachineConfigurationAgent struct {
	// The node image, as an OCI reference.
	Image string `json:"image"`
	// A DNS cache on each host, for the node and its pods.
	LocalDNS *LocalDNSSpec `json:"localDNS,omitempty"`
}

// MachineConfigurationUpdateStrategy paces a change.
type MachineConfigurationUpdateStrategy struct {
	// OnDelete moves a Machine when you delete its Node. RollingUpdate moves all of them, a few at a time.
	// +kubebuilder:default=OnDelete
	Type MachineConfigurationUpdateStrategyType `json:"type,omitempty"`
	// How many Machines a RollingUpdate may have down at once: a number, or a share such as "10%".
	// +kubebuilder:validation:XValidation:rule="type(self) == int || self.matches('^(100|[1-9]?[0-9])%$')",message="must be a number, or a percentage from 0% to 100%"
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`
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

// MachineConfigurationStatus counts a configuration's versions.
type MachineConfigurationStatus struct {
	// The highest number given out so far. No number is used twice.
	LatestVersion int32 `json:"latestVersion,omitempty"`
	// The version that an edit would still go into, or 0 when all are deployed.
	CurrentVersion int32 `json:"currentVersion,omitempty"`
	// What the controller has to say about this configuration.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
