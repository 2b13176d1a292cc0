package manifests

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
)

// metalRoles names the metal controller's Roles, each of which has a RoleBinding of the same name.
func metalRoles(m clusterconfig.Metal) (roles []types.NamespacedName) {
	for _, namespace := range []string{clusterconfig.MetalNamespace, clusterconfig.Namespace, metav1.NamespaceDefault} {
		roles = append(roles, types.NamespacedName{Namespace: namespace, Name: clusterconfig.MetalAccount})
	}
	for i, namespace := range append([]string{clusterconfig.MetalNamespace}, m.SecretNamespaces...) {
		if i == 0 || namespace != clusterconfig.MetalNamespace {
			roles = append(roles, types.NamespacedName{Namespace: namespace, Name: "berth-metal-secrets"})
		}
	}
	return roles
}

// metalSite is the Deployment of one site's metal controller.
type metalSite struct {
	// values has the site's own NodeSelector.
	values
	Name, Site string
	Args       []string
	// APIHost and APIPort take the place of the API server's Service, which may not lead there from a distant site.
	APIHost, APIPort string
}

func metalSites(c clusterconfig.Config, shared values) (sites []metalSite) {
	for _, site := range c.MetalSites() {
		s := metalSite{values: shared, Name: clusterconfig.MetalName(site), Site: site}
		s.Args = slices.Concat(optionsFor(site, c.Metal.Args))
		// Without a selector, the pod goes where the main controller's do.
		if selector := nodeSelectorOf(site, c.Metal.NodeSelector); len(selector) > 0 {
			s.NodeSelector, s.OnBerthNodes = selector, true
		}
		// A pod has only the cluster's root CA, and no way to give a path.
		if u, err := url.Parse(c.APIServer); err == nil && site != "" && c.APIServerCA == "" && u.Path == "" {
			s.APIHost, s.APIPort = u.Hostname(), cmp.Or(u.Port(), "443")
		}
		sites = append(sites, s)
	}
	return sites
}

// nodeSelectorOf takes the site's label, unless the site has a selector of its own.
func nodeSelectorOf(site string, options []clusterconfig.MetalOption) map[string]string {
	general, own := optionsFor(site, options)
	if len(own) == 0 && site != "" {
		own = []string{v1alpha3.MachineSiteLabelKey + "=" + site}
	}
	selector := map[string]string{}
	for _, pair := range append(general, own...) {
		key, value, _ := strings.Cut(pair, "=")
		selector[key] = value
	}
	return selector
}

func optionsFor(site string, options []clusterconfig.MetalOption) (general, own []string) {
	for _, o := range options {
		if o.AllSites {
			general = append(general, o.Value)
		} else if o.Site == site {
			own = append(own, o.Value)
		}
	}
	return general, own
}
