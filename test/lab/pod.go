package lab

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// RunPod runs busybox on a node, in the default namespace, and returns the pod once it is Ready. With no command it idles.
func (c *Cluster) RunPod(t testing.TB, node string, command ...string) *corev1.Pod {
	t.Helper()
	return c.StartPod(t, c.NewPod(node, command...))
}

// NewPod returns the pod that RunPod would run, for a test to change and pass to StartPod.
func (c *Cluster) NewPod(node string, command ...string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, GenerateName: "busybox-"},
		Spec: corev1.PodSpec{
			NodeName:                      node,
			Containers:                    []corev1.Container{{Name: "main", Image: c.Busybox, Command: command}},
			TerminationGracePeriodSeconds: new(int64(1)),
		},
	}
}

// StartPod creates a pod that is deleted at the end of the test, and returns it once it is Ready.
func (c *Cluster) StartPod(t testing.TB, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	must(t, c.Client.Create(t.Context(), pod))
	atEnd(t, func() error {
		if t.Failed() {
			show(t, "pod "+pod.Name, c.TryKubectl("", "describe", "pod", "--namespace", pod.Namespace, pod.Name).Stdout)
		}
		return c.deleteNow(pod)
	})
	c.AwaitPod(t, pod)
	return pod
}

// AwaitPod waits until a pod is Ready, and updates it.
func (c *Cluster) AwaitPod(t testing.TB, pod *corev1.Pod) {
	t.Helper()
	Await(t, "pod "+pod.Name+" to be Ready", func() error {
		if err := c.Client.Get(t.Context(), client.ObjectKeyFromObject(pod), pod); err != nil {
			return err
		}
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue && pod.Status.PodIP != "" {
				return nil
			}
		}
		return fmt.Errorf("it is %s", pod.Status.Phase)
	})
}

// Exec runs a command in a pod through `kubectl exec`.
func (c *Cluster) Exec(pod *corev1.Pod, command ...string) Result {
	return c.TryKubectl("", append([]string{"exec", "--namespace", pod.Namespace, pod.Name, "--"}, command...)...)
}

// PortForward returns what a pod serves on a port, asked for through `kubectl port-forward`.
func (c *Cluster) PortForward(t testing.TB, pod *corev1.Pod, port int) string {
	t.Helper()
	forward, err := run.Start(c.plane.Kubectl("port-forward", "--address=127.0.0.1", pod.Name, fmt.Sprint(":", port)))
	must(t, err)
	defer forward.Kill()
	var address string
	Await(t, "kubectl to listen", func() error {
		if address = regexp.MustCompile(`127\.0\.0\.1:\d+ `).FindString(forward.Log()); address == "" {
			return fmt.Errorf("it says %q", forward.Log())
		}
		return nil
	})
	args := []string{"--silent", "--show-error", "--noproxy", "*", "http://" + strings.TrimSpace(address)}
	return succeeded(t, args, run.Do(exec.Command("curl", args...)))
}

// deleteNow is for clean-ups, which may run before the one that brings back a stopped API server.
func (c *Cluster) deleteNow(objects ...client.Object) error {
	if err := c.plane.StartAPIServer(); err != nil {
		return err
	}
	for _, object := range objects {
		if err := c.Client.Delete(context.Background(), object, client.GracePeriodSeconds(0)); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}
