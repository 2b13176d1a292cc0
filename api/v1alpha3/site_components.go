package v1alpha3

// SiteComponents switches a Site's services on and off.
type SiteComponents struct {
	// The controller of Machines.
	Machina *MachinaComponentSpec `json:"machina,omitempty"`
	// The netboot and Redfish server.
	Metalman *MetalmanComponentSpec `json:"metalman,omitempty"`
	// The sharing of images between nodes.
	// +kubebuilder:default={enabled: true}
	Gantry *GantryComponentSpec `json:"gantry,omitempty"`
	// The upkeep of a valid join token for the Site, in the Secret berth-system/berth-site-NAME. Unset means on.
	// +kubebuilder:default={enabled: true}
	TokenRefresher *TokenRefresherComponentSpec `json:"tokenRefresher,omitempty"`
}

// SiteComponentSpec is what all components have in common.
type SiteComponentSpec struct {
	// Whether to run the component.
	Enabled *bool `json:"enabled,omitempty"`
}

// ComponentEnabled reports whether a component is switched on in so many words. It may be nil.
func ComponentEnabled(component *SiteComponentSpec) bool {
	return component != nil && component.Enabled != nil && *component.Enabled
}

// MachinaComponentSpec is the switch for the controller of Machines.
type MachinaComponentSpec struct {
	SiteComponentSpec `json:",inline"`
}

// MetalmanComponentSpec sets up a Site's netboot and Redfish server.
type MetalmanComponentSpec struct {
	SiteComponentSpec `json:",inline"`

	// Leaves it to the server to find the network card for DHCP.
	DHCPAutoInterface *bool `json:"dhcpAutoInterface,omitempty"`
	// How many servers to run. Unset means one.
	// +kubebuilder:validation:Minimum=0
	Replicas *int32 `json:"replicas,omitempty"`
}

// GantryComponentSpec is the switch for sharing images between nodes.
type GantryComponentSpec struct {
	SiteComponentSpec `json:",inline"`
}

// TokenRefresherComponentSpec is the switch for the upkeep of a Site's join token.
type TokenRefresherComponentSpec struct {
	SiteComponentSpec `json:",inline"`
}

// The values of OverrideStatus.Phase. The schema leaves them open, so that a newer writer cannot be refused.
const (
	OverridePhaseNone     = "None"
	OverridePhaseApplied  = "Applied"
	OverridePhaseDegraded = "Degraded"
)

// The values of OverriddenWorkload.State, left open likewise.
const (
	OverrideStateApplied  = "Applied"
	OverrideStatePending  = "Pending"
	OverrideStateWithheld = "Withheld"
	OverrideStateFailed   = "Failed"
)

// OverrideStatus sums up the user's changes to a Site's workloads.
type OverrideStatus struct {
	// None, Applied or Degraded. Applied says that the changes were written, and nothing about the pods.
	Phase string `json:"phase"`
	// The version of the ConfigMap that the changes were read from.
	ObservedResourceVersion string `json:"observedResourceVersion,omitempty"`
	// The outcome for each workload.
	// +listType=map
	// +listMapKey=kind
	// +listMapKey=name
	Workloads []OverriddenWorkload `json:"workloads,omitempty"`
	// Which entry is to blame for Degraded.
	Message string `json:"message,omitempty"`
}

// OverriddenWorkload is the outcome of the user's changes to one workload.
type OverriddenWorkload struct {
	// The workload's kind.
	Kind string `json:"kind"`
	// The workload's name.
	Name string `json:"name"`
	// A hash of the changes that were asked for.
	DesiredHash string `json:"desiredHash,omitempty"`
	// A hash of the changes that the workload has.
	AppliedHash string `json:"appliedHash,omitempty"`
	// CONTAINER=IMAGE, where a change holds an image back from upgrades.
	VersionDrift string `json:"versionDrift,omitempty"`
	// Applied, Pending (to be written shortly), Withheld (left alone because of a bad entry) or Failed.
	State string `json:"state,omitempty"`
}
