package plugin

import (
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/node"
)

const (
	endpointFlag    = "endpoint"
	earlierHostFlag = "earlier-endpoint-host"
	maxEarlierHosts = 8
)

var settings = slices.Concat(hostSettings, controllerSettings, installerSettings, metalSettings)

var hostSettings = []setting{
	oneValue(endpointFlag, "`URL` at which hosts reach the controller",
		cleanEndpoint, func(c *clusterconfig.Config) *string { return &c.Endpoint }),
	manyValues(earlierHostFlag, "`HOST` of an earlier endpoint that hosts may still dial, which install remembers by itself",
		cleanHost, func(c *clusterconfig.Config) *[]string { return &c.EarlierEndpointHosts }),
	requiredValue("api-server", "`URL` at which hosts reach the API server",
		cleanURL, func(c *clusterconfig.Config) *string { return &c.APIServer }),
	oneValue("api-server-ca", "PEM `FILE` that verifies that URL, where the cluster's root CA does not",
		readCertificates, func(c *clusterconfig.Config) *string { return &c.APIServerCA }),
	requiredValue("node-image", "node `IMAGE` for Machines that name none",
		cleanImage, func(c *clusterconfig.Config) *string { return &c.NodeImage }),
	oneValue("sandbox-image", "`IMAGE` to use in place of containerd's pause image",
		cleanImage, func(c *clusterconfig.Config) *string { return &c.SandboxImage }),
	manyValues("plain-http-registry", "`HOST[:PORT]` of a registry that serves no TLS",
		cleanRegistry, func(c *clusterconfig.Config) *[]string { return &c.PlainHTTPRegistries }),
	manyValues("registry-mirror", "`REGISTRY=URL` of a mirror that hosts ask first, with * for every registry",
		egress.ParseMirror, func(c *clusterconfig.Config) *[]egress.Mirror { return &c.RegistryMirrors }),
	oneValue("extra-ca", "PEM `FILE` of CAs that hosts trust for registries and downloads, beside their own",
		readCertificates, func(c *clusterconfig.Config) *string { return &c.ExtraCA }),
	oneValue("pull-secret", "`NAME` of a Docker config Secret in "+clusterconfig.Namespace+" whose logins hosts get",
		cleanDNSName, func(c *clusterconfig.Config) *string { return &c.PullSecret }),
	onOrOff("no-approval-queue", "refuse hosts that come without a token and are not listed, instead of having them wait for approval",
		func(c *clusterconfig.Config) *bool { return &c.NoApprovalQueue }),
	oneValue("credential-providers", "`FILE` with the kubelets' CredentialProviderConfig; every host can read it, so it must hold no secret",
		readProviders, func(c *clusterconfig.Config) *[]node.CredentialProvider { return &c.CredentialProviders }),
	manyValues("cluster-cidr", "`CIDR` of pods or Services, which hosts keep away from their proxies",
		cleanRange, func(c *clusterconfig.Config) *[]string { return &c.ClusterRanges }),
	manyValues("cluster-dns", "`IP` of the cluster's DNS Service",
		cleanDNSServer, func(c *clusterconfig.Config) *[]string { return &c.ClusterDNS }),
	oneValue("cluster-domain", "the cluster's DNS `DOMAIN`",
		cleanDNSName, func(c *clusterconfig.Config) *string { return &c.ClusterDomain }),
}

func addSettings(flags *pflag.FlagSet) {
	flags.SortFlags = false
	for _, s := range settings {
		s.declare(flags)
	}
}

// givenSettings holds, for each flag that was used, what it does to the cluster's Config.
type givenSettings map[string]func(*clusterconfig.Config)

func readSettings(flags *pflag.FlagSet, ms *mistakes) givenSettings {
	given := givenSettings{}
	for _, s := range settings {
		if f := flags.Lookup(s.flag); f.Changed {
			given[s.flag] = s.read(f.Value, ms)
		}
	}
	return given
}

// over returns the stored settings with the given ones in their place, and notes what is missing or does not go
// together. The endpoint is left empty where it is to be a load balancer's address.
func (g givenSettings) over(stored clusterconfig.Config, ms *mistakes, required string) clusterconfig.Config {
	c := g.merge(stored, ms, required)
	g.checkController(&c, ms)
	g.checkInstaller(c, ms)
	g.checkMetal(c, ms)
	return c
}

func (g givenSettings) merge(stored clusterconfig.Config, ms *mistakes, required string) clusterconfig.Config {
	c := stored
	for _, s := range settings {
		if change := g[s.flag]; change != nil {
			change(&c)
		} else if s.missing != nil && s.missing(&c) {
			ms.check(s.flag, fmt.Errorf("%s: the %s", required, s.describe()))
		}
	}
	if balanced(c) && !balanced(stored) && g[endpointFlag] == nil {
		c.Endpoint = ""
	}
	if c.Endpoint == "" && !balanced(c) && !ms.has(endpointFlag) {
		ms.check(endpointFlag, fmt.Errorf("%s: the URL at which hosts reach the controller", required))
	}
	if len(c.EarlierEndpointHosts) > maxEarlierHosts {
		ms.check(earlierHostFlag, fmt.Errorf("give at most %d", maxEarlierHosts))
	}
	if g[earlierHostFlag] == nil {
		c.EarlierEndpointHosts = earlierHosts(stored, c.Endpoint)
	}
	return c
}

// earlierHosts remembers the host that an endpoint replaces, which joined hosts dial until their next renewal.
func earlierHosts(stored clusterconfig.Config, endpoint string) []string {
	var hosts []string
	for _, host := range append([]string{hostOf(stored.Endpoint)}, stored.EarlierEndpointHosts...) {
		if host != "" && host != hostOf(endpoint) && !slices.Contains(hosts, host) && len(hosts) < maxEarlierHosts {
			hosts = append(hosts, host)
		}
	}
	return hosts
}
