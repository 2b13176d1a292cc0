// Package clusterconfig holds what `kubectl berth install` tells the controller and the agents, and the names under
// which Berth's own objects live in a cluster.
package clusterconfig

import (
	"fmt"
	"maps"

	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/node"
)

// The names of Berth's own objects.
const (
	// Namespace holds the controller's ServiceAccount, its CA, the join tokens and the ConfigMap.
	Namespace = "berth-system"
	// MachineNamespace holds one ServiceAccount for each Machine, under the Machine's name.
	MachineNamespace = "berth-machines"
	// ControllerAccount is the controller's ServiceAccount.
	ControllerAccount = "berth-controller"
	// AgentPolicy names the admission policy that confines agents, and its binding.
	AgentPolicy = "berth-agent"

	// ConfigMap holds a Config under ConfigKey. Agents can read it.
	ConfigMap = "berth-config"
	ConfigKey = "config.yaml"

	// CAName names the Secret with the controller's CA, and the ConfigMap with its certificate alone under CAKey.
	CAName = "berth-ca"
	CAKey  = "ca.crt"

	// TPMRoots names the ConfigMap with the CAs of the trusted makers of TPMs, in any number of entries.
	TPMRoots = "berth-tpm-ca"

	// PodRanges names the ConfigMap with the pod ranges that the controller has just given out.
	PodRanges = "berth-pod-ranges"
)

// Config is the cluster's settings. Old agents read it, so fields are only ever added.
type Config struct {
	// Endpoint is the URL at which hosts reach the controller.
	Endpoint string `json:"endpoint"`
	// EarlierEndpointHosts are names and addresses that hosts may still dial, latest first.
	EarlierEndpointHosts []string `json:"earlierEndpointHosts,omitempty"`
	// APIServer is the URL at which hosts reach the API server.
	APIServer string `json:"apiServer"`
	// APIServerCA is a PEM bundle, needed where the cluster's root CA does not verify that address.
	APIServerCA string `json:"apiServerCA,omitempty"`
	// PullSecret names a Docker config Secret in Namespace, whose logins admitted hosts receive.
	PullSecret string `json:"pullSecret,omitempty"`
	// NoApprovalQueue refuses the hosts that nothing admits, which otherwise wait as JoinRequests.
	NoApprovalQueue bool `json:"noApprovalQueue,omitempty"`

	NodeImage string `json:"nodeImage"`
	// SandboxImage replaces containerd's built-in pause image.
	SandboxImage string `json:"sandboxImage,omitempty"`
	// PlainHTTPRegistries are the registries, by host and optional port, that serve no TLS.
	PlainHTTPRegistries []string        `json:"plainHTTPRegistries,omitempty"`
	RegistryMirrors     []egress.Mirror `json:"registryMirrors,omitempty"`
	// ExtraCA is a PEM bundle that hosts trust for registries and download sites, beside their own CAs.
	ExtraCA             string                    `json:"extraCA,omitempty"`
	CredentialProviders []node.CredentialProvider `json:"credentialProviders,omitempty"`
	// ClusterRanges hold the addresses of pods and Services, which hosts keep away from their proxies.
	ClusterRanges []string `json:"clusterRanges,omitempty"`
	// ClusterDNS holds the addresses of the cluster's DNS Service. It is empty in a cluster that has none.
	ClusterDNS    []string `json:"clusterDNS,omitempty"`
	ClusterDomain string   `json:"clusterDomain"`

	Controller Controller `json:"controller,omitzero"`
	Metal      Metal      `json:"metal,omitzero"`
}

// Files returns the entries of a ConfigMap, text or not.
func Files(data map[string]string, binaryData map[string][]byte) map[string][]byte {
	files := map[string][]byte{}
	maps.Copy(files, binaryData)
	for name, text := range data {
		files[name] = []byte(text)
	}
	return files
}

// Parse reads the data of the ConfigMap, ignoring fields that a later version added.
func Parse(data map[string]string) (Config, error) {
	var c Config
	text, ok := data[ConfigKey]
	if !ok {
		return c, fmt.Errorf("ConfigMap %s/%s has no %s; run `kubectl berth install` again", Namespace, ConfigMap, ConfigKey)
	}
	if err := yaml.Unmarshal([]byte(text), &c); err != nil {
		return c, fmt.Errorf("ConfigMap %s/%s: %w", Namespace, ConfigMap, err)
	}
	return c, nil
}
