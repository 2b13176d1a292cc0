package v1alpha3

// AgentSpec chooses the software on a host.
type AgentSpec struct {
	// The node image, as an OCI reference. The default is the one given to `kubectl berth install`.
	Image string `json:"image,omitempty"`
	// The release of the agent that an installer fetches. The default is the controller's build, or a mirror's latest.
	Version string `json:"version,omitempty"`
	// A mirror of the agent's releases, with archives under download/VERSION/ and latest/download/.
	BaseURL string `json:"baseURL,omitempty"`
	// The exact address of the agent's archive. It wins over version and baseURL.
	URL string `json:"url,omitempty"`
	// Where to get the programs that the node image lacks, or holds at another version.
	Downloads *AgentDownloadsSpec `json:"downloads,omitempty"`
	// A DNS cache on the host, for the node and its pods.
	LocalDNS *LocalDNSSpec `json:"localDNS,omitempty"`
}

// AgentDownloadsSpec redirects downloads. A program that it leaves out comes from its own project's releases.
type AgentDownloadsSpec struct {
	// The source of the kubelet. A url takes version, architecture and program name.
	Kubernetes *DownloadSource `json:"kubernetes,omitempty"`
	// The source of containerd. A url takes the version twice, then the architecture.
	Containerd *DownloadSource `json:"containerd,omitempty"`
	// The source of runc. A url takes version and architecture.
	Runc *DownloadSource `json:"runc,omitempty"`
	// The source of the CNI plugins. A url takes version, architecture and the version again.
	CNI *DownloadSource `json:"cni,omitempty"`
	// The source of crictl. A url takes the version twice, then OS and architecture.
	Crictl *DownloadSource `json:"crictl,omitempty"`
	// The source of CoreDNS. A url takes version and architecture.
	CoreDNS *DownloadSource `json:"coreDNS,omitempty"`
}

// DownloadSource tells where one program comes from.
type DownloadSource struct {
	// A mirror that keeps the paths of the program's own releases.
	BaseURL string `json:"baseURL,omitempty"`
	// A whole address, whose %s marks are filled in order. It wins over baseURL.
	URL string `json:"url,omitempty"`
	// The version to fetch, in place of the one that the agent would choose.
	Version string `json:"version,omitempty"`
	// The checksums of the file at that version. Without them, the one published beside the file is used, over HTTPS only.
	SHA256 *Checksums `json:"sha256,omitempty"`
}

// Checksums pins a download's SHA-256 sum, in hex, for each architecture in the fleet.
type Checksums struct {
	// The sum of the file for x86-64 hosts.
	AMD64 string `json:"amd64,omitempty"`
	// The sum of the file for 64-bit Arm hosts.
	ARM64 string `json:"arm64,omitempty"`
}

// LocalDNSSpec sets up CoreDNS beside the kubelet.
type LocalDNSSpec struct {
	// Turns the cache on.
	Enabled bool `json:"enabled,omitempty"`
	// The address that answers the node's own queries. The default is 169.254.10.10.
	NodeListenerIP string `json:"nodeListenerIP,omitempty"`
	// The address that answers pods. The default is 169.254.10.11.
	ClusterListenerIP string `json:"clusterListenerIP,omitempty"`
	// The address and port for Prometheus. The default is port 9253 of the node's address.
	MetricsAddress string `json:"metricsAddress,omitempty"`
	// The most CPU that CoreDNS may use. The default is 2000.
	CPULimitInMilliCores *int32 `json:"cpuLimitInMilliCores,omitempty"`
	// The most memory that CoreDNS may use. The default is 128.
	MemoryLimitInMB *int32 `json:"memoryLimitInMB,omitempty"`
	// Plugins that the CoreDNS binary must have been built with.
	RequiredPlugins []string `json:"requiredPlugins,omitempty"`
	// A Go template to use as the Corefile. Its values are ClusterDNSServiceIP, ClusterListenerIP, MetricsAddress,
	// NodeListenerIP, NodeUpstreamIPs and NodeUpstreamIPsJoined.
	CorefileTemplate string `json:"corefileTemplate,omitempty"`
}
