package v1alpha3

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// MachineStatus is written by the agent, the controller, the metal controller and `kubectl berth ssh-install`. Each
// field and condition type belongs to one of them.
type MachineStatus struct {
	// A one-word summary for people: Pending, Provisioning, Joining, Ready, Rebooting or Failed. Programs should
	// read the conditions.
	Phase MachinePhase `json:"phase,omitempty"`
	// What the Machine is waiting for, or why it failed.
	Message string `json:"message,omitempty"`
	// The key that is pinned to this Machine. No other key can act as it.
	Identity *IdentityStatus `json:"identity,omitempty"`
	// The TPM that the host proved.
	TPM *TPMStatus `json:"tpm,omitempty"`
	// The credential that may ask for the kubelet's certificate.
	Bootstrap *BootstrapStatus `json:"bootstrap,omitempty"`
	// What the host runs, as its agent reports it.
	Agent *AgentStatus `json:"agent,omitempty"`
	// The host's hardware and OS, as its agent reports them.
	Inventory *Inventory `json:"inventory,omitempty"`
	// The configuration version that the host runs, as its agent reports it.
	Configuration *MachineConfigurationRefStatus `json:"configuration,omitempty"`
	// The configuration version that the host should run, as the controller has chosen it.
	DesiredConfiguration *MachineConfigurationRefStatus `json:"desiredConfiguration,omitempty"`
	// The Site that the Machine belongs to, by its label or its address, as the controller has found.
	Site *SiteMembership `json:"site,omitempty"`
	// The UID of the Machine's Node while someone other than Berth has it cordoned. Deleting that Node orders a repave.
	CordonedNode types.UID `json:"cordonedNode,omitempty"`
	// The first-boot format that installed the host, as its agent reports it.
	ObservedProvisioningFormat ProvisioningFormat `json:"observedProvisioningFormat,omitempty"`
	// What is known of the host's SSH server.
	SSH *SSHStatus `json:"ssh,omitempty"`
	// What is known of the host's BMC.
	Redfish *RedfishStatus `json:"redfish,omitempty"`
	// The details behind the phase. Wait on Ready; AgentBootstrapped and NodeHealthy carry the cause of a failure.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// MachinePhase sums up a Machine's conditions. Nothing is decided by it.
type MachinePhase string

// The phases of a Machine.
const (
	MachinePhasePending      MachinePhase = "Pending"
	MachinePhaseProvisioning MachinePhase = "Provisioning"
	MachinePhaseJoining      MachinePhase = "Joining"
	MachinePhaseReady        MachinePhase = "Ready"
	MachinePhaseRebooting    MachinePhase = "Rebooting"
	MachinePhaseFailed       MachinePhase = "Failed"
)

// The conditions of a Machine that its agent writes.
const (
	// MachineConditionAgentBootstrapped is False while the agent works towards the first registration of the Node,
	// with ReasonRunning or the reason of a failure. After that it stays True.
	MachineConditionAgentBootstrapped = "AgentBootstrapped"
	// MachineConditionNodeHealthy is False, with the cause, when something is wrong on a bootstrapped host.
	MachineConditionNodeHealthy = "NodeHealthy"
	// MachineConditionCredentialRenewed is False, with the cause, while the host fails to prove its key again. The
	// agent falls silent when its token runs out.
	MachineConditionCredentialRenewed = "CredentialRenewed"
	// MachineConditionPackageAccepted is there, and False with the cause, while the host's deb or rpm holds a newer
	// agent that has failed its trial. It does not bear on Ready.
	MachineConditionPackageAccepted = "PackageAccepted"
	// MachineConditionNodeUpdated tells how the latest update went: ReasonInProgress, ReasonFailed or ReasonSucceeded.
	MachineConditionNodeUpdated = "NodeUpdated"
	// MachineConditionRepavePending is True while the host runs something other than what it should.
	MachineConditionRepavePending = "RepavePending"
)

// The conditions of a Machine that an agent may not write.
const (
	// MachineConditionProvisioning is True while an admitted host sets itself up.
	MachineConditionProvisioning = "Provisioning"
	// MachineConditionProvisioned is True once the host has set itself up.
	MachineConditionProvisioned = "Provisioned"
	// MachineConditionReady is True while the Machine's Node can run pods.
	MachineConditionReady = "Ready"
	// MachineConditionUnsupported names the fields that are set but have no effect. It does not bear on readiness.
	MachineConditionUnsupported = "Unsupported"
	// MachineConditionServingCertificateDenied is True, with the cause, from a denial of the kubelet's serving
	// certificate until the next approval, which removes it. It does not bear on readiness.
	MachineConditionServingCertificateDenied = "ServingCertificateDenied"
	// MachineConditionConfigurationPending is True while no MachineConfiguration gives the Machine a version. A host
	// that joins waits for one, unless the reason is ReasonNoneSelected.
	MachineConditionConfigurationPending = "ConfigurationPending"
	// MachineConditionSSHReachable tells whether the last attempt at spec.ssh got through.
	MachineConditionSSHReachable = "SSHReachable"
)

// Reasons that several conditions share.
const (
	ReasonRunning    = "Running"
	ReasonInProgress = "InProgress"
	ReasonSucceeded  = "Succeeded"
	ReasonFailed     = "Failed"
	ReasonWaiting    = "Waiting"
	// ReasonNoneSelected, on ConfigurationPending, says that the Machine names no configuration and no selector picks it.
	ReasonNoneSelected = "NoneSelected"
	// ReasonReset is an agent's last word on AgentBootstrapped, as it leaves its host.
	ReasonReset = "Reset"
)

// KeyType tells where a host keeps its key.
type KeyType string

// The places for a host's key.
const (
	KeyTypeTPM     KeyType = "TPM"
	KeyTypeKeyFile KeyType = "KeyFile"
)

// Admission tells on what grounds a key was pinned.
type Admission string

// The grounds for pinning a key.
const (
	AdmittedByJoinToken      Admission = "JoinToken"
	AdmittedByBootstrapToken Admission = "BootstrapToken"
	AdmittedByListing        Admission = "Listing"
	AdmittedByApproval       Admission = "Approval"
)

// IdentityStatus is the pin, which the controller sets once the host has proved that it holds the key.
type IdentityStatus struct {
	// Where the host keeps the key: TPM or KeyFile.
	KeyType KeyType `json:"keyType,omitempty"`
	// The hash of the public key, as sha256:HEX. For a TPM this is the endorsement key.
	KeyHash string `json:"keyHash,omitempty"`
	// Why the key was accepted: JoinToken, BootstrapToken, Listing in spec.identity, or Approval of a JoinRequest.
	AdmittedBy Admission `json:"admittedBy,omitempty"`
	// The public part of the token that admitted it, if one did.
	TokenID string `json:"tokenID,omitempty"`
	// When the key was accepted.
	PinnedAt *metav1.Time `json:"pinnedAt,omitempty"`
}

// BootstrapStatus binds one agent token to one Node name, for the approval of kubelet certificates.
type BootstrapStatus struct {
	// The token's credential ID as the API server reports it, such as JTI=UUID.
	CredentialID string `json:"credentialID,omitempty"`
	// The only Node that the token can get a certificate for. Editing nodeRef afterwards does not change it.
	NodeName string `json:"nodeName,omitempty"`
	// When the token was made.
	IssuedAt *metav1.Time `json:"issuedAt,omitempty"`
}

// AgentStatus is what an agent says that its host runs.
type AgentStatus struct {
	// The node image, by the name that it was asked for.
	Image string `json:"image,omitempty"`
	// The digest that the name had when the image was pulled.
	ImageDigest string `json:"imageDigest,omitempty"`
	// The agent's own version.
	Version string `json:"version,omitempty"`
	// The kubelet's version.
	KubernetesVersion string `json:"kubernetesVersion,omitempty"`
	// The address that the kubelet advertises.
	NodeIP string `json:"nodeIP,omitempty"`
	// How other nodes reach this one. It is there where Berth is the CNI.
	Network *NodeNetwork `json:"network,omitempty"`
	// The hash of the CA by which the host recognises the controller.
	// +kubebuilder:validation:MaxLength=71
	ControllerCA string `json:"controllerCA,omitempty"`
	// A digest of the addresses and CAs that the host has for the controller and the cluster. `kubectl berth ca status`
	// compares it with the present ones.
	// +kubebuilder:validation:MaxLength=16
	Anchors string `json:"anchors,omitempty"`
	// The fields under node in the host's own configuration that are set, and so win over the cluster's.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	HostOverrides []string `json:"hostOverrides,omitempty"`
	// How each of the configuration's kernel modules fares.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	KernelModules []KernelModuleStatus `json:"kernelModules,omitempty"`
	// What keeps the host from running what it should. It is there while RepavePending is True.
	Pending *PendingUpdate `json:"pending,omitempty"`
}

// PendingUpdate is the difference between what a host runs and what it should, as only its agent can work out.
type PendingUpdate struct {
	// The desired MachineConfigurationVersion that it was worked out for, if the Machine has one.
	VersionName string `json:"versionName,omitempty"`
	// Changes whenever what the host should run does.
	Revision string `json:"revision,omitempty"`
	// The least that will do: Live, Restart or Repave. Settings that are not valid count as Live, since trying them ends
	// before anything is changed.
	Disruption Disruption `json:"disruption,omitempty"`
	// The settings that differ.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Fields []string `json:"fields,omitempty"`
}

// MachineConfigurationRefStatus names one version of a configuration.
type MachineConfigurationRefStatus struct {
	// The MachineConfiguration's name.
	Name string `json:"name,omitempty"`
	// The version's number.
	Version int32 `json:"version,omitempty"`
	// The MachineConfigurationVersion's name, such as workers-v3.
	VersionName string `json:"versionName,omitempty"`
	// That object's UID.
	UID types.UID `json:"uid,omitempty"`
}

// SSHStatus describes a host's SSH server.
type SSHStatus struct {
	// The host key seen at the first login. Any other is refused afterwards.
	Fingerprint string `json:"fingerprint,omitempty"`
	// The same for the bastion.
	BastionFingerprint string `json:"bastionFingerprint,omitempty"`
}

// RedfishStatus describes a host's BMC.
type RedfishStatus struct {
	// The certificate seen at the first contact. Any other is refused afterwards.
	CertFingerprint string `json:"certFingerprint,omitempty"`
	// Another certificate that the BMC has shown since, which `kubectl berth bmc accept` can pin in its place.
	RefusedFingerprint string `json:"refusedFingerprint,omitempty"`
}
