package lab

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/test/lab/rig"
)

// Secret is the text that Send's traffic is made of.
const Secret = "a pod's secret"

// NewClusterWithoutCNI starts a cluster in which only a Site can give a node a pod network.
func NewClusterWithoutCNI(t testing.TB) *Cluster {
	t.Helper()
	c := NewCluster(t, Kubernetes)
	must(t, c.cluster.DropPodNetwork(t.Context()))
	return c
}

// ServeOnRouter has the router answer Send, until the test ends.
func (c *Cluster) ServeOnRouter(t testing.TB) {
	t.Helper()
	files, err := rig.ProbeFiles(t.Context())
	must(t, err)
	p, err := run.Start(c.cluster.Command(files["bin/probe"].From, "serve"))
	must(t, err)
	t.Cleanup(p.Kill)
}

// RunServer starts a pod that answers Send, and can send. Its label app is its node's name.
func (c *Cluster) RunServer(t testing.TB, node string) *corev1.Pod {
	t.Helper()
	pod := c.NewPod(node, "probe", "serve")
	pod.Labels, pod.Spec.Containers[0].Image = map[string]string{"app": node}, c.ProbeImage(t)
	return c.StartPod(t, pod)
}

// Send moves a stream and a large datagram from a pod to an address, as soon as that can be done, and checks which
// source the other end saw.
func (c *Cluster) Send(t testing.TB, from *corev1.Pod, to, wantSource string) {
	t.Helper()
	Await(t, fmt.Sprintf("traffic from %s to %s", from.Spec.NodeName, to), func() error {
		if result := c.Exec(from, "probe", "send", to, "1000000"); !strings.HasPrefix(result.Stdout, wantSource+" ") {
			return fmt.Errorf("want it to come from %s: %s", wantSource, result)
		}
		return nil
	})
}

// Observe runs `probe watch`, `ask` or `capture` in a pod. The result ends it, and returns its last line.
func (c *Cluster) Observe(t testing.TB, pod *corev1.Pod, args ...string) (end func() string) {
	t.Helper()
	succeeded(t, []string{"rm"}, c.Exec(pod, "rm", "-f", "/tmp/stop"))
	p, err := run.Start(c.plane.Kubectl(append([]string{"exec", pod.Name, "--", "probe"}, args...)...))
	must(t, err)
	t.Cleanup(p.Kill)
	says := func(what string) func() error {
		return func() error {
			if !strings.Contains(p.Log(), what) {
				return fmt.Errorf("it says %q", p.Log())
			}
			return nil
		}
	}
	Await(t, "the probe to begin", says("begun"))
	return func() string {
		t.Helper()
		succeeded(t, []string{"touch"}, c.Exec(pod, "touch", "/tmp/stop"))
		Await(t, "the probe to end", says(" of "))
		return strings.TrimSpace(strings.TrimPrefix(p.Log(), "begun"))
	}
}

// JoinSite is Join for a host that is to have a site label.
func (h *TestHost) JoinSite(site string) {
	h.t.Helper()
	args := append(h.JoinArgs(h.Cluster.Token(h.t, "--site", site)), "--timeout", Patience.String())
	succeeded(h.t, []string{"berth join"}, h.Berth(args...))
}

// AwaitRoute waits until the host's route to an address holds a text.
func (h *TestHost) AwaitRoute(to, want string) {
	h.t.Helper()
	Await(h.t, fmt.Sprintf("the route of %s to %s", h.name, to), func() error {
		if got := h.Run("ip", "route", "get", "fibmatch", to); !strings.Contains(got.Stdout, want) {
			return fmt.Errorf("want %q: %s", want, got)
		}
		return nil
	})
}

// AwaitReason waits until a condition of the host's Machine has a reason, and returns its message.
func (h *TestHost) AwaitReason(conditionType, reason string) (message string) {
	h.t.Helper()
	h.AwaitMachine(conditionType+" to be "+reason, func(m *v1alpha3.Machine) error {
		c := meta.FindStatusCondition(m.Status.Conditions, conditionType)
		if c == nil || c.Reason != reason {
			return fmt.Errorf("it is %+v", c)
		}
		message = c.Message
		return nil
	})
	return message
}
