package plugin

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/version"
	"github.com/berth-project/berth/packaging/manifests"
)

const (
	tlsFlag          = "tls-secret"
	imageFlag        = "controller-image"
	exposeFlag       = "expose"
	installerFlag    = "ssh-installer"
	keyNamespaceFlag = "ssh-key-namespace"

	// The API server's default range. A cluster may have another, so only the choice of a default relies on it.
	firstNodePort, lastNodePort = 30000, 32767
	firstUnprivilegedPort       = 1024
)

var controllerSettings = slices.Concat([]setting{
	oneValue(tlsFlag, "`NAME` of a kubernetes.io/tls Secret in "+clusterconfig.Namespace+" with your own certificate for the endpoint",
		cleanDNSName, func(c *clusterconfig.Config) *string { return &c.Controller.TLSSecret }),
	oneValue(imageFlag, "run the controller in the cluster from this `IMAGE`; the tag defaults to this plugin's version",
		cleanControllerImage, func(c *clusterconfig.Config) *string { return &c.Controller.Image }),
}, deploymentSettings)

// deploymentSettings mean nothing without an image.
var deploymentSettings = []setting{
	oneValue("controller-pull-secret", "`NAME` of the Secret that pulls that image (default: --pull-secret)",
		cleanDNSName, func(c *clusterconfig.Config) *string { return &c.Controller.PullSecret }),
	oneValue(exposeFlag, "`HOW` hosts reach the controller's pods: node-port, load-balancer or host-network",
		cleanExposure, func(c *clusterconfig.Config) *clusterconfig.Exposure { return &c.Controller.Expose }),
	oneValue("expose-port", "`PORT` to expose, where something forwards the endpoint to another (default: the endpoint's)",
		cleanPort, func(c *clusterconfig.Config) *uint16 { return &c.Controller.Port }),
	keyValues("service-annotation", "`KEY=VALUE` for the controller's Service, such as one that makes a load balancer internal",
		checkAnnotation, func(c *clusterconfig.Config) *map[string]string { return &c.Controller.ServiceAnnotations }).withCommas(),
	keyValues("controller-node-selector", "`KEY=VALUE` of the nodes on which the controller may run",
		node.CheckLabel, func(c *clusterconfig.Config) *map[string]string { return &c.Controller.NodeSelector }),
	onOrOff("controller-on-berth-nodes", "let the controller run on Berth's own nodes, where root on the host can read its CA",
		func(c *clusterconfig.Config) *bool { return &c.Controller.OnBerthNodes }),
	oneValue("metrics-port", "`PORT` on which the controller's pods serve /metrics (default: 8080, and none with host-network)",
		cleanPort, func(c *clusterconfig.Config) *uint16 { return &c.Controller.MetricsPort }),
	oneValue("otlp-endpoint", "`URL` of an OpenTelemetry collector that takes the controller's traces by HTTP",
		cleanCollector, func(c *clusterconfig.Config) *string { return &c.Controller.OTLPEndpoint }),
}

var installerSettings = []setting{
	onOrOff(installerFlag, "run ssh-install --watch in the cluster, which installs each new Machine that has spec.ssh",
		func(c *clusterconfig.Config) *bool { return &c.Controller.SSHInstaller.Enabled }),
	manyValues(keyNamespaceFlag, "`NAME` of a namespace whose Secrets the SSH installer may read",
		cleanKeyNamespace, func(c *clusterconfig.Config) *[]string { return &c.Controller.SSHInstaller.KeyNamespaces }),
	manyValues("ssh-installer-arg", "one more `FLAG` for the SSH installer, such as --selector=site=a; every host can read it",
		cleanFlag, func(c *clusterconfig.Config) *[]string { return &c.Controller.SSHInstaller.Args }).withCommas(),
}

func balanced(c clusterconfig.Config) bool {
	return c.Controller.Image != "" && c.Controller.Expose == clusterconfig.LoadBalancer
}

// checkController settles the exposure where the port leaves no doubt.
func (g givenSettings) checkController(c *clusterconfig.Config, ms *mistakes) {
	if ms.has(imageFlag) || ms.has(exposeFlag) || ms.has(endpointFlag) {
		return
	}
	if c.Controller.Image == "" {
		for _, s := range deploymentSettings {
			if g[s.flag] != nil && g[imageFlag] == nil {
				ms.check(s.flag, errors.New("applies only to a controller in the cluster; give --"+imageFlag+" too"))
			}
		}
		return
	}
	switch port := c.ExposedPort(); {
	case c.Controller.Expose == "" && port >= firstNodePort && port <= lastNodePort:
		c.Controller.Expose = clusterconfig.NodePort
	case c.Controller.Expose == "":
		ms.check(exposeFlag, fmt.Errorf("choose load-balancer or host-network for port %d, or give an --endpoint with a node port, from %d to %d",
			port, firstNodePort, lastNodePort))
	case c.Controller.Expose == clusterconfig.HostNetwork && port < firstUnprivilegedPort:
		ms.check(exposeFlag, fmt.Errorf("the controller is not root, so it cannot take port %d of its node; "+
			"give an --endpoint with a port from %d, such as 8443", port, firstUnprivilegedPort))
	}
	taken := []uint16{8443, 8081}
	if c.Controller.Expose == clusterconfig.HostNetwork {
		taken = []uint16{c.ExposedPort()}
	}
	if port := c.Controller.MetricsPort; port != 0 && (port < firstUnprivilegedPort || slices.Contains(taken, port)) {
		ms.check("metrics-port", fmt.Errorf("must be %d or higher, and none of %v, which the controller uses", firstUnprivilegedPort, taken))
	}
}

func (g givenSettings) checkInstaller(c clusterconfig.Config, ms *mistakes) {
	switch installer := c.Controller.SSHInstaller; {
	case installer.Enabled && len(installer.KeyNamespaces) == 0:
		ms.check(keyNamespaceFlag, errors.New("is required with --"+installerFlag+": a namespace whose Secrets hold the SSH keys"))
	case !installer.Enabled && g[installerFlag] == nil && g[keyNamespaceFlag] != nil && len(installer.KeyNamespaces) > 0:
		ms.check(keyNamespaceFlag, errors.New("applies only with --"+installerFlag))
	}
}

func cleanControllerImage(text string) (string, error) {
	image, err := cleanImage(text)
	if err == nil && tagOf(image) == "" && !strings.Contains(image, "@") {
		image += ":" + manifests.Tag(version.Version)
	}
	return image, err
}

// tagOf returns "" for a reference without a tag.
func tagOf(image string) string {
	image, _, _ = strings.Cut(image, "@")
	_, tag, _ := strings.Cut(image[strings.LastIndex(image, "/")+1:], ":")
	return tag
}

// cleanExposure also takes Kubernetes' own spellings, such as NodePort.
func cleanExposure(text string) (clusterconfig.Exposure, error) {
	for _, e := range []clusterconfig.Exposure{clusterconfig.NodePort, clusterconfig.LoadBalancer, clusterconfig.HostNetwork} {
		if strings.EqualFold(text, string(e)) || strings.EqualFold(text, strings.ReplaceAll(string(e), "-", "")) {
			return e, nil
		}
	}
	return "", fmt.Errorf("%q is not node-port, load-balancer or host-network", text)
}

func cleanPort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%q is not a port from 1 to 65535", text)
	}
	return uint16(port), nil
}

func cleanCollector(text string) (string, error) {
	if u, err := url.Parse(text); err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" || u.User != nil {
		return "", errors.New("must be a URL without a password, such as http://collector.monitoring:4318")
	}
	return text, nil
}

func checkAnnotation(key, _ string) error { return node.CheckLabel(strings.ToLower(key), "") }

func cleanSecretNamespace(text string) (string, error) {
	if len(validation.IsDNS1123Label(text)) > 0 {
		return "", fmt.Errorf("%q is not the name of a namespace", text)
	}
	if slices.Contains([]string{clusterconfig.Namespace, clusterconfig.MachineNamespace, metav1.NamespaceSystem}, text) {
		return "", fmt.Errorf("%s holds credentials that this part of Berth must not read; keep your Secrets in a namespace of their own", text)
	}
	return text, nil
}

func cleanKeyNamespace(text string) (string, error) {
	if text == clusterconfig.MetalNamespace {
		return "", fmt.Errorf("%s holds BMC passwords, which the SSH installer must not read; keep the keys in a namespace of their own", text)
	}
	return cleanSecretNamespace(text)
}

func cleanFlag(text string) (string, error) {
	if !strings.HasPrefix(text, "--") {
		return "", errors.New("must be a whole flag of ssh-install, in the form --NAME or --NAME=VALUE")
	}
	return text, nil
}
