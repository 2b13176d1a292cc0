package clusterconfig

// The names of the metal controller's objects.
const (
	// MetalNamespace holds its pods, its keys and leases, and by default the Secrets and ConfigMaps that Machines name.
	// The main controller can read nothing there.
	MetalNamespace = "berth-metal"
	// MetalAccount is its ServiceAccount, and names its admission policy. It also labels the join tokens that it makes.
	MetalAccount = "berth-metal"
)

// MetalName names the Deployment, the Lease and the Secret of a site's metal controller. The empty site stands for
// the Machines that have no site label.
func MetalName(site string) string {
	if site == "" {
		return MetalAccount
	}
	return MetalAccount + "-" + site
}

// Metal says whether, and how, `berth-controller metal` runs.
type Metal struct {
	Enabled bool `json:"enabled,omitempty"`
	// NetbootImage is for the Machines that name none.
	NetbootImage string `json:"netbootImage,omitempty"`
	// NetbootPullSecret names a Docker config Secret in MetalNamespace, for NetbootImage.
	NetbootPullSecret string `json:"netbootPullSecret,omitempty"`
}
