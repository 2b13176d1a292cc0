package v1alpha3

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SiteNodeSlice lists some of the nodes in a Site's pod network. The controller writes it, with only what it has
// checked, and agents build their paths to other nodes from it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:selectablefield:JSONPath=`.spec.site`
// +kubebuilder:selectablefield:JSONPath=`.spec.routable`
// +kubebuilder:printcolumn:name=Site,type=string,JSONPath=`.spec.site`
// +kubebuilder:printcolumn:name=Routable,type=boolean,JSONPath=`.spec.routable`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type SiteNodeSlice struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The nodes, and their Site's settings.
	Spec SiteNodeSliceSpec `json:"spec"`
}

// SiteNodeSliceList is a page of SiteNodeSlices.
//
// +kubebuilder:object:root=true
type SiteNodeSliceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []SiteNodeSlice `json:"items"`
}

// SiteNodeSliceSpec is all that an agent needs to reach some nodes.
type SiteNodeSliceSpec struct {
	// The Site's name.
	Site string `json:"site"`
	// Whether these nodes' addresses mean the same in other Sites. Only such nodes are joined across Sites.
	Routable bool `json:"routable"`
	// The Site's settings, as they last were valid.
	Network SiteNetwork `json:"network"`
	// The nodes, by name.
	// +listType=atomic
	Nodes []SiteNode `json:"nodes"`
}

// SiteNetwork is the part of a Site's spec that hosts act on, with the defaults filled in.
type SiteNetwork struct {
	// What carries pod traffic between nodes.
	TunnelProtocol TunnelProtocol `json:"tunnelProtocol"`
	// The largest packet to send into a tunnel, if the Site limits that.
	TunnelMTU int32 `json:"tunnelMTU,omitempty"`
	// The ranges of all its pools.
	// +listType=atomic
	PodCIDRs []string `json:"podCidrs,omitempty"`
	// Destinations that see a pod's own address.
	// +listType=atomic
	NonMasqueradeCIDRs []string `json:"nonMasqueradeCIDRs,omitempty"`
	// Destinations that are never sought in another Site.
	// +listType=atomic
	LocalCIDRs []string `json:"localCidrs,omitempty"`
	// The time between two probes of a peer. Unset means no probes.
	ProbeMilliseconds int32 `json:"probeMilliseconds,omitempty"`
	// How many probes in a row may go missing.
	DetectMultiplier int32 `json:"detectMultiplier,omitempty"`
}

// SiteNode is one node of a pod network.
type SiteNode struct {
	// The Node's name.
	Name string `json:"name"`
	// The ranges of its pods.
	// +listType=atomic
	PodCIDRs []string `json:"podCidrs"`

	NodeNetwork `json:",inline"`
}

// NodeNetwork is how other nodes reach one.
type NodeNetwork struct {
	// The node's address, with the prefix length of its link, such as 192.0.2.7/24.
	// +kubebuilder:validation:MaxLength=49
	Address string `json:"address,omitempty"`
	// Its IPv6 link-local address on that link.
	// +kubebuilder:validation:MaxLength=45
	LinkLocal string `json:"linkLocal,omitempty"`
	// That link's MTU.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=65536
	MTU int32 `json:"mtu,omitempty"`
	// Its public key for WireGuard, in base64.
	// +kubebuilder:validation:MaxLength=44
	WireGuardKey string `json:"wireGuardKey,omitempty"`
}

// SiteMembership is a Machine's place in a Site.
type SiteMembership struct {
	// The Site's name.
	Name string `json:"name"`
	// Whether Berth is to be the node's CNI.
	PodNetwork bool `json:"podNetwork,omitempty"`
	// Whether the node is joined to those of other Sites.
	Routable bool `json:"routable,omitempty"`
	// The ranges of its pods. If its Node is deleted and registers again, it gets them back unless another needed them.
	// +listType=atomic
	PodCIDRs []string `json:"podCidrs,omitempty"`
}

// The conditions of a Machine that concern its Site. None bears on Ready by itself.
const (
	// MachineConditionSiteJoined is False, with the cause, while the controller cannot give the node its place in a Site.
	MachineConditionSiteJoined = "SiteJoined"
	// MachineConditionPodNetworkReady is the agent's, and tells whether the host has set up its Site's pod network.
	MachineConditionPodNetworkReady = "PodNetworkReady"
	// MachineConditionPeersReachable is the agent's, and names the nodes that do not answer through that network.
	MachineConditionPeersReachable = "PeersReachable"
)

// ReasonOtherCNI is no fault of PodNetworkReady: the node has a pod network, only not Berth's.
const ReasonOtherCNI = "OtherCNI"

// The conditions of a Site.
const (
	SiteConditionNetReady            = "NetReady"
	SiteConditionMachinaReady        = "MachinaReady"
	SiteConditionMetalmanReady       = "MetalmanReady"
	SiteConditionTokenRefresherReady = "TokenRefresherReady"
	SiteConditionUnsupported         = "Unsupported"
)
