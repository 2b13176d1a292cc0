package plugin

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/node"
)

const (
	metalFlag           = "metal"
	metalSiteFlag       = "metal-site"
	metalArgFlag        = "metal-arg"
	metalSelectorFlag   = "metal-node-selector"
	metalNamespaceFlag  = "metal-secret-namespace"
	metalKubeconfigFlag = "metal-kubeconfig"
)

var metalSettings = slices.Concat([]setting{
	onOrOff(metalFlag, "control bare metal's power and install its OS; with --"+imageFlag+", this runs the metal controller of the Machines without a site",
		func(c *clusterconfig.Config) *bool { return &c.Metal.Enabled }),
	oneValue("netboot-image", "`IMAGE` with the boot loader and installer, for Machines that name none",
		cleanImage, func(c *clusterconfig.Config) *string { return &c.Metal.NetbootImage }),
	oneValue("netboot-pull-secret", "`NAME` of a Docker config Secret in "+clusterconfig.MetalNamespace+" that pulls that image",
		cleanDNSName, func(c *clusterconfig.Config) *string { return &c.Metal.NetbootPullSecret }),
	manyValues(metalNamespaceFlag, "`NAME` of a namespace beside "+clusterconfig.MetalNamespace+" whose Secrets and ConfigMaps Machines may name",
		cleanSecretNamespace, func(c *clusterconfig.Config) *[]string { return &c.Metal.SecretNamespaces }),
}, metalDeploymentSettings)

// metalDeploymentSettings mean nothing without the controller's image.
var metalDeploymentSettings = []setting{
	manyValues(metalSiteFlag, "also run a metal controller for the Machines of this `SITE`, on a node with their site label",
		cleanSite, func(c *clusterconfig.Config) *[]string { return &c.Metal.Sites }),
	onOrOff("metal-sites-only", "run no metal controller in the cluster for the Machines without a site",
		func(c *clusterconfig.Config) *bool { return &c.Metal.SitesOnly }),
	manyValues(metalArgFlag, "one more `[SITE:]FLAG` for the metal controllers, or for one site's, such as shop:--dhcp=proxy; every host can read it",
		cleanMetalArg, func(c *clusterconfig.Config) *[]clusterconfig.MetalOption { return &c.Metal.Args }).withCommas(),
	manyValues(metalSelectorFlag, "`[SITE:]KEY=VALUE` of the nodes on which the metal controllers may run; one site's takes the place of its label",
		cleanMetalSelector, func(c *clusterconfig.Config) *[]clusterconfig.MetalOption { return &c.Metal.NodeSelector }),
}

// checkMetal judges only what was given, so that a stored setting never stands in the way of turning something off.
func (g givenSettings) checkMetal(c clusterconfig.Config, ms *mistakes) {
	for _, s := range metalSettings {
		switch {
		case g[s.flag] == nil || ms.has(s.flag):
		case !c.Metal.Enabled && g[metalFlag] == nil:
			ms.check(s.flag, errors.New("applies only with --"+metalFlag))
		case c.Controller.Image == "" && g[imageFlag] == nil && slices.ContainsFunc(metalDeploymentSettings, func(d setting) bool { return d.flag == s.flag }):
			ms.check(s.flag, fmt.Errorf("applies only to metal controllers in the cluster; give --%s too, or write --%s and "+
				"run `berth-controller metal` yourself", imageFlag, metalKubeconfigFlag))
		}
	}
	known := func(flag string, options []clusterconfig.MetalOption) {
		for _, o := range options {
			if g[flag] != nil && o.Site != "" && !slices.Contains(c.Metal.Sites, o.Site) && !ms.has(flag) {
				ms.check(flag, fmt.Errorf("%q is not among the sites of --%s", o.Site, metalSiteFlag))
			}
		}
	}
	known(metalArgFlag, c.Metal.Args)
	known(metalSelectorFlag, c.Metal.NodeSelector)
}

func cleanSite(text string) (string, error) {
	return text, node.CheckLabel(v1alpha3.MachineSiteLabelKey, text)
}

// cutSite reads [SITE:]VALUE. A colon with nothing before it stands for the Machines without a site.
func cutSite(text string) clusterconfig.MetalOption {
	site, value, found := strings.Cut(text, ":")
	if !found || strings.HasPrefix(text, "-") {
		return clusterconfig.MetalOption{AllSites: true, Value: text}
	}
	return clusterconfig.MetalOption{Site: site, Value: value}
}

func cleanMetalArg(text string) (clusterconfig.MetalOption, error) {
	o := cutSite(text)
	switch name, _, _ := strings.Cut(o.Value, "="); {
	case !strings.HasPrefix(name, "--") || strings.Contains(name, " "):
		return o, errors.New("must be a whole flag of `berth-controller metal`, in the form [SITE:]--NAME=VALUE")
	case slices.Contains([]string{"--site", "--kubeconfig", "--health-listen", "--cache-dir"}, name):
		return o, fmt.Errorf("%s is for install to set", name)
	}
	return o, nil
}

func cleanMetalSelector(text string) (clusterconfig.MetalOption, error) {
	o := cutSite(text)
	key, value, _ := strings.Cut(o.Value, "=")
	return o, node.CheckLabel(key, value)
}
