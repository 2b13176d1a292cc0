package lab

import (
	"cmp"
	"context"
	"io/fs"
	"strings"
	"sync"
	"testing"

	"github.com/berth-project/berth/internal/parts"
	"github.com/berth-project/berth/test/lab/rig"
)

const (
	// Kubernetes is the version of the shared cluster and of the default node image.
	Kubernetes = parts.KubernetesVersion
	// OlderKubernetes is one minor version before it.
	OlderKubernetes = rig.OlderKubernetes
	// PatchedKubernetes is another patch version of it, which only StartReleases can serve.
	PatchedKubernetes = rig.PatchedKubernetes

	// Gateway is where hosts find the control plane and their resolver.
	Gateway = rig.Gateway
	// Network holds the addresses of all hosts.
	Network = rig.Network
	// SiteName is the one name that this resolver knows. It resolves to Gateway.
	SiteName = rig.SiteName
	// APIServiceIP is the address of the kubernetes Service.
	APIServiceIP = rig.APIServiceIP
	// DNSServiceIP is the address of the kube-dns Service.
	DNSServiceIP = rig.DNSServiceIP
)

// Image is an image in a cluster's registry.
type Image = rig.Image

// Cluster is a control plane that hosts can join, in a network with no uplink. It has a scheduler, DNS, a registry,
// kube-proxy, a pod network and Berth with one controller.
type Cluster struct {
	*ControlPlane
	// Busybox is an image that idles until it is stopped, unless a pod gives it a command.
	Busybox string

	cluster *rig.Cluster
	// hosts holds each *TestHost whose test is still running.
	hosts sync.Map
	// controllerWanted is whether the controller ran when the API server was stopped.
	controllerWanted bool
}

func newCluster(ctx context.Context, version string) (*Cluster, error) {
	c, err := run.NewCluster(ctx, version)
	if err != nil {
		return nil, err
	}
	return &Cluster{ControlPlane: wrap(c.ControlPlane), Busybox: rig.Busybox, cluster: c}, installAndStart(c.ControlPlane)
}

var sharedCluster = sync.OnceValues(func() (*Cluster, error) {
	c, err := newCluster(context.Background(), Kubernetes)
	if err == nil {
		searchAtEnd.Store(c.plane, true)
	}
	return c, err
})

// Shared returns the package's cluster. A test that stops a part of it must not run in parallel with others.
func Shared(t testing.TB) *Cluster {
	t.Helper()
	current(t)
	c, err := sharedCluster()
	must(t, err)
	c.showControllerOnFailure(t)
	return c
}

// NewCluster starts a cluster of a Kubernetes version for this test alone. Its node image is the default one.
func NewCluster(t testing.TB, version string) *Cluster {
	t.Helper()
	current(t)
	takeTurn(t)
	c, err := newCluster(t.Context(), version)
	if c != nil {
		atEnd(t, c.cluster.Close)
	}
	must(t, err)
	atEnd(t, c.plane.FindSecrets)
	c.showControllerOnFailure(t)
	return c
}

// BeginCARotation has the cluster trust a second CA and sign with it, and returns what ends the overlap. Berth's
// controller is given new credentials at the start, as its operator would.
func (c *Cluster) BeginCARotation(t testing.TB) (finish func()) {
	t.Helper()
	c.plane.Controller().Stop()
	end, err := c.plane.BeginCARotation(t.Context())
	must(t, err)
	*c.ControlPlane = *wrap(c.plane)
	must(t, installAndStart(c.plane))
	return func() {
		t.Helper()
		must(t, end())
		must(t, c.ensureController())
	}
}

// StopController stops the controller, until StartController or the end of the test.
func (c *Cluster) StopController(t testing.TB) {
	c.plane.Controller().Stop()
	atEnd(t, c.ensureController)
}

// StartController brings the controller back and waits until it is ready. For a second replica, use the method of
// ControlPlane.
func (c *Cluster) StartController(t testing.TB) *Controller {
	t.Helper()
	must(t, c.ensureController())
	return c.plane.Controller()
}

func (c *Cluster) ensureController() error {
	if c.plane.Controller().Running() {
		return nil
	}
	if err := c.plane.StartAPIServer(); err != nil {
		return err
	}
	_, err := c.plane.StartController()
	return err
}

// StopAPIServer kills the API server, until StartAPIServer or the end of the test. A controller that gives up in the
// meantime comes back with it, as it would in a Deployment.
func (c *Cluster) StopAPIServer(t testing.TB) {
	c.controllerWanted = c.plane.Controller().Running()
	atEnd(t, c.ensureController)
	c.ControlPlane.StopAPIServer(t)
}

// StartAPIServer brings the API server back with its data, and waits until it is ready.
func (c *Cluster) StartAPIServer(t testing.TB) {
	t.Helper()
	c.ControlPlane.StartAPIServer(t)
	if c.controllerWanted {
		c.StartController(t)
	}
}

// StopRegistry kills the registry, until StartRegistry or the end of the test.
func (c *Cluster) StopRegistry(t testing.TB) {
	c.cluster.StopRegistry()
	atEnd(t, func() error { return c.cluster.StartRegistry(context.Background()) })
}

// StartRegistry brings the registry back with its images.
func (c *Cluster) StartRegistry(t testing.TB) {
	t.Helper()
	must(t, c.cluster.StartRegistry(t.Context()))
}

// File is a file to add to an image. Mode defaults to 0644.
type File struct {
	Path, Content string
	Mode          fs.FileMode
}

// NodeImageRef is the reference that PushNodeImage gives a tag. Until then, it names a missing image.
func (c *Cluster) NodeImageRef(tag string) string { return rig.NodeImageRef(tag) }

// PushNodeImage pushes the node image under a tag, with one more layer if there are files.
func (c *Cluster) PushNodeImage(t testing.TB, tag string, files ...File) Image {
	t.Helper()
	layer := parts.Files{}
	for _, f := range files {
		layer[strings.TrimPrefix(f.Path, "/")] = parts.Entry{Content: f.Content, Mode: cmp.Or(f.Mode, 0o644)}
	}
	image, err := c.cluster.PushNodeImage(t.Context(), tag, Kubernetes, layer)
	must(t, err)
	return image
}

// PushNodeImageFor pushes the node image of another Kubernetes version.
func (c *Cluster) PushNodeImageFor(t testing.TB, version string) Image {
	t.Helper()
	image, err := c.cluster.PushNodeImage(t.Context(), "v"+version, version, nil)
	must(t, err)
	return image
}

// CorruptBlob changes one byte of a stored blob, until restore is called or the test ends. Images share their blobs,
// so choose a layer of the test's own.
func (c *Cluster) CorruptBlob(t testing.TB, digest string) (restore func()) {
	t.Helper()
	must(t, c.cluster.FlipBlob(digest))
	restore = sync.OnceFunc(func() { must(t, c.cluster.FlipBlob(digest)) })
	t.Cleanup(restore)
	return restore
}

// PushControllerImage pushes the controller's image, made of the built programs, under each tag. It returns the
// repository.
func (c *Cluster) PushControllerImage(t testing.TB, tags ...string) string {
	t.Helper()
	must(t, c.cluster.PushControllerImage(t.Context(), tags...))
	return rig.ControllerImage
}
