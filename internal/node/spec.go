// Package node describes one Kubernetes node as a plain value, and renders the files that make a machine that node.
// It reads nothing from the host or the cluster.
package node

import (
	"cmp"
	"net/netip"
	"strings"
	"time"

	"github.com/berth-project/berth/internal/egress"
)

// Spec is all that decides what a machine runs. It is stored on the host, so fields are only ever added.
type Spec struct {
	Name  string `json:"name"`
	Image string `json:"image"`
	// ImageDigest is what Image must resolve to. In a committed spec, it is what Image did resolve to.
	ImageDigest string `json:"imageDigest,omitempty"`
	// Bundle is a saved bundle or OCI layout on the host, in which images are looked for before any registry is asked.
	Bundle string `json:"bundle,omitempty"`
	// KubernetesVersion is the version that the kubelet must have. Empty accepts any within the skew policy.
	KubernetesVersion string    `json:"kubernetesVersion,omitempty"`
	Downloads         Downloads `json:"downloads,omitzero"`

	// FrozenVersion stands in for the API server's version where a kubelet must be downloaded and none is named.
	FrozenVersion string `json:"frozenVersion,omitempty"`
	// KubeletDir is a folder in the machine whose kubelet runs in place of the slot's. Only the agent sets it.
	KubeletDir string `json:"kubeletDir,omitempty"`
	// ImageKubelet is the version of the image's own kubelet, or NoKubelet. Only the agent sets it, once it has looked.
	ImageKubelet string `json:"imageKubelet,omitempty"`
	// Reserved is what the host itself needed when the slot was made. Only the agent sets it.
	Reserved Reserved `json:"reserved,omitzero"`
	// Kernel is the one that the host ran when the spec was resolved, if that is known.
	Kernel string `json:"-"`

	Kubelet    KubeletOverlay    `json:"kubelet,omitempty"`
	Containerd ContainerdOverlay `json:"containerd,omitempty"`
	// StaticPods holds each manifest as JSON, by the name of its file.
	StaticPods map[string]string `json:"staticPods,omitempty"`
	// Files and HostMounts are in the order of their paths in the machine.
	Files      []ExtraFile `json:"files,omitempty"`
	HostMounts []HostMount `json:"hostMounts,omitempty"`

	KernelModules []KernelModule `json:"kernelModules,omitempty"`
	MinGPUs       int            `json:"minGPUs,omitempty"`

	ClusterDNS          []netip.Addr         `json:"clusterDNS,omitempty"`
	ClusterDomain       string               `json:"clusterDomain"`
	LocalDNS            *LocalDNS            `json:"localDNS,omitempty"`
	SandboxImage        string               `json:"sandboxImage,omitempty"`
	CredentialProviders []CredentialProvider `json:"credentialProviders,omitempty"`

	Live         Live         `json:"live"`
	Outside      Outside      `json:"outside,omitzero"`
	Registration Registration `json:"registration"`
}

// NoKubelet is the ImageKubelet of an image that leaves its kubelet to a download.
const NoKubelet = "none"

// PullRef is the reference by which to pull the image.
func (s Spec) PullRef() string {
	if s.ImageDigest == "" || strings.Contains(s.Image, "@") {
		return s.Image
	}
	return s.Image + "@" + s.ImageDigest
}

// DefaultSandboxImage is used where none is set, because containerd's own default changes with its version. It is frozen
// into a slot but is no part of a spec, so that an agent with another default asks for no repave.
const DefaultSandboxImage = "registry.k8s.io/pause:3.10"

// Sandbox is the pause image that a new slot gets.
func (s Spec) Sandbox() string { return cmp.Or(s.SandboxImage, DefaultSandboxImage) }

// Registration is what the kubelet makes its Node with. It changes under a running machine and restarts nothing: it
// matters again only if the Node is deleted.
type Registration struct {
	Labels map[string]string `json:"labels,omitempty"`
	Taints []Taint           `json:"taints,omitempty"`
}

// Live holds what the controller and the host alone decide. It changes under a running machine, at the cost of
// restarting containerd or the kubelet, which pods outlive.
type Live struct {
	APIServer   string       `json:"apiServer"`
	APIServerCA string       `json:"apiServerCA"`
	ClientCA    string       `json:"clientCA"`
	Logins      []Login      `json:"logins,omitempty"`
	Proxy       egress.Proxy `json:"proxy,omitzero"`
	// NodeIP and Resolvers replace what is found on the host.
	NodeIP    netip.Addr   `json:"nodeIP,omitzero"`
	Resolvers []netip.Addr `json:"resolvers,omitempty"`
	// ShutdownGraceSeconds is zero for the default.
	ShutdownGraceSeconds int `json:"shutdownGraceSeconds,omitempty"`
}

// The default and the largest cap on the pods' grace periods when the machine stops.
const (
	DefaultShutdownGrace = 2 * time.Minute
	MaxShutdownGrace     = 10 * time.Minute
)

// ShutdownGrace is the cap on the pods' grace periods when the machine stops.
func (l Live) ShutdownGrace() time.Duration {
	if l.ShutdownGraceSeconds <= 0 {
		return DefaultShutdownGrace
	}
	return min(time.Duration(l.ShutdownGraceSeconds)*time.Second, MaxShutdownGrace)
}
