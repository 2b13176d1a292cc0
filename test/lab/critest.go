package lab

import (
	"slices"
	"testing"

	"github.com/berth-project/berth/test/lab/rig"
)

// MirrorCritestImages pushes stand-ins for critest's images, and makes the cluster's registry the mirror of every other.
func (c *Cluster) MirrorCritestImages(t testing.TB) {
	t.Helper()
	must(t, c.cluster.PushCritestImages(t.Context()))
	c.Install(t, "--registry-mirror", "*=http://"+rig.Registry, "--sandbox-image", rig.CritestSandbox)
}

// PlainHost boots a host without Berth, whose own systemd runs the containerd, runc and CNI plugins of the node image.
// network is its CNI configuration list, and the cluster's registry is the mirror of every other.
func PlainHost(t testing.TB, network string, options ...HostOption) *TestHost {
	t.Helper()
	h := Host(t, slices.Concat(options, []HostOption{NoTPM(), Packages(rig.PlainRuntimePackages...)})...)
	must(t, h.host.InstallPlainRuntime(t.Context(), network))
	return h
}

// InstallCritest puts critest on the host, or wherever the command in enter leads from there, and returns its path.
func (h *TestHost) InstallCritest(enter ...string) string {
	h.t.Helper()
	must(h.t, h.host.InstallCritest(h.t.Context(), enter...))
	return rig.CritestPath
}
