package v1alpha3

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// MachineConfigurationTemplate is the content of one version. Every agent can read it, so it holds no secrets.
type MachineConfigurationTemplate struct {
	// The host's own OS.
	Host *MachineConfigurationHostSpec `json:"host,omitempty"`
	// The Node's version, labels and taints, and what its kubelet reads.
	Kubernetes *MachineConfigurationKubernetes `json:"kubernetes,omitempty"`
	// The node image, and what the agent adds to it.
	Agent *MachineConfigurationAgent `json:"agent,omitempty"`
}

// MachineConfigurationHostSpec is the part of a HostSpec that many hosts can share.
type MachineConfigurationHostSpec struct {
	// The OS image for HostReplace, in the terms of each host's owner.
	Image string `json:"image,omitempty"`
	// What that image reads at first boot.
	ProvisioningFormat ProvisioningFormat `json:"provisioningFormat,omitempty"`
}

// MachineConfigurationKubernetes is the part of a KubernetesSpec that many Nodes can share.
type MachineConfigurationKubernetes struct {
	// The kubelet's version, such as v1.34.0. Without it, the image's own kubelet runs.
	Version string `json:"version,omitempty"`
	// Labels for each Node.
	NodeLabels map[string]string `json:"nodeLabels,omitempty"`
	// Taints that each Node starts with.
	RegisterWithTaints []corev1.Taint `json:"registerWithTaints,omitempty"`
	// Fields of a KubeletConfiguration (v1beta1), laid over Berth's. Those that Berth depends on are refused.
	// +kubebuilder:pruning:PreserveUnknownFields
	Kubelet *runtime.RawExtension `json:"kubelet,omitempty"`
	// Pods that each kubelet runs by itself, with or without the API server.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=16
	StaticPods []StaticPod `json:"staticPods,omitempty"`
}

// StaticPod is one file in the kubelet's folder of manifests.
type StaticPod struct {
	// Names the file.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`
	// A Pod, as YAML or JSON.
	// +kubebuilder:validation:MaxLength=65536
	Manifest string `json:"manifest"`
}

// MachineConfigurationAgent is the part of an AgentSpec that is versioned, and the rest of what makes a machine.
type MachineConfigurationAgent struct {
	// The node image, as an OCI reference. Each version pins it to a digest.
	Image string `json:"image"`
	// A DNS cache on each host, for the node and its pods.
	LocalDNS *LocalDNSSpec `json:"localDNS,omitempty"`
	// Where to get the programs that the image lacks, or holds at another version.
	Downloads *AgentDownloadsSpec `json:"downloads,omitempty"`
	// How to reach registries. It adds to the cluster's defaults.
	Registries *RegistriesSpec `json:"registries,omitempty"`
	// The way out to registries and download sites, for hosts that have no proxy of their own.
	Proxy *ProxySpec `json:"proxy,omitempty"`
	// Settings of the container runtime.
	Containerd *ContainerdSpec `json:"containerd,omitempty"`
	// Folders and files of the host to show in the machine.
	// +kubebuilder:validation:MaxItems=32
	HostMounts []HostMount `json:"hostMounts,omitempty"`
	// Files to lay over the image, below /etc or /usr.
	// +listType=map
	// +listMapKey=path
	// +kubebuilder:validation:MaxItems=64
	Files []File `json:"files,omitempty"`
	// Modules to load from OCI images, in this order, before the kubelet starts.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=16
	KernelModules []KernelModule `json:"kernelModules,omitempty"`
	// How many NVIDIA or AMD GPUs with a working driver a host needs in order to count as healthy.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=32
	MinGPUs int32 `json:"minGPUs,omitempty"`
}

// RegistriesSpec tells the agent and containerd how to pull.
type RegistriesSpec struct {
	// Servers to ask, in order, before a registry itself.
	// +kubebuilder:validation:MaxItems=64
	Mirrors []RegistryMirror `json:"mirrors,omitempty"`
	// The registries, as HOST or HOST:PORT, that serve no TLS.
	// +kubebuilder:validation:MaxItems=64
	PlainHTTP []string `json:"plainHTTP,omitempty"`
	// Certificates, in PEM, to trust for registries and download sites.
	// +kubebuilder:validation:MaxLength=65536
	ExtraCA string `json:"extraCA,omitempty"`
}

// RegistryMirror is a server that holds another registry's images.
type RegistryMirror struct {
	// The registry that it stands in for, or * for all.
	Registry string `json:"registry"`
	// Its address, with an optional path that goes before each repository.
	URL string `json:"url"`
}

// ProxySpec names HTTP proxies. One that needs a password belongs in each host's own configuration.
type ProxySpec struct {
	// The proxy for http:// addresses.
	HTTP string `json:"http,omitempty"`
	// The proxy for https:// addresses.
	HTTPS string `json:"https,omitempty"`
	// Names, domains and ranges to reach directly. The cluster's own are always among them.
	// +kubebuilder:validation:MaxItems=256
	NoProxy []string `json:"noProxy,omitempty"`
}

// ContainerdSpec adds to Berth's configuration of containerd.
type ContainerdSpec struct {
	// Merged over Berth's file key by key, in this order. Keys that Berth depends on are refused.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=16
	DropIns []ContainerdDropIn `json:"dropIns,omitempty"`
}

// ContainerdDropIn is a part of containerd's config.toml, in its version 2.
type ContainerdDropIn struct {
	// Tells it from the others.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name"`
	// The TOML.
	// +kubebuilder:validation:MaxLength=65536
	Content string `json:"content"`
}

// HostMount shows a part of the host in the machine, where hostPath volumes find it.
type HostMount struct {
	// The folder or file on the host. It must exist.
	HostPath string `json:"hostPath"`
	// Where the machine has it. The default is hostPath.
	Path string `json:"path,omitempty"`
	// Keeps the machine from changing it.
	ReadOnly bool `json:"readOnly,omitempty"`
	// Keeps the machine from starting until a file system is mounted at hostPath. It always waits for one that the
	// host's fstab puts there, above or below.
	RequireMount bool `json:"requireMount,omitempty"`
}

// File is a text file in the machine, owned by root.
type File struct {
	// An absolute path.
	// +kubebuilder:validation:MaxLength=1024
	Path string `json:"path"`
	// What it holds.
	// +kubebuilder:validation:MaxLength=131072
	Content string `json:"content,omitempty"`
	// Its permissions in octal, such as "0755". The default is "0644".
	// +kubebuilder:validation:Pattern=`^0?[0-7]{3}$`
	Mode string `json:"mode,omitempty"`
}
