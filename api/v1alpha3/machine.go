package v1alpha3

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The rules against giving up an owner sit on the Machine itself. The API server skips a rule that compares old with
// new once its own field is gone, so deeper down, removing spec.host or spec would get past them.

// Machine is one host that runs, or is meant to run, a Kubernetes worker.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=mach
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Node,type=string,JSONPath=`.status.bootstrap.nodeName`
// +kubebuilder:printcolumn:name=Version,type=string,JSONPath=`.status.agent.kubernetesVersion`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.message`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Configuration,type=string,priority=1,JSONPath=`.status.configuration.versionName`
// +kubebuilder:printcolumn:name=Image,type=string,priority=1,JSONPath=`.status.agent.image`
// +kubebuilder:printcolumn:name=IP,type=string,priority=1,JSONPath=`.status.agent.nodeIP`
// +kubebuilder:printcolumn:name=Key,type=string,priority=1,JSONPath=`.status.identity.keyType`
// +kubebuilder:printcolumn:name=Admitted By,type=string,priority=1,JSONPath=`.status.identity.admittedBy`
// +kubebuilder:printcolumn:name=TPM,type=string,priority=1,JSONPath=`.status.tpm.certificate.state`
// +kubebuilder:printcolumn:name=Attested,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Attested")].status`
// +kubebuilder:printcolumn:name=Agent,type=string,priority=1,JSONPath=`.status.agent.version`
// +kubebuilder:printcolumn:name=Site,type=string,priority=1,JSONPath=`.metadata.labels.unbounded-cloud\.io/site`
// +kubebuilder:validation:XValidation:rule="!oldSelf.?spec.?provider.hasValue() || (self.?spec.?provider.hasValue() && self.spec.provider == oldSelf.spec.provider)",message="provider is immutable once set",fieldPath=".spec.provider"
// +kubebuilder:validation:XValidation:rule="!oldSelf.?spec.?host.?netboot.hasValue() || self.?spec.?host.?netboot.hasValue()",message="netboot host ownership is immutable once set",fieldPath=".spec.host.netboot"
// +kubebuilder:validation:XValidation:rule="!oldSelf.?spec.?host.?azure.hasValue() || self.?spec.?host.?azure.hasValue()",message="azure host ownership is immutable once set",fieldPath=".spec.host.azure"
// +kubebuilder:validation:XValidation:rule="!oldSelf.?spec.?host.?external.hasValue() || self.?spec.?host.?external.hasValue()",message="external host ownership is immutable once set",fieldPath=".spec.host.external"
type Machine struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// What the host should run. All of it is optional: the cluster's defaults fill the gaps.
	Spec MachineSpec `json:"spec,omitempty"`
	// What the agent and the controller have observed.
	Status MachineStatus `json:"status,omitempty"`
}

// NodeName returns the name that the Machine's Node should have, which is its own unless nodeRef gives another.
func (m *Machine) NodeName() string {
	if k := m.Spec.Kubernetes; k != nil && k.NodeRef != nil && k.NodeRef.Name != "" {
		return k.NodeRef.Name
	}
	return m.Name
}

// MachineList is a page of Machines.
//
// +kubebuilder:object:root=true
type MachineList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Machine `json:"items"`
}

// MachineSpec belongs to the user: no controller changes it.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.pxe) || has(self.provider) || has(self.providerID)) || !has(self.host) || !(has(self.host.netboot) || has(self.host.azure) || has(self.host.external))",message="host ownership cannot be combined with legacy pxe, provider, or providerID fields"
type MachineSpec struct {
	// Which keys may join as this Machine.
	Identity *IdentitySpec `json:"identity,omitempty"`
	// The Node's version, name, labels and taints.
	Kubernetes *KubernetesSpec `json:"kubernetes,omitempty"`
	// The node image, and what the agent adds to it.
	Agent *AgentSpec `json:"agent,omitempty"`
	// The MachineConfiguration to follow. Fields set on the Machine itself win over it.
	ConfigurationRef *MachineConfigurationRef `json:"configurationRef,omitempty"`
	// When and how a rollout may disturb this Machine, where that differs from its configuration.
	Maintenance *Maintenance `json:"maintenance,omitempty"`
	// The host's own OS image, and who controls its power and disks.
	Host *HostSpec `json:"host,omitempty"`
	// How to log in to the host in order to install the agent.
	SSH *SSHSpec `json:"ssh,omitempty"`
	// The older spelling of host.netboot.
	PXE *PXESpec `json:"pxe,omitempty"`
	// The older spelling of host.external.provider. It cannot be changed or removed.
	// +kubebuilder:validation:MinLength=1
	Provider string `json:"provider,omitempty"`
	// The older spelling of host.external.providerID.
	ProviderID string `json:"providerID,omitempty"`
}

// Netboot returns the network boot settings under either spelling, or nil.
func (s *MachineSpec) Netboot() *PXESpec {
	if s.Host != nil && s.Host.Netboot != nil {
		return s.Host.Netboot
	}
	return s.PXE
}

// IdentitySpec is consulted when a host first asks to join.
//
// +kubebuilder:validation:XValidation:rule="!has(self.ekHash) || !has(self.keyFileHash)",message="set ekHash or keyFileHash, not both"
type IdentitySpec struct {
	// Lists the host in advance by the hash of its TPM's endorsement key, so that it needs no join token:
	// "sha256:" and 64 hexadecimal digits, in either case.
	// +kubebuilder:validation:XValidation:rule="self.matches('^(?i)sha256:[0-9a-f]{64}$')",message="must be sha256: followed by 64 hexadecimal digits"
	EKHash string `json:"ekHash,omitempty"`
	// The same for a host that has a key file, which this also allows.
	// +kubebuilder:validation:XValidation:rule="self.matches('^(?i)sha256:[0-9a-f]{64}$')",message="must be sha256: followed by 64 hexadecimal digits"
	KeyFileHash string `json:"keyFileHash,omitempty"`
	// Lets the host prove itself with a key on its disk instead of a TPM. Whoever copies that file can pose as the host.
	AllowKeyFile bool `json:"allowKeyFile,omitempty"`
}

// KubernetesSpec shapes a Machine's Node.
type KubernetesSpec struct {
	// The kubelet's version, such as v1.34.0. It must not be newer than the API server.
	Version string `json:"version,omitempty"`
	// Names the Node, where that should differ from the Machine's name.
	NodeRef *LocalObjectReference `json:"nodeRef,omitempty"`
	// Labels for the Node. The controller sets those that a kubelet may not, such as node-role.kubernetes.io/worker.
	NodeLabels map[string]string `json:"nodeLabels,omitempty"`
	// Taints that the Node starts with, each as key=value:Effect or key:Effect.
	RegisterWithTaints []string `json:"registerWithTaints,omitempty"`
	// Names the Secret, in kube-system, of a kubeadm bootstrap token that admits a host as this Machine.
	BootstrapTokenRef *LocalObjectReference `json:"bootstrapTokenRef,omitempty"`
}

// MachineConfigurationRef ties a Machine to a configuration.
type MachineConfigurationRef struct {
	// The MachineConfiguration's name.
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
	// Pins one numbered version. Leave it out to follow the latest; the controller never fills it in.
	Version *int32 `json:"version,omitempty"`
}

// SSHSpec is a login on a host.
type SSHSpec struct {
	// A name or address, with ":PORT" unless the port is 22.
	Host string `json:"host"`
	// The account to log in as.
	// +kubebuilder:default=azureuser
	Username string `json:"username,omitempty"`
	// Where the account's private key is kept. Without it, `kubectl berth ssh-install` uses the caller's ssh-agent.
	PrivateKeyRef *SecretKeySelector `json:"privateKeyRef,omitempty"`
	// The host key to expect, as `ssh-keygen -l` prints it. It wins over the one pinned in the status.
	// +kubebuilder:validation:MaxLength=51
	// +kubebuilder:validation:XValidation:rule="self.matches('^(?i)sha256:[a-z0-9+/]{43}=?$')",message="must be SHA256: followed by 43 characters of base64, as ssh-keygen -l prints it"
	Fingerprint string `json:"fingerprint,omitempty"`
	// A jump host to go through.
	Bastion *BastionSSHSpec `json:"bastion,omitempty"`
}

// BastionSSHSpec is a login on a jump host.
type BastionSSHSpec struct {
	// A name or address, with ":PORT" unless the port is 22.
	Host string `json:"host"`
	// The account to log in as.
	// +kubebuilder:default=azureuser
	Username string `json:"username,omitempty"`
	// Where the account's private key is kept. Without it, the host's key serves for both.
	PrivateKeyRef *SecretKeySelector `json:"privateKeyRef,omitempty"`
	// The host key to expect, as `ssh-keygen -l` prints it. It wins over the one pinned in the status.
	// +kubebuilder:validation:MaxLength=51
	// +kubebuilder:validation:XValidation:rule="self.matches('^(?i)sha256:[a-z0-9+/]{43}=?$')",message="must be SHA256: followed by 43 characters of base64, as ssh-keygen -l prints it"
	Fingerprint string `json:"fingerprint,omitempty"`
}
