package lab

import (
	"context"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/test/lab/rig"
)

// ControlPlane is a real etcd, kube-apiserver and kube-controller-manager.
type ControlPlane struct {
	// Config, Kubeconfig and Client act as the administrator. Client knows the built-in kinds, CRDs and Berth's kinds.
	Config     *rest.Config
	Kubeconfig string
	Client     client.Client
	// APIServer and Endpoint are the URLs at which hosts reach the API server and the controller.
	APIServer, Endpoint string
	// NodeImage is the default that Install sets.
	NodeImage string
	// ControllerKubeconfig is where Install puts the credentials of the controller's own ServiceAccount.
	ControllerKubeconfig string

	plane *rig.ControlPlane
	// watched holds the tests that will print the controller's log if they fail.
	watched sync.Map
}

func wrap(c *rig.ControlPlane) *ControlPlane {
	return &ControlPlane{
		Config: c.Config, Kubeconfig: c.Kubeconfig, Client: c.Client, APIServer: c.APIServer, Endpoint: c.Endpoint,
		NodeImage: c.NodeImage, ControllerKubeconfig: c.ControllerKubeconfig(), plane: c,
	}
}

// NewControlPlane starts a control plane on loopback, without Berth, that ends with the test.
func NewControlPlane(t testing.TB) *ControlPlane {
	t.Helper()
	c, err := current(t).NewControlPlane(t.Context())
	must(t, err)
	atEnd(t, c.Close)
	return wrap(c)
}

var sharedAPI = sync.OnceValues(func() (*ControlPlane, error) {
	c, err := run.NewControlPlane(context.Background())
	if err != nil {
		return nil, err
	}
	searchAtEnd.Store(c, true)
	return wrap(c), installAndStart(c, "--metal")
})

func installAndStart(c *rig.ControlPlane, installFlags ...string) error {
	if err := c.Install(installFlags...); err != nil {
		return err
	}
	_, err := c.StartController()
	return err
}

// API returns the package's shared control plane on loopback, with Berth installed and one controller running.
func API(t testing.TB) *ControlPlane {
	t.Helper()
	current(t)
	c, err := sharedAPI()
	must(t, err)
	c.showControllerOnFailure(t)
	return c
}

func (c *ControlPlane) showControllerOnFailure(t testing.TB) {
	if _, already := c.watched.LoadOrStore(t, true); already {
		return
	}
	t.Cleanup(func() {
		c.watched.Delete(t)
		if t.Failed() {
			c.plane.WriteControllerLog(t.Output())
		}
	})
}

// Kubectl runs kubectl as the administrator and returns its standard output. It fails the test if kubectl fails.
func (c *ControlPlane) Kubectl(t testing.TB, args ...string) string {
	t.Helper()
	return succeeded(t, append([]string{"kubectl"}, args...), c.TryKubectl("", args...))
}

// TryKubectl runs kubectl as the administrator, with the given standard input.
func (c *ControlPlane) TryKubectl(stdin string, args ...string) Result {
	cmd := c.plane.Kubectl(args...)
	cmd.Stdin = strings.NewReader(stdin)
	return run.Do(cmd)
}

// Apply applies YAML manifests.
func (c *ControlPlane) Apply(t testing.TB, manifests string) {
	t.Helper()
	succeeded(t, []string{"kubectl", "apply"}, c.TryKubectl(manifests, "apply", "-f", "-"))
}

func succeeded(t testing.TB, command []string, result Result) string {
	t.Helper()
	if result.Code != 0 {
		t.Fatalf("%s: %s", strings.Join(command, " "), result)
	}
	return result.Stdout
}

// Plugin runs the built kubectl-berth as the administrator.
func (c *ControlPlane) Plugin(t testing.TB, args ...string) Result {
	t.Helper()
	cmd, err := c.plane.Plugin(args...)
	must(t, err)
	return run.Do(cmd)
}

// StartPlugin starts the built kubectl-berth in the background, and logs what it prints.
func (c *ControlPlane) StartPlugin(t testing.TB, args ...string) *Process {
	t.Helper()
	cmd, err := c.plane.Plugin(args...)
	must(t, err)
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	p, err := run.Start(cmd)
	must(t, err)
	t.Cleanup(p.Kill)
	return p
}

// Install runs `kubectl berth install`. The extra flags come last, so they override the lab's.
func (c *ControlPlane) Install(t testing.TB, extraFlags ...string) {
	t.Helper()
	must(t, c.plane.Install(extraFlags...))
}

// Token runs `kubectl berth token create`.
func (c *ControlPlane) Token(t testing.TB, createFlags ...string) Token {
	t.Helper()
	token, err := c.plane.Token(createFlags...)
	must(t, err)
	return token
}

// StartController starts a replica that ends with the test, and waits until it is ready. It listens at Endpoint if no
// other replica does, and otherwise on a port of its own.
func (c *ControlPlane) StartController(t testing.TB, extraFlags ...string) *Controller {
	t.Helper()
	replica, err := c.plane.StartController(extraFlags...)
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			show(t, "the log of the controller at "+replica.URL, replica.Log())
		}
		replica.Stop()
	})
	return replica
}

// StopAPIServer kills the API server, until StartAPIServer or the end of the test.
func (c *ControlPlane) StopAPIServer(t testing.TB) {
	c.plane.StopAPIServer()
	atEnd(t, c.plane.StartAPIServer)
}

// StartAPIServer brings the API server back with its data, and waits until it is ready.
func (c *ControlPlane) StartAPIServer(t testing.TB) {
	t.Helper()
	must(t, c.plane.StartAPIServer())
}

// RestartControllerManager gives kube-controller-manager flags that override the lab's, for good. It may return before
// the new one is at work.
func (c *ControlPlane) RestartControllerManager(t testing.TB, extraFlags ...string) {
	t.Helper()
	must(t, c.plane.StartControllerManager(t.Context(), extraFlags...))
}

// CAFiles returns the paths of the certificate and the key of the cluster's CA.
func (c *ControlPlane) CAFiles() (certificate, key string) { return c.plane.CAFiles() }
