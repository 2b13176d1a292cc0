package v1alpha3

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// MachineOperationTargetStatus is an operation's progress on one Machine, in enough detail to resume it.
type MachineOperationTargetStatus struct {
	// The Machine's name.
	MachineRef string `json:"machineRef"`
	// Pending, InProgress, Complete or Failed.
	Phase OperationPhase `json:"phase,omitempty"`
	// The step that it is at.
	Stage OperationStage `json:"stage,omitempty"`
	// What is happening, or why it failed.
	Message string `json:"message,omitempty"`
	// When the work on this Machine began.
	StartedAt *metav1.Time `json:"startedAt,omitempty"`
	// When it completed or failed.
	CompletedAt *metav1.Time `json:"completedAt,omitempty"`
	// The generation of the Machine that the work is based on.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// The kernel's boot ID ahead of a HostSoftReboot. A different one proves the reboot.
	BootID string `json:"bootID,omitempty"`
	// For a NodeRepave, the configuration version that it moves the host to, if that is not the one that it runs.
	VersionName string `json:"versionName,omitempty"`
	// What was decided at the start, and holds for every retry.
	Input *MachineOperationTargetInput `json:"input,omitempty"`
	// How often the BMC or provider has been told to act. Merely asking for its state does not count.
	Attempts int32 `json:"attempts,omitempty"`
	// When it was last told to.
	LastAttemptAt *metav1.Time `json:"lastAttemptAt,omitempty"`
	// The provider's handle on work that is under way.
	ProviderOperation *ProviderOperationStatus `json:"providerOperation,omitempty"`
	// The virtual media that this operation has to clean up.
	BootMedia *MachineOperationBootMediaStatus `json:"bootMedia,omitempty"`
	// What was learnt about this host. It holds for this operation only.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// MachineOperationTargetConditionRedfishDisableBootOverrideUnsupported is True for a BMC that cannot clear its boot
// override, and is therefore told to keep booting from disk.
const MachineOperationTargetConditionRedfishDisableBootOverrideUnsupported = "RedfishDisableBootOverrideUnsupported"

// CloudInitReported reports whether the new OS has told how its first boot ended. Even a failure shows that it booted.
func (t MachineOperationTargetStatus) CloudInitReported() bool {
	c := meta.FindStatusCondition(t.Conditions, MachineOperationConditionCloudInitDone)
	return c != nil && (c.Status == metav1.ConditionTrue || c.Status == metav1.ConditionFalse && c.Reason == ReasonFailed)
}

// BootMediaBootUnconfirmed reports whether the host got into the media's installer and has not been seen to leave it.
func (t MachineOperationTargetStatus) BootMediaBootUnconfirmed() bool {
	m := t.BootMedia
	return m != nil && !m.Abandoned && (m.ImageWritten || m.LoaderStartedAt != nil) && !t.CloudInitReported()
}

// HasOutstandingBootMedia reports whether a reboot could land in the installer or cut it short, so that nobody else
// may order one.
func (t MachineOperationTargetStatus) HasOutstandingBootMedia() bool {
	m := t.BootMedia
	return m != nil && !m.Abandoned && (!m.Released || t.BootMediaBootUnconfirmed())
}

// OperationStage is a step within an operation's InProgress phase.
type OperationStage string

// The stages of out-of-band operations.
const (
	OperationStagePoweringOff      OperationStage = "PoweringOff"
	OperationStageWaitingOff       OperationStage = "WaitingOff"
	OperationStagePoweringOn       OperationStage = "PoweringOn"
	OperationStageWaitingOn        OperationStage = "WaitingOn"
	OperationStageRepaveRequested  OperationStage = "RepaveRequested"
	OperationStageWaitingRepave    OperationStage = "WaitingRepave"
	OperationStageWaitingCloudInit OperationStage = "WaitingCloudInit"
	OperationStageWaitingNode      OperationStage = "WaitingNode"
	OperationStageWaitingProvider  OperationStage = "WaitingProviderOperation"
)

// MachineOperationTargetInput is frozen before the work begins, so that editing the Machine cannot redirect a retry.
type MachineOperationTargetInput struct {
	// The object behind host.external.machineRef, as it then was.
	ProviderRef *ProviderMachineSnapshot `json:"providerRef,omitempty"`
	// The OS image that HostReplace installs. Empty means the one that the host has.
	HostImage string `json:"hostImage,omitempty"`
	// What that image reads at first boot.
	ProvisioningFormat ProvisioningFormat `json:"provisioningFormat,omitempty"`
}

// ProviderMachineSnapshot names one state of a provider's object.
type ProviderMachineSnapshot struct {
	// The object's API group.
	APIGroup string `json:"apiGroup"`
	// The object's kind.
	Kind string `json:"kind"`
	// The object's name.
	Name string `json:"name"`
	// Tells the object from a later one of the same name.
	UID types.UID `json:"uid"`
	// The generation that was read.
	// +kubebuilder:validation:Minimum=1
	Generation int64 `json:"generation"`
}

// ProviderOperationStatus lets a controller pick up a provider's work after a restart.
type ProviderOperationStatus struct {
	// Who is doing the work.
	Provider string `json:"provider"`
	// What the provider calls it.
	OperationID string `json:"operationID"`
	// Whatever else is needed to ask about it. Every agent can read this, so it must hold no secret.
	ResumeToken string `json:"resumeToken,omitempty"`
}

// MachineOperationBootMediaStatus is saved before a BMC is touched, so that mounted media is never forgotten.
type MachineOperationBootMediaStatus struct {
	// Names the media.
	ID string `json:"id"`
	// The server that holds the ISO.
	SourceServer string `json:"sourceServer,omitempty"`
	// The ISO's name on that server.
	SourceName string `json:"sourceName,omitempty"`
	// The step that the media is at.
	Phase string `json:"phase"`
	// The Machine that it was made for.
	MachineUID types.UID `json:"machineUID"`
	// A copy of that Machine's netboot settings, for cleaning up without it.
	Netboot *PXESpec `json:"netboot"`
	// A copy of the BMC's pinned certificate fingerprint.
	CertFingerprint string `json:"certFingerprint,omitempty"`
	// A copy of the Machine's Site.
	Site string `json:"site,omitempty"`
	// The Node that should appear in the end.
	NodeName string `json:"nodeName,omitempty"`
	// When the current step began; its deadline counts from here.
	PhaseStartedAt *metav1.Time `json:"phaseStartedAt,omitempty"`
	// When the current step began to wait for the host to recover from a loss of power.
	ReadinessStartedAt *metav1.Time `json:"readinessStartedAt,omitempty"`
	// How often the host was powered on to boot the media.
	BootAttempts int32 `json:"bootAttempts,omitempty"`
	// When the media's loader first called in.
	LoaderStartedAt *metav1.Time `json:"loaderStartedAt,omitempty"`
	// The installer has filled the disk.
	ImageWritten bool `json:"imageWritten,omitempty"`
	// When the installer said that it was ready to reboot.
	RebootRequestedAt *metav1.Time `json:"rebootRequestedAt,omitempty"`
	// The media is no longer served.
	Cleaned bool `json:"cleaned,omitempty"`
	// Since when; the installer's time to reboot counts from here.
	CleanedAt *metav1.Time `json:"cleanedAt,omitempty"`
	// The copy that was staged in the rack is gone.
	StagedDeleted bool `json:"stagedDeleted,omitempty"`
	// The controller's own copy is gone.
	Released bool `json:"released,omitempty"`
	// The installer ran out of time, and the operation has let go of the host.
	Abandoned bool `json:"abandoned,omitempty"`
}
