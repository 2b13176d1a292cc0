package v1alpha3

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Site is one place with Machines in it, such as a rack or a shop, and that place's network.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=st
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Nodes,type=integer,JSONPath=`.status.nodeCount`
// +kubebuilder:printcolumn:name=Network,type=string,JSONPath=`.status.conditions[?(@.type=="NetReady")].reason`
// +kubebuilder:printcolumn:name="Node CIDRs",type=string,JSONPath=`.spec.nodeCidrs`
// +kubebuilder:printcolumn:name="Pod CIDRs",type=string,JSONPath=`.spec.podCidrAssignments[0].cidrBlocks`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Tunnel,type=string,priority=1,JSONPath=`.spec.tunnelProtocol`
// +kubebuilder:printcolumn:name=MTU,type=integer,priority=1,JSONPath=`.spec.tunnelMTU`
type Site struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The place's addresses, tunnels and services.
	Spec SiteSpec `json:"spec,omitempty"`
	// Its size and the state of its services.
	Status SiteStatus `json:"status,omitempty,omitzero"`
}

// SiteList is a page of Sites.
//
// +kubebuilder:object:root=true
type SiteList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Site `json:"items"`
}

// SiteSpec describes a place's network.
type SiteSpec struct {
	// The ranges in which the Site's nodes have their addresses.
	// +kubebuilder:validation:MinItems=1
	NodeCidrs []string `json:"nodeCidrs"`
	// The pools for the Site's pods. Routing between Sites needs them even where something else hands them out.
	// +kubebuilder:validation:MinItems=1
	PodCidrAssignments []PodCidrAssignment `json:"podCidrAssignments"`
	// Set it to false where another CNI connects the pods within the Site. Unset means true.
	ManageCniPlugin *bool `json:"manageCniPlugin,omitempty"`
	// Destinations that see a pod's own address instead of its node's.
	NonMasqueradeCIDRs []string `json:"nonMasqueradeCIDRs,omitempty"`
	// Destinations within the place itself. A node of another Site whose address or pods lie in them gets no path.
	LocalCIDRs []string `json:"localCidrs,omitempty"`
	// How nodes notice that the far end of a tunnel is gone.
	HealthCheckSettings *HealthCheckSettings `json:"healthCheckSettings,omitempty"`
	// What carries pod traffic between nodes. Unset means Auto.
	TunnelProtocol *TunnelProtocol `json:"tunnelProtocol,omitempty"`
	// The largest packet to send into a tunnel, in bytes.
	// +kubebuilder:validation:Minimum=576
	// +kubebuilder:validation:Maximum=9000
	TunnelMTU *int32 `json:"tunnelMTU,omitempty"`
	// The services to run for this Site.
	Components SiteComponents `json:"components,omitempty,omitzero"`
}

// PodCIDRAssignmentEnabled reports whether nodes get ranges from a pool. One that does not say follows ManageCniPlugin.
func (s SiteSpec) PodCIDRAssignmentEnabled(assignment PodCidrAssignment) bool {
	if assignment.AssignmentEnabled != nil {
		return *assignment.AssignmentEnabled
	}
	return s.ManageCniPlugin == nil || *s.ManageCniPlugin
}

// PodCidrAssignment is a pool of pod addresses.
type PodCidrAssignment struct {
	// Whether nodes get ranges from this pool. Unset follows manageCniPlugin.
	AssignmentEnabled *bool `json:"assignmentEnabled,omitempty"`
	// The pool's ranges.
	// +kubebuilder:validation:MinItems=1
	CidrBlocks []string `json:"cidrBlocks"`
	// How much of the pool each node gets.
	NodeBlockSizes *NodeBlockSizes `json:"nodeBlockSizes,omitempty"`
	// Keeps the pool for nodes whose name matches one of these expressions.
	NodeRegex []string `json:"nodeRegex,omitempty"`
	// Settles which of several pools serves a node: the lowest wins.
	// +kubebuilder:default=100
	Priority *int32 `json:"priority,omitempty"`
}

// NodeBlockSizes holds prefix lengths.
type NodeBlockSizes struct {
	// The prefix length of a node's IPv4 range.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=32
	// +kubebuilder:default=24
	IPv4 int32 `json:"ipv4,omitempty"`
	// The prefix length of a node's IPv6 range. Unset means 16 bits longer than the pool's.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=128
	IPv6 int32 `json:"ipv6,omitempty"`
}

// HealthCheckSettings paces the probes between the ends of a tunnel.
type HealthCheckSettings struct {
	// Whether to probe at all.
	// +kubebuilder:default=true
	Enabled *bool `json:"enabled,omitempty"`
	// How many probes in a row may go missing before the peer counts as down.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=255
	// +kubebuilder:default=3
	DetectMultiplier *int32 `json:"detectMultiplier,omitempty"`
	// How often to expect a probe: a duration such as "300ms", or milliseconds as a number.
	ReceiveInterval *intstr.IntOrString `json:"receiveInterval,omitempty"`
	// How often to send one, in the same form. The longer of the two counts; unset means ten seconds.
	TransmitInterval *intstr.IntOrString `json:"transmitInterval,omitempty"`
}

// TunnelProtocol is a way to carry pod traffic between nodes.
//
// +kubebuilder:validation:Enum=WireGuard;IPIP;GENEVE;VXLAN;None;Auto
type TunnelProtocol string

// The tunnel protocols.
const (
	TunnelProtocolWireGuard TunnelProtocol = "WireGuard"
	TunnelProtocolIPIP      TunnelProtocol = "IPIP"
	TunnelProtocolGENEVE    TunnelProtocol = "GENEVE"
	TunnelProtocolVXLAN     TunnelProtocol = "VXLAN"
	TunnelProtocolNone      TunnelProtocol = "None"
	TunnelProtocolAuto      TunnelProtocol = "Auto"
)

// SiteStatus is written by the controller.
type SiteStatus struct {
	// How many of Berth's Nodes belong to the Site.
	// +optional
	NodeCount int `json:"nodeCount"`
	// How many SiteNodeSlices list those Nodes.
	// +optional
	SliceCount int `json:"sliceCount"`
	// The readiness of each component.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// How the user's changes to the components' workloads fared, if there are any.
	Overrides *OverrideStatus `json:"overrides,omitempty"`
}
