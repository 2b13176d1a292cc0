package lab

import (
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/berth-project/berth/test/lab/bmcsim"
	"github.com/berth-project/berth/test/lab/rig"
)

// Metal is a site's `berth-controller metal`. Once its Process has ended, Start brings it back at the same ports.
type Metal = rig.Metal

// InstallMetal is Install with bare metal switched on. It may follow an earlier Install.
func (c *ControlPlane) InstallMetal(t testing.TB, extraFlags ...string) {
	t.Helper()
	must(t, c.plane.InstallMetal(extraFlags...))
}

// StartMetal starts a site's metal controller after InstallMetal, and waits until it serves. It ends with the test.
// Beside a Cluster it answers DHCP and TFTP, so only one can run there; on loopback it answers neither.
func (c *ControlPlane) StartMetal(t testing.TB, site string, extraFlags ...string) *Metal {
	t.Helper()
	m := c.NewMetal(t, site, extraFlags...)
	must(t, m.Start())
	return m
}

// NewMetal is StartMetal without the start.
func (c *ControlPlane) NewMetal(t testing.TB, site string, extraFlags ...string) *Metal {
	t.Helper()
	m, err := c.plane.NewMetal(site, extraFlags...)
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			show(t, "the log of the metal controller at "+m.InstallerURL, m.Log())
		}
		m.Process().Stop()
	})
	return m
}

// StartBMC starts a simulated BMC in the control plane's network, from which it also fetches its virtual media.
func (c *ControlPlane) StartBMC(t testing.TB, options bmcsim.Options) *bmcsim.BMC {
	t.Helper()
	listener, err := c.plane.Listen()
	must(t, err)
	options.Listener, options.Client = listener, c.plane.HTTPClient()
	return bmcsim.Start(t, options)
}

// PushImage pushes any image to the cluster's registry, under a name such as "netboot:v1".
func (c *Cluster) PushImage(t testing.TB, name string, image v1.Image) Image {
	t.Helper()
	pushed, err := c.cluster.PushImage(t.Context(), name, image)
	must(t, err)
	return pushed
}
