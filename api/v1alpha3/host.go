package v1alpha3

// HostSpec describes the host beneath the node. It has at most one owner (netboot, azure or external), and keeps
// that owner for the life of the Machine.
//
// +kubebuilder:validation:XValidation:rule="[has(self.netboot), has(self.azure), has(self.external)].filter(set, set).size() <= 1",message="at most one of netboot, azure, or external may be set"
type HostSpec struct {
	// The OS image for HostReplace, in the owner's own terms. Without it the host gets the image that it has.
	Image string `json:"image,omitempty"`
	// What that image reads at first boot. Without it, the format observed on the host applies, or else CloudInit.
	ProvisioningFormat ProvisioningFormat `json:"provisioningFormat,omitempty"`
	// Marks the host as bare metal that is installed over the network.
	Netboot *PXESpec `json:"netboot,omitempty"`
	// Marks the host as a virtual machine in Azure.
	Azure *AzureHostSpec `json:"azure,omitempty"`
	// Marks the host as the charge of another controller.
	External *ExternalHostSpec `json:"external,omitempty"`
}

// ProvisioningFormatOrDefault returns the format that the spec states, or else CloudInit. The spec may be nil.
func (s *HostSpec) ProvisioningFormatOrDefault() ProvisioningFormat {
	if s == nil || s.ProvisioningFormat == "" {
		return ProvisioningFormatCloudInit
	}
	return s.ProvisioningFormat
}

// ProvisioningFormat is the language of a host's first-boot data.
//
// +kubebuilder:validation:Enum=CloudInit;Ignition
type ProvisioningFormat string

// The first-boot formats.
const (
	ProvisioningFormatCloudInit ProvisioningFormat = "CloudInit"
	ProvisioningFormatIgnition  ProvisioningFormat = "Ignition"
)

// ExternalProviderAzureVM is the provider name that stands for host.azure.
const ExternalProviderAzureVM = "AzureVM"

// AzureHostSpec points to a virtual machine in Azure.
type AzureHostSpec struct {
	// The virtual machine's whole resource ID. It cannot be changed.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="resourceID is immutable"
	ResourceID string `json:"resourceID"`
}

// ExternalHostSpec points to a host of another controller, by ID, by object or by both.
//
// +kubebuilder:validation:XValidation:rule="has(self.machineRef) || has(self.providerID)",message="providerID or machineRef is required"
// +kubebuilder:validation:XValidation:rule="has(self.machineRef) ? has(oldSelf.machineRef) && self.machineRef == oldSelf.machineRef : !has(oldSelf.machineRef)",message="machineRef is immutable"
type ExternalHostSpec struct {
	// The name that the controller goes by. It cannot be changed.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="provider is immutable"
	Provider string `json:"provider"`
	// The provider's ID for the host. It may change when the provider replaces the host.
	ProviderID string `json:"providerID,omitempty"`
	// The provider's own object for the host. It cannot be added, changed or removed later.
	MachineRef *ProviderMachineReference `json:"machineRef,omitempty"`
}

// ProviderMachineReference names a provider's cluster-scoped object, in whichever version is served.
type ProviderMachineReference struct {
	// The object's API group.
	// +kubebuilder:validation:MinLength=1
	APIGroup string `json:"apiGroup"`
	// The object's kind.
	// +kubebuilder:validation:MinLength=1
	Kind string `json:"kind"`
	// The object's name.
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
}
