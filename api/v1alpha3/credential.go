package v1alpha3

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// MachineOperationCredential tells an external provider's controller how to log in for the Machines of one Site.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=mocred
// +kubebuilder:printcolumn:name=Site,type=string,JSONPath=`.spec.siteName`
// +kubebuilder:printcolumn:name=Provider,type=string,JSONPath=`.spec.provider`
// +kubebuilder:printcolumn:name=Mode,type=string,JSONPath=`.spec.auth.mode`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type MachineOperationCredential struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Whose login this is, and where it comes from.
	Spec MachineOperationCredentialSpec `json:"spec,omitempty"`
}

// MachineOperationCredentialList is a page of MachineOperationCredentials.
//
// +kubebuilder:object:root=true
type MachineOperationCredentialList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []MachineOperationCredential `json:"items"`
}

// MachineOperationCredentialSpec pairs a Site and a provider with a login.
type MachineOperationCredentialSpec struct {
	// The value of the site label on the Machines concerned.
	// +kubebuilder:validation:MinLength=1
	SiteName string `json:"siteName"`
	// The provider that uses the login.
	// +kubebuilder:validation:MinLength=1
	Provider string `json:"provider"`
	// Where the login comes from.
	Auth MachineOperationCredentialAuth `json:"auth"`
}

// MachineOperationCredentialAuth points to a login, and never holds one.
type MachineOperationCredentialAuth struct {
	// WorkloadIdentity uses the controller's own identity. ExternalPlugin uses the settings in secretRef.
	Mode MachineOperationCredentialAuthMode `json:"mode"`
	// The plugin's settings, which ExternalPlugin cannot work without.
	SecretRef *NamespacedSecretReference `json:"secretRef,omitempty"`
}

// MachineOperationCredentialAuthMode is a way to log in to a provider.
//
// +kubebuilder:validation:Enum=WorkloadIdentity;ExternalPlugin
type MachineOperationCredentialAuthMode string

// The ways to log in.
const (
	MachineOperationCredentialAuthWorkloadIdentity MachineOperationCredentialAuthMode = "WorkloadIdentity"
	MachineOperationCredentialAuthExternalPlugin   MachineOperationCredentialAuthMode = "ExternalPlugin"
)
