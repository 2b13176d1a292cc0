package e2e_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/test/lab"
)

func TestControllerInAPod(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.Kubernetes)
	image := c.PushControllerImage(t, "v1.0.0", "v1.0.1")
	first, second := lab.Host(t, lab.Pulled(), lab.In(c)), lab.Host(t, lab.Pulled(), lab.In(c))
	first.Join()
	install := func(flags ...string) lab.Result {
		return c.Plugin(t, append([]string{"install", "--timeout", lab.Patience.String()}, flags...)...)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.TryKubectl("", "-n", clusterconfig.Namespace, "describe", "pods").Stdout)
			t.Log(c.TryKubectl("", "-n", clusterconfig.Namespace, "logs", "--prefix", "--tail=40", "-l", "app.kubernetes.io/name").Stdout)
		}
	})

	// The only node is Berth's, and is tainted like a control plane.
	c.StopController(t)
	c.Kubectl(t, "taint", "node", first.Name(), "node-role.kubernetes.io/control-plane:NoSchedule")
	nodePort := "https://" + first.IP() + ":30443"
	if err := c.Client.Create(t.Context(), lab.NewIssuer(t).Secret(t, "own", first.IP())); err != nil {
		t.Fatal(err)
	}
	wantSuccess(t, install("--no-wait", "--controller-image", image+":v1.0.0", "--endpoint", nodePort, "--tls-secret=own"))
	lab.Await(t, "install to say why no pod runs", func() error {
		if r := install("--timeout=100ms", "--skip-signing-check"); r.Code == 0 || !strings.Contains(r.Stderr, "unless you give --controller-on-berth-nodes") {
			return errors.New(r.String())
		}
		return nil
	})
	moved := wantSuccess(t, install("--controller-on-berth-nodes", "--controller-node-selector", corev1.LabelHostname+"="+first.Name()))
	wantText(t, "install's output", moved.Stderr, "is ready on "+first.Name())

	// The second host has no agent but the one that the pod serves, and trusts nothing but the hash.
	token := c.Token(t)
	second.MustRun("rm", lab.BerthPath)
	second.WriteFile("/root/ca.crt", c.Kubectl(t, "-n", clusterconfig.Namespace, "get", "configmap", clusterconfig.CAName, "-o", `jsonpath={.data.ca\.crt}`), 0o644)
	second.MustRun("curl", "-fsS", "--cacert", "/root/ca.crt", "-o", "/root/install.sh", nodePort+"/install.sh")
	second.MustRun(append([]string{"sh", "/root/install.sh"}, second.JoinArgs(token)[1:]...)...)
	awaitPhase(second, "Ready")
	awaitEndpoint(t, first, nodePort)

	// An upgrade moves both replicas to the node's own port, which they share, and adds the SSH installer.
	c.Apply(t, `apiVersion: unbounded-cloud.io/v1alpha3
kind: Machine
metadata: {name: by-ssh}
spec: {ssh: {host: "`+second.IP()+`", privateKeyRef: {namespace: default, name: missing}}}`)
	hostPort := "https://" + first.IP() + ":8443"
	upgraded := wantSuccess(t, install("--controller-image", image+":v1.0.1", "--expose=host-network", "--endpoint", hostPort,
		"--ssh-installer", "--ssh-key-namespace=default"))
	wantText(t, "install's output", upgraded.Stdout, "Deleted Service")
	wantText(t, "install's output", upgraded.Stderr, "berth-ssh-installer is ready on "+first.Name())
	awaitEndpoint(t, second, hostPort)
	lab.Await(t, "the installer's pod to report that the key is missing", func() error {
		says := c.Kubectl(t, "get", "machine", "by-ssh", "-o", `jsonpath={.status.conditions[?(@.type=="SSHReachable")].message}`)
		if !strings.Contains(says, "default/missing") {
			return fmt.Errorf("it says %q", says)
		}
		return nil
	})

	var pods corev1.PodList
	if err := c.Client.List(t.Context(), &pods, client.InNamespace(clusterconfig.Namespace)); err != nil {
		t.Fatal(err)
	}
	running := slices.DeleteFunc(pods.Items, func(p corev1.Pod) bool { return p.DeletionTimestamp != nil || p.Status.Phase != corev1.PodRunning })
	if len(running) != 3 {
		t.Errorf("%d pods run, want two replicas and the installer", len(running))
	}
	for _, pod := range running {
		if s := pod.Status.ContainerStatuses[0]; pod.Spec.Containers[0].Image != image+":v1.0.1" || s.RestartCount > 0 {
			t.Errorf("pod %s runs %s, after %d restarts", pod.Name, s.Image, s.RestartCount)
		}
	}

	metalRunsInAPod(t, c, second)
}

// awaitEndpoint waits until a host has renewed its credential, and so learnt where the controller is now.
func awaitEndpoint(t *testing.T, h *lab.TestHost, endpoint string) {
	t.Helper()
	lab.Await(t, h.Name()+" to follow the controller to "+endpoint, func() error {
		if !strings.Contains(h.ReadFile(hostpath.State("/var/lib/berth").Credential()), `"`+endpoint+`"`) {
			return fmt.Errorf("its problems are %+v", hostStatus(t, h).Problems)
		}
		return nil
	})
}
