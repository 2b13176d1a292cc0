package v1alpha3

// Labels.
const (
	// MachineSiteLabelKey places a Machine, and its Node, in a Site.
	MachineSiteLabelKey = "unbounded-cloud.io/site"
	// LabelSiteComponent, on an object that the controller keeps for a Site, names the Site.
	LabelSiteComponent = "berth.unbounded-cloud.io/for-site"
	// MCVConfigurationLabelKey, on a MachineConfigurationVersion, names the configuration that it came from.
	MCVConfigurationLabelKey = "unbounded-cloud.io/machine-configuration"
	// MCVVersionLabelKey, on a MachineConfigurationVersion, repeats its number for selectors.
	MCVVersionLabelKey = "unbounded-cloud.io/machine-configuration-version"
	// LabelParentUID, on a MachineOperation, holds the UID of the operation with a selector that it was made for.
	LabelParentUID = "berth.unbounded-cloud.io/parent-uid"
	// LabelRepairOf, on a MachineOperation, holds the UID of the Machine that it was made to repair.
	LabelRepairOf = "berth.unbounded-cloud.io/repair-of"
)

// FinalizerBootMedia keeps a HostReplace until its media is ejected and its host boots from disk again, and a
// HostHardReboot until the power is back.
const FinalizerBootMedia = "berth.unbounded-cloud.io/boot-media"

// Annotations.
const (
	// AnnotationKeyHash, on a Node, a ServiceAccount or a Machine, names the key of the host that it was made for.
	AnnotationKeyHash = "berth.unbounded-cloud.io/key-hash"
	// AnnotationCordonedFor, on a Node, holds the UID of the operation for which its agent has cordoned it.
	AnnotationCordonedFor = "berth.unbounded-cloud.io/cordoned-for"
	// AnnotationProvider, on a Machine, names the provider that reboots and reinstalls its host.
	AnnotationProvider = "unbounded-cloud.io/provider"
	// AnnotationConfigurationVersion, on a Node, names the MachineConfigurationVersion that it runs.
	AnnotationConfigurationVersion = "unbounded-cloud.io/machine-configuration-version"
)
