package clusterconfig

import (
	"net/url"
	"strconv"
)

// NodeLabel is on each of Berth's Nodes from the moment that it registers.
const NodeLabel = "berth.unbounded-cloud.io/node"

// Exposure is how hosts reach the controller's pods.
type Exposure string

// The exposures.
const (
	NodePort     Exposure = "node-port"
	LoadBalancer Exposure = "load-balancer"
	HostNetwork  Exposure = "host-network"
)

// Controller says how the controller runs.
type Controller struct {
	// TLSSecret names a kubernetes.io/tls Secret in Namespace, with the user's own certificate for the endpoint.
	TLSSecret    string       `json:"tlsSecret,omitempty"`
	SSHInstaller SSHInstaller `json:"sshInstaller,omitzero"`

	// Image is that of the controller's Deployment. Without one, the controller runs beside the cluster, and the
	// fields below have no effect.
	Image string `json:"image,omitempty"`
	// PullSecret pulls Image, where the hosts' pull secret does not.
	PullSecret string   `json:"pullSecret,omitempty"`
	Expose     Exposure `json:"expose,omitempty"`
	// Port is the one to expose, where that is not the endpoint's.
	Port               uint16            `json:"port,omitempty"`
	ServiceAnnotations map[string]string `json:"serviceAnnotations,omitempty"`
	NodeSelector       map[string]string `json:"nodeSelector,omitempty"`
	OnBerthNodes       bool              `json:"onBerthNodes,omitempty"`
	// MetricsPort is where the pods serve /metrics. Without one, that is 8080, and on the host's network nowhere.
	MetricsPort uint16 `json:"metricsPort,omitempty"`
	// OTLPEndpoint is the collector of the pods' traces.
	OTLPEndpoint string `json:"otlpEndpoint,omitempty"`
}

// SSHInstaller says whether, and how, `ssh-install --watch` runs in the cluster.
type SSHInstaller struct {
	Enabled bool `json:"enabled,omitempty"`
	// KeyNamespaces are those whose Secrets it may read.
	KeyNamespaces []string `json:"keyNamespaces,omitempty"`
	Args          []string `json:"args,omitempty"`
}

// ExposedPort is the port on which the cluster takes connections for the controller.
func (c Config) ExposedPort() uint16 {
	if c.Controller.Port != 0 {
		return c.Controller.Port
	}
	if u, err := url.Parse(c.Endpoint); err == nil {
		if port, err := strconv.ParseUint(u.Port(), 10, 16); err == nil {
			return uint16(port)
		}
	}
	return 443
}
