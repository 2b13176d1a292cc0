package e2e_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/test/lab"
)

func TestFromTPMToRunningPod(t *testing.T) {
	t.Parallel()
	h := lab.Host(t)
	c := h.Cluster
	applyMachine(t, h, `{agent: {localDNS: {enabled: true, requiredPlugins: [cache]}}, kubernetes: {
		nodeLabels: {node-role.kubernetes.io/worker: "", example.com/rack: "7"},
		registerWithTaints: ["example.com/gpu=yes:PreferNoSchedule"]}}`)
	awaitPhase(h, v1alpha3.MachinePhasePending)
	history := recordHistory(t, h)

	token := c.Token(t, "--machine", h.Name())
	joined := wantSuccess(t, h.Berth(h.JoinArgs(token)...))
	t.Log(joined.Stderr + joined.Stdout)
	wantText(t, "join's progress", joined.Stderr, "✓ Prove the host's identity (TPM sha256:", "✓ Pull the node image", "✓ Start the machine")
	awaitWell(t, h)

	t.Run("the Machine goes through its phases", func(t *testing.T) {
		phases, bootstrapped := history()
		if diff := cmp.Diff([]string{"Pending", "Provisioning", "Joining", "Ready"}, phases); diff != "" {
			t.Errorf("phases (-want +got):\n%s", diff)
		}
		if diff := cmp.Diff([]string{"False/Running", "True/Succeeded"}, bootstrapped); diff != "" {
			t.Errorf("AgentBootstrapped (-want +got):\n%s", diff)
		}
		s := h.Machine().Status
		if s.Identity.KeyType != v1alpha3.KeyTypeTPM || s.Identity.KeyHash != hostStatus(t, h).Identity.KeyHash {
			t.Errorf("identity: %+v", s.Identity)
		}
		if s.Agent.Image != c.NodeImage || s.Agent.NodeIP != h.IP() || s.Agent.KubernetesVersion != h.Node().Status.NodeInfo.KubeletVersion {
			t.Errorf("agent: %+v", s.Agent)
		}
	})

	t.Run("no join token is left", func(t *testing.T) { wantNoToken(t, h, token) })

	t.Run("the Node has its labels and taints", func(t *testing.T) {
		n := h.Node()
		if _, worker := n.Labels["node-role.kubernetes.io/worker"]; !worker || n.Labels["example.com/rack"] != "7" {
			t.Errorf("labels: %v", n.Labels)
		}
		if !slices.Contains(n.Spec.Taints, corev1.Taint{Key: "example.com/gpu", Value: "yes", Effect: corev1.TaintEffectPreferNoSchedule}) {
			t.Errorf("taints: %v", n.Spec.Taints)
		}
	})

	pod := c.RunPod(t, h.Name(), "sh", "-c", "echo hello from the pod; trap exit TERM; sleep 3600 & wait")
	t.Run("logs and exec work with a verified kubelet", func(t *testing.T) {
		lab.Await(t, "the pod's log", func() error {
			if r := c.TryKubectl("", "logs", pod.Name); !strings.Contains(r.Stdout, "hello from the pod") {
				return fmt.Errorf("it is %q: %s", r.Stdout, r.Stderr)
			}
			return nil
		})
		wantText(t, "the pod's resolv.conf", wantSuccess(t, c.Exec(pod, "cat", "/etc/resolv.conf")).Stdout, "nameserver 169.254.10.11")
	})

	t.Run("a pod resolves a Service through the machine's CoreDNS", func(t *testing.T) {
		want := strings.TrimSpace(c.Kubectl(t, "get", "service", "kubernetes", "-o", "jsonpath={.spec.clusterIP}"))
		lab.Await(t, "the answer "+want, func() error {
			if r := c.Exec(pod, "nslookup", "-type=a", "kubernetes.default.svc.cluster.local"); !strings.Contains(r.Stdout, want) {
				return fmt.Errorf("nslookup says: %s%s", r.Stdout, r.Stderr)
			}
			return nil
		})
	})

	t.Run("status, logs and shell", func(t *testing.T) {
		wantText(t, "status", h.MustRun("/usr/local/bin/berth", "status"), h.Name(), "Ready", c.NodeImage)
		wantText(t, "the agent's log", wantSuccess(t, h.Berth("logs")).Stdout, "step=enrol", "the host is Ready")
		wantText(t, "the kubelet's log", wantSuccess(t, h.Berth("logs", "kubelet")).Stdout, "Successfully registered node")
		if failed := wantSuccess(t, h.Berth("shell", "systemctl", "--failed", "--no-legend")).Stdout; failed != "" {
			t.Errorf("units have failed in the machine:\n%s", failed)
		}
		if r := h.Berth("shell", "sh", "-c", "exit 7"); r.Code != 7 {
			t.Errorf("the shell's exit status is %d, want 7", r.Code)
		}
	})

	t.Run("a second join changes nothing", func(t *testing.T) {
		before, machine := snapshot(h), h.Machine()
		wantSuccess(t, h.Berth(h.JoinArgs(token)...))
		wantSuccess(t, h.Berth("join"))
		wantFailure(t, h.Berth("join", "--name", "another"), "has already joined", "nothing was changed")
		if diff := cmp.Diff(before, snapshot(h)); diff != "" {
			t.Errorf("the host changed (-before +after):\n%s", diff)
		}
		if diff := cmp.Diff(machine, h.Machine()); diff != "" {
			t.Errorf("the Machine changed (-before +after):\n%s", diff)
		}
		wantNoToken(t, h, token)
	})

	t.Run("neither an edit, a new agent process nor a deleted Machine stops the machine", func(t *testing.T) {
		boot := machineBootID(t, h)
		c.Kubectl(t, "patch", "machine", h.Name(), "--type=merge", "-p", `{"spec": {"agent": {"image": "example.com/other:1"}}}`)
		pending := awaitCondition(h, v1alpha3.MachineConditionRepavePending, metav1.ConditionTrue, "SettingsChanged")
		wantText(t, "RepavePending", pending.Message, "image")
		h.MustRun("systemctl", "restart", "berth-agent")

		c.Kubectl(t, "delete", "machine", h.Name())
		approveWaiting(t, h)
		awaitWell(t, h)
		c.Kubectl(t, "delete", "machine", h.Name())
		awaitProblem(t, h, "AwaitingApproval")
		h.Join()
		awaitWell(t, h)
		if now := machineBootID(t, h); now != boot {
			t.Error("the machine was restarted")
		}
		wantSuccess(t, c.Exec(pod, "true"))
	})
}

func machineBootID(t *testing.T, h *lab.TestHost) string {
	t.Helper()
	return wantSuccess(t, h.Berth("shell", "cat", "/proc/sys/kernel/random/boot_id")).Stdout
}

// snapshot lists Berth's files with their inodes and times, and the processes of its units.
func snapshot(h *lab.TestHost) []string {
	files := h.MustRun("find", "/etc/berth", "/etc/systemd", "/usr/local/bin", "/var/lib/berth",
		"(", "-name", "data", "-o", "-name", "upper", "-o", "-name", "layers", ")", "-prune", "-o", "!", "-type", "d", "-printf", `%p %i %C@\n`)
	units := h.MustRun("systemctl", "show", "--property=InvocationID", "berth-agent", "berth-machine")
	return slices.Sorted(strings.Lines(files + units))
}

// recordHistory watches the Machine from now on. Its result gives each value of the phase and of AgentBootstrapped,
// up to the first Ready.
func recordHistory(t *testing.T, h *lab.TestHost) func() (phases, bootstrapped []string) {
	t.Helper()
	watcher, err := client.NewWithWatch(h.Cluster.Config, client.Options{Scheme: h.Cluster.Client.Scheme()})
	if err != nil {
		t.Fatal(err)
	}
	events, err := watcher.Watch(t.Context(), &v1alpha3.MachineList{}, client.MatchingFields{"metadata.name": h.Name()})
	if err != nil {
		t.Fatal(err)
	}
	return func() (phases, bootstrapped []string) {
		defer events.Stop()
		for event := range events.ResultChan() {
			s := event.Object.(*v1alpha3.Machine).Status
			phases = append(phases, string(s.Phase))
			if c := meta.FindStatusCondition(s.Conditions, v1alpha3.MachineConditionAgentBootstrapped); c != nil {
				bootstrapped = append(bootstrapped, string(c.Status)+"/"+c.Reason)
			}
			if s.Phase == v1alpha3.MachinePhaseReady {
				break
			}
		}
		return slices.Compact(phases), slices.Compact(bootstrapped)
	}
}

func TestHostNameWithCapitals(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.Pulled(), lab.Hostname("Rack-7.Example.COM"))
	h.Join()
	h.AwaitReady()

	const want = "rack-7.example.com"
	m := h.Machine()
	got := []string{m.Name, m.Status.Bootstrap.NodeName, h.Node().Labels[corev1.LabelHostname], hostStatus(t, h).Name}
	if diff := cmp.Diff([]string{want, want, want, want}, got); diff != "" {
		t.Errorf("names (-want +got):\n%s", diff)
	}

	h.MustRun("hostname", "renamed")
	wantSuccess(t, h.Berth("join"))
	if name := hostStatus(t, h).Name; name != want {
		t.Errorf("after the host was renamed, it is %s", name)
	}
}

func TestJoinFromAConfigFileWithAKeyFile(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.NoTPM())
	const otherIP = "198.51.100.7"
	h.MustRun("ip", "address", "add", otherIP+"/32", "dev", "eth0")
	h.WriteFile("/etc/berth/config.d/10-labels.yaml", "node:\n  labels:\n    example.com/shelf: 3\n", 0o644)
	join := func(token lab.Token) lab.Result {
		// As Windows saves it, and at the place where provisioning tools put it.
		text := fmt.Sprintf("\ufeffapiVersion: berth.unbounded-cloud.io/v1\nkind: AgentConfig\nstateDir: /var/lib/elsewhere\n"+
			"controller: {url: %s, caHash: %s}\njoin: {token: %s}\nidentity: {keyFile: true}\nnode: {ip: %s}\n",
			token.Endpoint, strings.ToUpper(token.CAHash), token.Token, otherIP)
		h.WriteFile("/etc/berth/config.yaml", strings.ReplaceAll(text, "\n", "\r\n"), 0o600)
		return h.Berth("join", "--config", "/etc/berth/config.yaml")
	}

	wantFailure(t, join(h.Cluster.Token(t)), "KeyFileNotAllowed")
	token := h.Cluster.Token(t, "--allow-key-file")
	wantSuccess(t, join(token))
	awaitWell(t, h)

	wantNoToken(t, h, token)
	if kind := h.Machine().Status.Identity.KeyType; kind != v1alpha3.KeyTypeKeyFile {
		t.Errorf("the key is a %s", kind)
	}
	n := h.Node()
	if n.Labels["example.com/shelf"] != "3" || !slices.Contains(n.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: otherIP}) {
		t.Errorf("labels %v, addresses %v", n.Labels, n.Status.Addresses)
	}
	wantText(t, "the kubelet's log", wantSuccess(t, h.Berth("logs", "kubelet")).Stdout, "Successfully registered node")

	t.Run("a broken edit is reported, and a new address reaches the Node", func(t *testing.T) {
		h.WriteFile("/etc/berth/config.d/20-ip.yaml", "node: {address: x}\n", 0o644)
		h.MustRun("systemctl", "restart", "berth-agent")
		broken := awaitCondition(h, v1alpha3.MachineConditionNodeHealthy, metav1.ConditionFalse, "InvalidConfig")
		wantText(t, "NodeHealthy", broken.Message, "20-ip.yaml:1: node.address: unknown field")

		h.WriteFile("/etc/berth/config.d/20-ip.yaml", "node: {ip: "+h.IP()+"}\n", 0o644)
		wantSuccess(t, h.Berth("join"))
		lab.Await(t, "the Node's new address", func() error {
			if got := h.Node().Status.Addresses; got[0].Address != h.IP() {
				return fmt.Errorf("it has %v", got)
			}
			return nil
		})
		awaitWell(t, h)
	})
}

func TestImageCommands(t *testing.T) {
	t.Parallel()
	h := lab.Host(t)
	registry, _, _ := strings.Cut(h.Cluster.Busybox, "/")
	wantFailure(t, h.Berth("image", "pull", h.Cluster.Busybox), "HTTP")
	wantSuccess(t, h.Berth("image", "pull", h.Cluster.Busybox, "--plain-http-registry", registry))

	h.MustRun("ip", "link", "set", "eth0", "down")
	wantSuccess(t, h.Berth("image", "mount", h.Cluster.Busybox, "/mnt/image"))
	wantText(t, "the mounted busybox", h.MustRun("chroot", "/mnt/image", "/bin/sh", "-c", "echo it runs"), "it runs")
	if r := h.Run("touch", "/mnt/image/new"); r.Code == 0 {
		t.Error("the mount can be written to")
	}
}
