package clusterconfig

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

// The names of the metal controller's objects.
const (
	// MetalNamespace holds its pods, its keys and leases, and by default the Secrets and ConfigMaps that Machines name.
	// The main controller can read nothing there.
	MetalNamespace = "berth-metal"
	// MetalAccount is its ServiceAccount, and names its admission policy. It is also the value of the label
	// app.kubernetes.io/managed-by on each Secret that it makes.
	MetalAccount = "berth-metal"
)

// MetalName names the Deployment, the Lease and the Secret of a site's metal controller. The empty site stands for
// the Machines that have no site label.
func MetalName(site string) string {
	if site == "" {
		return MetalAccount
	}
	// A label's value may have capitals, dots and underscores. A hash keeps apart the sites that differ only in those.
	plain := fmt.Sprintf("%.40s", strings.NewReplacer("_", "-", ".", "-").Replace(strings.ToLower(site)))
	if plain != site {
		sum := sha256.Sum256([]byte(site))
		plain += fmt.Sprintf("-%x", sum[:4])
	}
	return MetalAccount + "-" + plain
}

// Metal says whether, and how, `berth-controller metal` runs.
type Metal struct {
	Enabled bool `json:"enabled,omitempty"`
	// NetbootImage is for the Machines that name none.
	NetbootImage string `json:"netbootImage,omitempty"`
	// NetbootPullSecret names a Docker config Secret in MetalNamespace, for NetbootImage.
	NetbootPullSecret string `json:"netbootPullSecret,omitempty"`
	// SecretNamespaces are those beside MetalNamespace whose Secrets and ConfigMaps it may read.
	SecretNamespaces []string `json:"secretNamespaces,omitempty"`

	// Sites each get a Deployment, if the main controller has one. So do the Machines without a site, unless SitesOnly.
	Sites     []string `json:"sites,omitempty"`
	SitesOnly bool     `json:"sitesOnly,omitempty"`
	// Args holds flags, and NodeSelector pairs of KEY=VALUE.
	Args         []MetalOption `json:"args,omitempty"`
	NodeSelector []MetalOption `json:"nodeSelector,omitempty"`
}

// MetalOption is a setting of one site's Deployment, or of all.
type MetalOption struct {
	AllSites bool   `json:"allSites,omitempty"`
	Site     string `json:"site,omitempty"`
	Value    string `json:"value"`
}

// MetalSites lists the sites that have a Deployment.
func (c Config) MetalSites() []string {
	switch {
	case !c.DeploysMetal():
		return nil
	case c.Metal.SitesOnly:
		return c.Metal.Sites
	}
	return append([]string{""}, c.Metal.Sites...)
}

// DeploysMetal reports whether metal controllers can run in the cluster.
func (c Config) DeploysMetal() bool { return c.Metal.Enabled && c.Controller.Image != "" }
