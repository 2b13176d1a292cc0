package lab

import (
	"testing"

	"github.com/berth-project/berth/test/lab/rig"
)

// Releases is a mirror of the programs that an agent can download.
type Releases = rig.Releases

// StartReleases serves such a mirror until the end of the test, with the kubelet of one Kubernetes version.
func (c *Cluster) StartReleases(t testing.TB, kubernetes string) *Releases {
	t.Helper()
	r, err := c.cluster.StartReleases(t.Context(), kubernetes)
	must(t, err)
	atEnd(t, r.Close)
	return r
}

// PushBaseImage pushes the node image that has none of the Kubernetes programs.
func (c *Cluster) PushBaseImage(t testing.TB) Image {
	t.Helper()
	image, err := c.cluster.PushBaseImage(t.Context())
	must(t, err)
	return image
}
