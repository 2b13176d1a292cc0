// Package vm tests Berth on a host with its own kernel, cgroup v2 and /dev/tpmrm0.
package vm

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/test/lab"
)

func TestMain(m *testing.M) {
	lab.Patience = 4 * time.Minute
	lab.Main(m)
}

const machine = `
apiVersion: unbounded-cloud.io/v1alpha3
kind: Machine
metadata: {name: %s}
spec:
  agent:
    localDNS: {enabled: true}
`

func TestJourney(t *testing.T) {
	c := lab.Shared(t)
	h := lab.Host(t, lab.VM())
	if got := h.MustRun("stat", "--file-system", "--format=%T", "/sys/fs/cgroup"); got != "cgroup2fs\n" {
		t.Fatalf("the host's cgroups are %q, want v2", got)
	}
	// A reset cannot unload this module. With it loaded, as under any firewall, its settings are compared too.
	h.WriteFile("/etc/modules-load.d/firewall.conf", "nf_conntrack\n", 0o644)
	h.MustRun("modprobe", "nf_conntrack")
	before := h.Snapshot()
	c.Apply(t, fmt.Sprintf(machine, h.Name()))
	h.Join()
	h.AwaitReady()
	if identity := h.Machine().Status.Identity; identity == nil || identity.KeyType != v1alpha3.KeyTypeTPM {
		t.Errorf("the Machine's identity is %+v, want a TPM", identity)
	}

	web := c.NewPod(h.Name(), "sh", "-c", "echo served >/tmp/index.html; echo started; exec httpd -f -p 80 -h /tmp")
	web.Labels = map[string]string{"app": "web"}
	c.StartPod(t, web)
	c.Kubectl(t, "create", "service", "clusterip", "web", "--tcp=80")
	client := c.RunPod(t, h.Name())

	works := func() {
		t.Helper()
		awaitOutput(t, "the pod's log", "started", func() lab.Result { return c.TryKubectl("", "logs", web.Name) })
		inPod := func(pod *corev1.Pod, command ...string) func() lab.Result {
			return func() lab.Result { return c.Exec(pod, command...) }
		}
		awaitOutput(t, "LocalDNS in resolv.conf", "nameserver 169.254.10.11", inPod(client, "cat", "/etc/resolv.conf"))
		awaitOutput(t, "an answer from LocalDNS", lab.APIServiceIP, inPod(client, "nslookup", "kubernetes.default.svc.cluster.local"))
		awaitOutput(t, "the Service", "served", inPod(client, "timeout", "10", "wget", "-qO-", "http://web.default.svc.cluster.local"))
	}
	works()

	// The cut comes seconds after the pods' images were unpacked.
	h.PowerCycle()
	h.AwaitReady()
	works()

	operate := func(args ...string) {
		t.Helper()
		if err := c.Plugin(t, append(args, h.Name())...).Err(); err != nil {
			t.Fatal(err)
		}
	}
	const farewell = "/var/lib/berth/data/root/farewell/file"
	writer := c.NewPod(h.Name(), "sh", "-c", "trap 'sleep 1; echo bye >/out/file; exit' TERM; sleep 3600 & wait")
	writer.Spec.TerminationGracePeriodSeconds = new(int64(30))
	writer.Spec.Volumes = []corev1.Volume{{Name: "out", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/farewell"}}}}
	writer.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "out", MountPath: "/out"}}
	c.StartPod(t, writer)
	boot := h.BootID()
	operate("host-reboot", "--drain=false")
	if got := h.ReadFile(farewell); h.BootID() == boot || got != "bye\n" {
		t.Errorf("after a reboot from %s to %s, the pod's file holds %q", boot, h.BootID(), got)
	}
	works()

	operate("remove", "--purge", "--yes")
	h.AwaitSnapshot(before)
}

func awaitOutput(t *testing.T, what, want string, run func() lab.Result) {
	t.Helper()
	lab.Await(t, what, func() error {
		if result := run(); result.Code != 0 || !strings.Contains(result.Stdout, want) {
			return fmt.Errorf("want %q, got %s", want, result)
		}
		return nil
	})
}
