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
	// When the stage began, where its deadline counts from there.
	StageStartedAt *metav1.Time `json:"stageStartedAt,omitempty"`
	// The path of the login that is open on the BMC, so that a successor can close it. It is no credential.
	BMCSession string `json:"bmcSession,omitempty"`
	// What was decided at the start, and holds for every retry.
	Input *MachineOperationTargetInput `json:"input,omitempty"`
	// How often the BMC or provider has been told to act. Merely asking for its state does not count.
	Attempts int32 `json:"attempts,omitempty"`
	// When it was last told to.
	LastAttemptAt *metav1.Time `json:"lastAttemptAt,omitempty"`
	// The order to the power that has yet to show its effect: GracefulShutdown, ForceOff or On.
	PowerOrder string `json:"powerOrder,omitempty"`
	// The provider's handle on work that is under way.
	ProviderOperation *ProviderOperationStatus `json:"providerOperation,omitempty"`
	// For a HostReplace by any boot protocol: what it has to clean up, and how far the installer has come.
	BootMedia *MachineOperationBootMediaStatus `json:"bootMedia,omitempty"`
	// What was learnt about this host. It holds for this operation only.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// MachineOperationTargetConditionRedfishDisableBootOverrideUnsupported is True for a BMC that cannot clear its boot
// override, and is therefore told to keep booting from disk.
const MachineOperationTargetConditionRedfishDisableBootOverrideUnsupported = "RedfishDisableBootOverrideUnsupported"

// The conditions of a target that Berth adds.
const (
	// MachineOperationTargetConditionBMCAvailable is False, with the cause, while the BMC is busy or out of reach.
	MachineOperationTargetConditionBMCAvailable = "BMCAvailable"
	// MachineOperationTargetConditionAborted is True, with the cause, once a HostReplace has failed or was cancelled.
	// The operation ends when the BMC has been put in order.
	MachineOperationTargetConditionAborted = "Aborted"
	// MachineOperationTargetConditionCleanedUp tells whether a HostReplace could put the BMC in order. If it is False,
	// it says what is left to do by hand.
	MachineOperationTargetConditionCleanedUp = "CleanedUp"
)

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
	OperationStageRestoringBoot    OperationStage = "RestoringBoot"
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
	// The host's BMC, with its certificate's fingerprint once that is known.
	Redfish *RedfishSpec `json:"redfish,omitempty"`
	// The Machine's Site, whose metal controller sees the operation through.
	Site string `json:"site,omitempty"`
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

// The values of MachineOperationBootMediaStatus.Phase, in order. A boot that is tried again goes back to Attaching.
const (
	// BootMediaPreparing fetches and checks the images. The host is untouched.
	BootMediaPreparing = "Preparing"
	// BootMediaAttaching powers the host off and points its next boot at the installer.
	BootMediaAttaching = "Attaching"
	// BootMediaBooting powers it on, and waits for the installer to claim a disk.
	BootMediaBooting = "Booting"
	// BootMediaInstalling waits for the installer to fill that disk.
	BootMediaInstalling = "Installing"
	// BootMediaDetaching ejects the media and restores the boot from disk.
	BootMediaDetaching = "Detaching"
	// BootMediaReleased leaves nothing to clean up.
	BootMediaReleased = "Released"
)

// MachineOperationBootMediaStatus is saved before a BMC is touched, so that mounted media is never forgotten.
type MachineOperationBootMediaStatus struct {
	// Names the media. Each boot attempt has another.
	ID string `json:"id"`
	// The server that the host was told to boot from.
	SourceServer string `json:"sourceServer,omitempty"`
	// The ISO's name on that server. Berth leaves it empty, since the name is a secret.
	SourceName string `json:"sourceName,omitempty"`
	// The step that the media is at: Preparing, Attaching, Booting, Installing, Detaching or Released.
	Phase string `json:"phase"`
	// The Machine that it was made for.
	MachineUID types.UID `json:"machineUID"`
	// A copy of that Machine's netboot settings, with both images by digest once they are fetched.
	Netboot *PXESpec `json:"netboot"`
	// A copy of the BMC's pinned certificate fingerprint.
	CertFingerprint string `json:"certFingerprint,omitempty"`
	// A copy of the Machine's Site.
	Site string `json:"site,omitempty"`
	// The Node that should appear in the end.
	NodeName string `json:"nodeName,omitempty"`
	// When the current step began; its deadline counts from here.
	PhaseStartedAt *metav1.Time `json:"phaseStartedAt,omitempty"`
	// When the current step first found the BMC out of reach or busy, as after a loss of power.
	ReadinessStartedAt *metav1.Time `json:"readinessStartedAt,omitempty"`
	// How often the host was powered on to boot the media.
	BootAttempts int32 `json:"bootAttempts,omitempty"`
	// The host's power was on when the operation began. If it fails with the disk untouched, the host is started again.
	WasOn bool `json:"wasOn,omitempty"`
	// When the installer first called in.
	LoaderStartedAt *metav1.Time `json:"loaderStartedAt,omitempty"`
	// The installer found no TPM, so the new OS joins with a key file.
	WithoutTPM bool `json:"withoutTPM,omitempty"`
	// The disk that the installer may overwrite. Until this is set, no disk has been touched.
	Claim *DiskClaim `json:"claim,omitempty"`
	// The installer has filled the disk.
	ImageWritten bool `json:"imageWritten,omitempty"`
	// When the installer was told to reboot.
	RebootRequestedAt *metav1.Time `json:"rebootRequestedAt,omitempty"`
	// The media is no longer served.
	Cleaned bool `json:"cleaned,omitempty"`
	// Since when; the installer's time to reboot counts from here.
	CleanedAt *metav1.Time `json:"cleanedAt,omitempty"`
	// The copy that was staged in the rack is gone. Berth stages none.
	StagedDeleted bool `json:"stagedDeleted,omitempty"`
	// The media is ejected and the boot from disk restored, or the BMC was given up on.
	Released bool `json:"released,omitempty"`
	// The operation has failed, and has let go of the host.
	Abandoned bool `json:"abandoned,omitempty"`
}

// DiskClaim is an installer's leave to overwrite one disk.
type DiskClaim struct {
	// The disk, by its most lasting path.
	Disk string `json:"disk"`
	// The boot ID of the installer's kernel. No other boot may write under this claim.
	InstallerBootID string `json:"installerBootID"`
	// How many bytes of the image that installer has written.
	Written int64 `json:"written,omitempty"`
	// When that last grew.
	HeardAt metav1.Time `json:"heardAt"`
	// The Machine's status.bootstrap.credentialID at the time. The new OS enrols for another.
	FormerCredentialID string `json:"formerCredentialID,omitempty"`
	// The boot ID in the Node's status at the time. The new kubelet reports another.
	FormerNodeBootID string `json:"formerNodeBootID,omitempty"`
}
