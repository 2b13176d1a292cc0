package v1alpha3

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MachineConfigurationVersion is one numbered state of a MachineConfiguration's template. It is locked for good once
// it has been deployed.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=mcv
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Configuration,type=string,JSONPath=`.metadata.labels.unbounded-cloud\.io/machine-configuration`
// +kubebuilder:printcolumn:name=Version,type=integer,JSONPath=`.spec.version`
// +kubebuilder:printcolumn:name=Kubernetes,type=string,JSONPath=`.spec.kubernetesVersion`
// +kubebuilder:printcolumn:name=Deployed,type=boolean,JSONPath=`.status.deployed`
// +kubebuilder:printcolumn:name=Machines,type=integer,JSONPath=`.status.deployedMachines`
// +kubebuilder:printcolumn:name=Failed,type=string,JSONPath=`.status.conditions[?(@.type=="Failed")].status`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Image,type=string,priority=1,JSONPath=`.spec.template.agent.image`
// +kubebuilder:validation:XValidation:rule="!oldSelf.?status.?deployed.orValue(false) || (has(self.spec) ? has(oldSelf.spec) && self.spec == oldSelf.spec : !has(oldSelf.spec))",message="a deployed version is immutable; edit its MachineConfiguration instead",fieldPath=".spec"
// +kubebuilder:validation:XValidation:rule="!oldSelf.?status.?deployed.orValue(false) || self.?status.?deployed.orValue(false)",message="a deployed version stays deployed",fieldPath=".status.deployed"
type MachineConfigurationVersion struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The number and its content.
	Spec MachineConfigurationVersionSpec `json:"spec,omitempty"`
	// Whether, and how widely, it is used.
	Status MachineConfigurationVersionStatus `json:"status,omitempty"`
}

// MachineConfigurationVersionName returns the object name of a configuration's version, such as workers-v3.
func MachineConfigurationVersionName(configurationName string, version int32) string {
	return fmt.Sprintf("%s-v%d", configurationName, version)
}

// MachineConfigurationVersionList is a page of MachineConfigurationVersions.
//
// +kubebuilder:object:root=true
type MachineConfigurationVersionList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []MachineConfigurationVersion `json:"items"`
}

// MachineConfigurationVersionSpec is a numbered template.
type MachineConfigurationVersionSpec struct {
	// Counts up from 1 within each configuration.
	// +kubebuilder:validation:Minimum=1
	Version int32 `json:"version"`
	// A copy of the configuration's template.
	Template MachineConfigurationTemplate `json:"template"`
	// What the template's image named when this version was made. It is empty if the registry could not be asked.
	// +kubebuilder:validation:Pattern=`^sha256:[0-9a-f]{64}$`
	ImageDigest string `json:"imageDigest,omitempty"`
	// The template's Kubernetes version. If that is omitted, it is frozen here: the one that the image declares, or else
	// the control plane's. A host then downloads it only if the image has no kubelet.
	KubernetesVersion string `json:"kubernetesVersion,omitempty"`
}

// MachineConfigurationVersionStatus tells how a version is used.
type MachineConfigurationVersionStatus struct {
	// True from the moment that a Machine is given this version. It locks the spec.
	Deployed bool `json:"deployed,omitempty"`
	// How many Machines have this version now.
	DeployedMachines int32 `json:"deployedMachines,omitempty"`
	// What the controller has to say about this version.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// The conditions of a MachineConfigurationVersion.
const (
	// VersionConditionImagePinned is False, with the cause, if the image's tag could not be resolved to a digest.
	VersionConditionImagePinned = "ImagePinned"
	// VersionConditionFailed is True, with the Machine and the cause, once a host has rejected this version or gone back
	// from it. No rollout takes another Machine to it until `kubectl berth rollout resume`.
	VersionConditionFailed = "Failed"
)
