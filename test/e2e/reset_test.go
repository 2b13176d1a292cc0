package e2e_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/test/lab"
)

type resetOutput struct {
	Found, ClusterTold              bool
	ClusterError, KeptData, KeptKey string
	Left                            []string
}

func resetHost(t *testing.T, h *lab.TestHost, flags ...string) resetOutput {
	t.Helper()
	return decode[resetOutput](t, wantSuccess(t, h.Berth(append([]string{"reset", "-o", "json"}, flags...)...)))
}

func awaitOutput(t *testing.T, want string, run func() lab.Result) {
	t.Helper()
	lab.Await(t, "the output "+want, func() error {
		if r := run(); !strings.Contains(r.Stdout, want) {
			return fmt.Errorf("it is %s", r)
		}
		return nil
	})
}

// awaitKubeProxy waits for the rules by which a reset knows the routes to other tests' nodes.
func awaitKubeProxy(t *testing.T, h *lab.TestHost) {
	t.Helper()
	awaitOutput(t, "ok", func() lab.Result {
		return h.Run("curl", "-sSk", "--max-time", "1", "https://"+lab.APIServiceIP+"/livez")
	})
}

// The owner shares the table that iptables uses for NAT, and has one of their own.
const (
	ownersFirewall = `nft -f - <<END
table inet owner { chain input { type filter hook input priority 0; tcp dport 2323 drop; }; }
table ip nat { chain POSTROUTING { type nat hook postrouting priority 100; ip saddr 192.0.2.0/24 counter return; }; }
END
`
	ownersAdditions = `nft add rule ip nat POSTROUTING ip saddr 198.51.100.0/24 counter return
nft add table ip later
ip route add 203.0.113.0/24 via ` + lab.Gateway
)

func TestResetLeavesNothing(t *testing.T) {
	t.Parallel()
	h := lab.Host(t)
	c := h.Cluster
	h.MustRun("sh", "-ec", ownersFirewall)
	// What the owner adds after the join is tried out first, to learn how the host must look in the end.
	h.MustRun("sh", "-ec", ownersAdditions)
	before := h.Snapshot()
	h.MustRun("sh", "-ec", "nft flush ruleset; ip route del 203.0.113.0/24\n"+ownersFirewall)

	applyMachine(t, h, `{agent: {localDNS: {enabled: true}}}`)
	h.Join()
	// The host's own nft crashes once kube-proxy's table is there. The machine's is newer, and shares the network.
	awaitKubeProxy(t, h)
	wantSuccess(t, h.Berth("shell", "sh", "-ec", ownersAdditions))

	// A second node needs no host to get a pod range, and the others a route to it.
	other := h.Name() + "-neighbour"
	c.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {name: %s}, spec: {unschedulable: true}}`, other))
	t.Cleanup(func() { c.TryKubectl("", "delete", "node", other) })
	c.Kubectl(t, "patch", "node", other, "--subresource=status", "-p", `{"status": {"addresses": [{"type": "InternalIP", "address": "10.77.1.250"}]}}`)

	pod := c.NewPod(h.Name(), "sh", "-c", "echo served > /tmp/index.html; exec httpd -f -p 80 -h /tmp")
	pod.Labels = map[string]string{"app": h.Name()}
	pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 8080}}
	c.StartPod(t, pod)
	c.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {selector: {app: %[1]s}, ports: [{port: 80}]}}`, h.Name()))
	t.Cleanup(func() { c.TryKubectl("", "delete", "service", h.Name()) })
	service := c.Kubectl(t, "get", "service", h.Name(), "-o", "jsonpath={.spec.clusterIP}")
	for _, address := range []string{service, h.IP() + ":8080"} {
		awaitOutput(t, "served", func() lab.Result { return h.Run("curl", "-sS", "--max-time", "1", address) })
	}
	awaitOutput(t, "via 10.77.1.250", func() lab.Result { return h.Run("ip", "route") })
	// The host's older nft crashes on kube-proxy's sets.
	wantText(t, "the firewall", h.MustRun("berth", "shell", "nft", "list", "ruleset"),
		"kube-proxy", "CNI-HOSTPORT", "2323", "192.0.2.0/24", "198.51.100.0/24")

	// The program that runs is the one that is removed.
	done := decode[resetOutput](t, wantSuccess(t, h.Run("/usr/local/bin/berth", "reset", "--purge", "-o", "json")))
	if !done.ClusterTold || done.KeptData != "" || len(done.Left) > 0 {
		t.Errorf("reset says %+v", done)
	}
	awaitCondition(h, v1alpha3.MachineConditionAgentBootstrapped, metav1.ConditionFalse, v1alpha3.ReasonReset)
	h.AwaitSnapshot(before)

	if again := resetHost(t, h, "--purge"); again.Found || len(again.Left) > 0 {
		t.Errorf("a second reset says %+v", again)
	}
	h.AwaitSnapshot(before)
}

func TestResetKeepsData(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.NoTPM())
	c := h.Cluster
	const state, root = "/var/lib/elsewhere", "/var/lib/elsewhere/data/root"
	const volume, shared = root + "/var/lib/kubelet/plugins/example.com/volume", root + "/shared"
	h.MustRun("sh", "-ec", "mkdir /var/lib/owner; echo precious > /var/lib/owner/file")
	before := h.Snapshot()
	h.Join("--state-dir", state)
	awaitKubeProxy(t, h)
	key := h.Machine().Status.Identity.KeyHash
	h.MustRun("berth", "shell", "sh", "-ec", "mkdir /work; echo result > /work/file; ln -s /var/lib/owner /work/link")

	// A reset that cannot reach the cluster, or read its configuration.
	h.MustRun("ip", "route", "add", "unreachable", lab.Gateway)
	h.WriteFile("/etc/berth/config.yaml", "{{ broken", 0o644)
	wantText(t, "reset's output", wantSuccess(t, h.Berth("reset")).Stdout,
		"The cluster was not told", "kubectl delete node "+h.Name(), "stays in "+state+"/data", "--purge --state-dir "+state)
	h.MustRun("ip", "route", "del", "unreachable", lab.Gateway)
	if kept := strings.Fields(h.MustRun("ls", state)); !slices.Equal(kept, []string{"data", "host-key.pem"}) {
		t.Errorf("the state folder holds %v", kept)
	}
	for _, gone := range []string{"/var/lib/kubelet/pki", "/etc/cni/net.d"} {
		wantFailure(t, h.Run("test", "-e", root+gone))
	}

	// The host joins again without a token, with a folder of the owner's mounted into the machine.
	h.MustRun("sh", "-ec", fmt.Sprintf("mkdir -p %s; mount --bind /var/lib/owner %[1]s", shared))
	wantSuccess(t, h.Berth("join", c.Endpoint, "--ca-hash", c.Token(t).CAHash, "--no-tpm", "--state-dir", state, "--timeout", lab.Patience.String()))
	awaitKubeProxy(t, h)
	if now := h.Machine().Status.Identity.KeyHash; now != key {
		t.Errorf("the key is now %s, and was %s", now, key)
	}
	wantText(t, "the machine's files", h.MustRun("berth", "shell", "cat", "/work/file", "/shared/file"), "result", "precious")
	h.MustRun("sh", "-ec", fmt.Sprintf("mkdir -p %s; mount -t tmpfs volume %[1]s; echo stored > %[1]s/file", volume))
	// A volume driver mounts inside the machine, where the host does not see it.
	h.MustRun("berth", "shell", "sh", "-ec", "mkdir /var/lib/kubelet/inner; mount --bind /shared /var/lib/kubelet/inner")

	// A purge is killed once it has marked the host, while it stops the machine, and once it has begun to delete.
	for _, moment := range []string{"test -L " + state + "/resetting", "! systemctl --quiet is-active berth-machine", "! test -e " + state + "/committed.json"} {
		h.MustRun("sh", "-c", fmt.Sprintf("%s reset --purge >/dev/null 2>&1 & until %s || ! kill -0 $!; do :; done; kill -KILL $!; wait", lab.BerthPath, moment))
		h.MustRun("test", "-L", state+"/resetting")
	}
	done := resetHost(t, h, "--purge")
	wantText(t, "what was left", strings.Join(done.Left, "\n"), volume+" is a mount", shared+" is a mount")
	wantText(t, "the mounted data", h.MustRun("cat", volume+"/file", shared+"/file"), "stored", "precious")
	wantFailure(t, h.Run("test", "-e", root+"/work"))

	h.MustRun("umount", volume, shared)
	if last := resetHost(t, h, "--purge", "--state-dir", state); !last.Found || len(last.Left) > 0 {
		t.Errorf("the last reset says %+v", last)
	}
	h.AwaitSnapshot(before)
}

func TestResetOfHalfAJoin(t *testing.T) {
	t.Parallel()
	h := lab.Host(t)
	h.MustRun("sh", "-ec", "mkdir -p /srv/app/data/root /srv/app/store; echo mine > /srv/app/data/root/file")
	before := h.Snapshot()
	if r := resetHost(t, h, "--purge", "--state-dir", "/srv/app"); r.Found {
		t.Errorf("the owner's folder was taken for Berth's: %+v", r)
	}

	applyMachine(t, h, fmt.Sprintf(`{agent: {image: %q}}`, h.Cluster.NodeImageRef("never-pushed")))
	join := h.JoinArgs(h.Cluster.Token(t, "--machine", h.Name()))
	wantFailure(t, h.Berth(join...), "never-pushed")

	onTerminal := func(answer string) lab.Result {
		return h.Run("sh", "-c", "echo "+answer+" | script --quiet --return --command '"+lab.BerthPath+" reset --purge' /dev/null")
	}
	wantFailure(t, onTerminal("n"), "DELETED", "Go on?", "nothing was changed")
	wantFailure(t, h.Berth("reset", "--state-dir", "/srv/app"), "keeps its state in /var/lib/berth")
	h.MustRun("systemctl", "is-active", "berth-agent")

	// An agent that starts on a marked host finishes the reset, even without its ledger, and stays away.
	h.WriteFile("/var/lib/berth/ledger.json", "damaged", 0o600)
	h.MustRun("sh", "-ec", "ln -s purge /var/lib/berth/resetting; systemctl restart --no-block berth-agent")
	h.AwaitSnapshot(before)

	// So does a join, before it starts afresh.
	wantFailure(t, h.Berth(join...), "never-pushed")
	h.MustRun("ln", "-s", "keep-data", "/var/lib/berth/resetting")
	wantFailure(t, h.Berth(join...), "finishing it first", "never-pushed")

	// Someone has tried to remove Berth by hand.
	h.MustRun("sh", "-ec", "systemctl stop berth-agent; rm -r /var/lib/berth")
	wantText(t, "reset's output", wantSuccess(t, onTerminal("y")).Stdout, "This host is reset")
	h.AwaitSnapshot(before)
}
