// Package vm tests Berth on hosts with their own kernel, cgroup v2 and /dev/tpmrm0. Emulation takes two cores for each,
// so the tests run one after the other.
package vm

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/test/lab"
)

func TestMain(m *testing.M) {
	lab.Patience = 10 * time.Minute
	lab.Main(m)
}

const machineWithLocalDNS = `
apiVersion: unbounded-cloud.io/v1alpha3
kind: Machine
metadata: {name: %s}
spec:
  agent:
    localDNS: {enabled: true}
`

// awaitRealNode waits until the host is a Ready node, and checks that it is one on cgroup v2 and with a TPM.
func awaitRealNode(t *testing.T, h *lab.TestHost) {
	t.Helper()
	h.AwaitReady()
	if got := h.MustRun("stat", "--file-system", "--format=%T", "/sys/fs/cgroup"); got != "cgroup2fs\n" {
		t.Errorf("the host's cgroups are %q, want v2", got)
	}
	if identity := h.Machine().Status.Identity; identity == nil || identity.KeyType != v1alpha3.KeyTypeTPM {
		t.Errorf("the Machine's identity is %+v, want a TPM", identity)
	}
}

// snapshot is of a host that has nf_conntrack loaded, as under any firewall. A reset cannot unload that module, and
// this way its settings are compared too.
func snapshot(h *lab.TestHost) lab.Snapshot {
	h.WriteFile("/etc/modules-load.d/firewall.conf", "nf_conntrack\n", 0o644)
	h.MustRun("modprobe", "nf_conntrack")
	h.MustRun("sync")
	return h.Snapshot()
}

// startService runs a server and its client on a node with LocalDNS, and returns a check of logs, exec, DNS and the Service.
func startService(t *testing.T, h *lab.TestHost) (works func()) {
	t.Helper()
	c := h.Cluster
	web := c.NewPod(h.Name(), "sh", "-c", "echo served >/tmp/index.html; echo started; exec httpd -f -p 80 -h /tmp")
	web.Labels = map[string]string{"app": h.Name()}
	c.StartPod(t, web)
	c.Kubectl(t, "create", "service", "clusterip", h.Name(), "--tcp=80")
	client := c.RunPod(t, h.Name())
	inClient := func(command ...string) func() lab.Result {
		return func() lab.Result { return c.Exec(client, command...) }
	}
	return func() {
		t.Helper()
		awaitOutput(t, "the pod's log", "started", func() lab.Result { return c.TryKubectl("", "logs", web.Name) })
		awaitOutput(t, "LocalDNS in resolv.conf", "nameserver 169.254.10.11", inClient("cat", "/etc/resolv.conf"))
		awaitOutput(t, "an answer from LocalDNS", lab.APIServiceIP, inClient("nslookup", "kubernetes.default.svc.cluster.local"))
		awaitOutput(t, "the Service", "served", inClient("timeout", "10", "wget", "-qO-", "http://"+h.Name()+".default.svc.cluster.local"))
	}
}

// plugin runs kubectl berth, which must succeed, and returns its output.
func plugin(t *testing.T, args ...string) string {
	t.Helper()
	result := lab.Shared(t).Plugin(t, args...)
	if err := result.Err(); err != nil {
		t.Fatalf("kubectl berth %s: %v", strings.Join(args, " "), err)
	}
	return result.Stdout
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
