package api_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/test/lab"
)

func wantOperations(t *testing.T, c *lab.ControlPlane, machine string, want int) {
	t.Helper()
	if got := strings.Fields(c.Kubectl(t, "get", "mop", "-o", "name", "--field-selector=spec.machineRef="+machine)); len(got) != want {
		t.Errorf("want %d operations for %s, got %v", want, machine, got)
	}
}

func TestPluginOrdersAreCheckedOffline(t *testing.T) {
	c, old := lab.API(t), startOldCluster(t)
	for line, says := range map[string]string{
		"reset":                                     "either one MACHINE",
		"reset a -l b":                              "either one MACHINE",
		"reset a,b":                                 "cannot be the name",
		"reset --selector=":                         "must not be empty",
		"reset -l a>1":                              "cannot compare",
		"reset -l a --max-unavailable=101%":         "--max-unavailable: must be",
		"reset a --continue-on-failure":             "without --selector",
		"reset -l a --continue-on-failure":          "raise --max-unavailable",
		"reset a --drain-timeout=25h":               "--drain-timeout must be",
		"reset a --ttl=-1s":                         "--ttl:",
		"reset a --start-deadline=0":                "--start-deadline:",
		"node-reboot a --force":                     "without --drain",
		"host-reboot a --hard --drain":              "does not go with --hard",
		"host-reboot a --bmc-timeout=1m":            "without --hard",
		"host-reboot a --hard --bmc-timeout=0":      "--bmc-timeout must be",
		"power-off a --drain":                       "unknown flag",
		"power-on a --shutdown-timeout=1m":          "unknown flag",
		"replace a --boot-timeout=25h":              "--boot-timeout must be",
		"agent-upgrade a --agent-url=http://a.test": "--agent-sha256 is required",
		"agent-upgrade a --agent-sha256=":           "--agent-sha256 must be",
		"remove a --no-wait":                        "has to wait",
		"remove a --skip-reset --purge":             "--purge: has no effect",
	} {
		pluginSays(t, c, append(strings.Fields(line), old.kubeconfigFlag), 1, says)
	}
	for line, spec := range map[string]string{
		"host-reboot a --hard --ttl=never":                                `{operationKind: HostHardReboot, machineRef: a}`,
		"host-reboot a --hard --drain=false --bmc-timeout=9s --ttl=never": `{operationKind: HostHardReboot, machineRef: a, parameters: {bmcTimeout: 9s}}`,
		"power-on a --ttl=never":                                          `{operationKind: HostPowerOn, machineRef: a}`,
		"power-off a --shutdown-timeout=0 --ttl=never":                    `{operationKind: HostPowerOff, machineRef: a, parameters: {shutdownTimeout: 0s}}`,
		"replace a --boot-timeout=1s --stall-timeout=2s --join-timeout=3s --ttl=never": `{operationKind: HostReplace, machineRef: a,
			parameters: {bootTimeout: 1s, stallTimeout: 2s, joinTimeout: 3s}}`,
		"agent-upgrade a --start-deadline=5m -ojson": `{operationKind: AgentUpgrade, machineRef: a, startDeadlineSeconds: 300, ttlSecondsAfterFinished: 604800}`,
		"remove -l a=1,b!=2 --purge --drain=false --ttl=0 --max-unavailable=10% --continue-on-failure -oyaml": `{operationKind: AgentReset,
			machineSelector: {matchLabels: {a: "1"}, matchExpressions: [{key: b, operator: NotIn, values: ["2"]}]},
			parameters: {purge: "true", drain: "false"}, ttlSecondsAfterFinished: 0, maxUnavailable: 10%, continueOnFailure: true}`,
	} {
		manifest := pluginSays(t, c, append(strings.Fields(line), "--dry-run", old.kubeconfigFlag), 0).Stdout
		var got, want v1alpha3.MachineOperation
		succeed(t, yaml.UnmarshalStrict([]byte(c.Kubectl(t, "apply", "--dry-run=server", "-o", "yaml", "-f", fileHolding(t, manifest))), &got))
		succeed(t, yaml.UnmarshalStrict([]byte(spec), &want.Spec))
		if diff := cmp.Diff(want.Spec, got.Spec); diff != "" || strings.Contains(manifest, "status") || strings.Contains(manifest, "null") {
			t.Errorf("%s printed\n%s\n%s", line, manifest, diff)
		}
	}
	if n := old.requests.Load(); n > 0 {
		t.Errorf("the cluster got %d requests", n)
	}
}

func TestPluginFollowsAnOperation(t *testing.T) {
	c := lab.API(t)
	w := newWorker(t, c, "followed", jointoken.Spec{})
	pluginSays(t, c, []string{"node-reboot", "nobody"}, 1, "there is no Machine nobody")
	pluginSays(t, c, []string{"node-reboot", "-l", "no=body"}, 1, "no Machine matches")

	p := startPlugin(t, c, false, "node-reboot", w.name, "--ttl=0", "-o", "json")
	op := p.follows()
	w.reports(t, op, opInProgress, "stopping\x1b\npods")
	p.shows("\nstopping pods\n")
	w.reports(t, op, opComplete, "the node is Ready")
	p.ends(0, `"phase": "Complete"`)

	p = startPlugin(t, c, false, "agent-upgrade", w.name)
	w.reports(t, p.follows(), opFailed, "the new agent crashed")
	p.ends(1, "failed (Failed): the new agent crashed")

	p = startPlugin(t, c, false, "host-reboot", w.name)
	succeed(t, c.Client.Delete(t.Context(), p.follows()))
	p.ends(1, "was cancelled")

	pluginSays(t, c, []string{"host-reboot", w.name, "--hard", "--yes"}, 1, "has no spec.host.netboot")
	pluginSays(t, c, []string{"node-reboot", w.name, "--timeout=200ms"}, 1, "--timeout", "goes on", "kubectl delete machineoperation/")
	c.Kubectl(t, "delete", strings.TrimSpace(pluginSays(t, c, []string{"node-reboot", w.name, "--no-wait"}, 0).Stdout))
}

func TestPluginAsksBeforeDestructiveWork(t *testing.T) {
	c := lab.API(t)
	group := newPool(t, c, 1)
	w, selector := group.workers[0], "-lpool="+group.label["pool"]
	for _, args := range [][]string{
		{"reset", w.name}, {"remove", w.name}, {"remove", w.name, "--skip-reset"},
		{"host-reboot", w.name, "--force"}, {"node-reboot", selector},
	} {
		pluginSays(t, c, args, 1, "Machine "+w.name, "data", "add --yes")
	}
	for budget, says := range map[string]string{"3": "until 3 have failed", "50%": "stops at the first failure, since"} {
		pluginSays(t, c, []string{"node-reboot", selector, "--continue-on-failure", "--max-unavailable=" + budget}, 1, says)
	}
	asked := func(args ...string) *pluginRun {
		p := startPlugin(t, c, true, args...)
		p.shows("[y/N]")
		return p
	}
	for _, answer := range []string{"\n", "no\n", "\x04"} {
		p := asked("reset", w.name, "--purge")
		p.types(answer)
		p.ends(1, "DELETED for good", "key file is deleted", "nothing was done")
	}
	p := asked("reset", selector)
	newWorker(t, c, "latecomer", jointoken.Spec{Labels: group.label})
	p.types("y\n")
	p.ends(1, "the Machines changed")
	wantOperations(t, c, w.name, 0)

	p = asked("reset", w.name)
	p.types("Yes\n")
	w.reports(t, p.follows(), opInProgress, "draining")
	p.shows("\r[", "s] draining")
	p.types("\x03")
	p.ends(1, "Workload data stays", "To cancel it")
	wantOperations(t, c, w.name, 1)
}

// declareMetal declares a Machine in a site of its own, which no metal controller serves.
func declareMetal(t *testing.T, c *lab.ControlPlane, prefix, spec string) string {
	t.Helper()
	name := freshName(prefix)
	c.Apply(t, fmt.Sprintf("{apiVersion: %s, kind: Machine, metadata: {name: %s, labels: {%s: %[2]s}}, spec: %[4]s}",
		v1alpha3.GroupVersion, name, v1alpha3.MachineSiteLabelKey, spec))
	return name
}

const someLease = `dhcpLeases: [{mac: "02:00:00:00:00:01"}]`

func TestPluginRefusesWhatAMachineCannotDo(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	for _, tc := range []struct{ spec, command, says string }{
		{`{}`, "replace", "has no spec.host.netboot"},
		{`{}`, "power-on", "has no spec.host.netboot"},
		{`{pxe: {image: os.test/a:1}}`, "power-off", "needs a BMC"},
		{`{pxe: {image: os.test/a:1}}`, "replace", "dhcpLeases: PXE boot needs the MAC"},
		{`{pxe: {image: "", netbootImage: os.test/boot:1, ` + someLease + `}}`, "replace", ": image: "},
		{`{pxe: {image: os.test/a:1}}`, "host-reboot", "kubectl berth replace unable-"},
	} {
		name := declareMetal(t, c, "unable", tc.spec)
		pluginSays(t, c, []string{tc.command, name, "--yes"}, 1, "nothing was done", tc.says)
		wantOperations(t, c, name, 0)
	}
}

func TestPluginSaysWhatReplaceErases(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	name := declareMetal(t, c, "erased", `{host: {image: os.test/wins:1, netboot: {image: os.test/loses:1, netbootImage: os.test/boot:1,
		targetDisk: /dev/disk/by-id/nvme-a, bootProtocol: VirtualMedia, `+someBMC+`}}}`)
	if said := pluginSays(t, c, []string{"replace", name}, 1, "ERASES", "/dev/disk/by-id/nvme-a gets os.test/wins:1, by virtual media", "add --yes").Stderr; strings.Contains(said, "UNDRAINED") || strings.Contains(said, "no BMC") {
		t.Errorf("a blank host with a BMC got a warning:\n%s", said)
	}
	// Only JSON has every use of an image that other tests' Machines name too.
	pluginSays(t, c, []string{"images", "list", "-o", "json"}, 0, "os.test/wins:1", "OS image of Machine "+name, "netboot image of Machine "+name)

	node := nodeNamed(name)
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	register(t, c, c.Client, node)
	c.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: %s, namespace: default}}`, name))
	c.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: default},
		spec: {nodeName: %[1]s, serviceAccountName: %[1]s, containers: [{name: c, image: none}]}}`, name))
	for _, args := range [][]string{{"replace", name}, {"power-off", name}, {"host-reboot", name, "--hard"}, {"replace", "-l", v1alpha3.MachineSiteLabelKey + "=" + name}} {
		pluginSays(t, c, args, 1, "UNDRAINED with 1 pod", "kubectl drain "+name+" --ignore-daemonsets", "add --yes")
	}

	p := startPlugin(t, c, true, "replace", name)
	p.shows("[y/N]")
	editMachine(t, c, name, `{"spec": {"host": {"netboot": {"targetDisk": "/dev/disk/by-id/nvme-b"}}}}`)
	p.types("y\n")
	p.ends(1, "the Machines changed")
	wantOperations(t, c, name, 0)

	p = startPlugin(t, c, true, "replace", name)
	p.shows("[y/N]")
	pluginSays(t, c, []string{"replace", name, "--yes", "--no-wait"}, 0)
	p.types("y\n")
	p.ends(1, "would erase the disk again")
	wantOperations(t, c, name, 1)
}

func TestPluginReplacesNoMachineThatWaitsForItsTurn(t *testing.T) {
	t.Parallel()
	c, site := lab.API(t), freshName("turns")
	const many = 32
	var manifests strings.Builder
	for i := range many {
		fmt.Fprintf(&manifests, "---\n{apiVersion: %s, kind: Machine, metadata: {name: %s-%02d, labels: {%s: %[2]s}}, spec: {pxe: "+
			"{image: os.test/a:%[5]d, netbootImage: os.test/boot:1, targetDisk: /dev/disk/by-id/nvme-%[3]d, %[6]s}}}\n",
			v1alpha3.GroupVersion, site, i, v1alpha3.MachineSiteLabelKey, i/(many-1), someLease)
	}
	c.Apply(t, manifests.String())
	last, selector := fmt.Sprintf("%s-%d", site, many-1), v1alpha3.MachineSiteLabelKey+"="+site
	t.Cleanup(func() { c.TryKubectl("", "delete", "machines", "--wait=false", "-l", selector) })
	parent := strings.TrimSpace(pluginSays(t, c, []string{"replace", "-l", selector, "--yes", "--no-wait"}, 0,
		"Machine "+last+": the disk in targetDisk gets os.test/a:1", "when its turn comes").Stdout)
	pluginSays(t, c, []string{"replace", last, "--yes", "--no-wait"}, 1, "would erase the disk again", parent)
	pluginSays(t, c, []string{"replace", "-l", selector + ",!other", "--yes", "--no-wait"}, 1, "would erase the disk again", parent)
	wantOperations(t, c, last, 0)
	c.Kubectl(t, "delete", "--wait=false", parent)
	pluginSays(t, c, []string{"replace", last}, 1, "ERASES", "add --yes")
}

func TestPluginFollowsACancelledReplace(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	name := declareMetal(t, c, "cancelled", `{pxe: {image: os.test/a:1, netbootImage: os.test/boot:1, `+someLease+`}}`)
	cancelled := func() (*pluginRun, *v1alpha3.MachineOperation) {
		p := startPlugin(t, c, false, "replace", name, "--yes")
		op := p.follows()
		pluginSays(t, c, []string{"replace", name, "--yes"}, 1, "would erase the disk again", op.Name)
		pluginSays(t, c, []string{"remove", name}, 1, "no host to reset", "ends its HostReplace")
		succeed(t, c.Client.Patch(t.Context(), op, mergePatch(`{"metadata": {"finalizers": ["`+v1alpha3.FinalizerBootMedia+`"]}}`)))
		succeed(t, c.Client.Delete(t.Context(), op))
		p.shows("the only eligible disk gets os.test/a:1, by PXE", "power it on", "It stays until")
		return p, op
	}
	release := mergePatch(`{"metadata": {"finalizers": null}}`)

	p, op := cancelled()
	succeed(t, c.Client.Status().Patch(t.Context(), op, mergePatch(`{"status": {"phase": "InProgress", "message": "ejecting the media"}}`)))
	p.shows("ejecting the media")
	succeed(t, c.Client.Patch(t.Context(), op, release))
	p.ends(1, "was cancelled: somebody deleted")

	p, op = cancelled()
	succeed(t, p.cmd.Process.Signal(os.Interrupt))
	p.ends(1, "still being put in order", "kubectl wait --for delete")
	succeed(t, c.Client.Patch(t.Context(), op, release))

	pluginSays(t, c, []string{"remove", name, "--yes"}, 0, "neither erased nor powered off", "Deleted machine/"+name)
}

func TestPluginRemoveResumes(t *testing.T) {
	c := lab.API(t)
	w := newWorker(t, c, "leaving", jointoken.Spec{})
	pluginSays(t, c, []string{"remove", w.name, "--yes", "--timeout=200ms"}, 1, "no Machine was deleted")
	pluginSays(t, c, []string{"remove", w.name, "--yes", "--purge"}, 1, "other parameters")
	p := startPlugin(t, c, false, "remove", w.name, "--yes")
	op := p.follows()
	wantOperations(t, c, w.name, 1)
	w.carriesOutReset(t, op)
	p.ends(0, "the data is kept", "Deleted machine/"+w.name)
	succeed(t, isGone(t, c, machineNamed(w.name)))
	succeed(t, isGone(t, c, nodeNamed(w.name)))
}

func TestPluginRemoveKeepsWhatWasNotReset(t *testing.T) {
	c := lab.API(t)
	group := newPool(t, c, 2)
	good, bad, spare, label := group.workers[0], group.workers[1], freshName("z-spare"), "pool="+group.label["pool"]
	declareMachine(t, c, spare, "{}")
	c.Kubectl(t, "label", "machine", spare, label)

	p := startPlugin(t, c, false, "remove", "-l", label, "--max-unavailable=2", "--yes")
	parent := p.follows()
	group.await(t, parent, "rrw")
	p.shows("0/3 complete, 2 running")
	good.carriesOutReset(t, group.children(t, parent)[good.name])
	group.ends(t, parent, 1, opFailed)
	p.ends(1, bad.name+" failed: the agent's last word", good.name+": the data is kept", "kept Machine "+bad.name)
	succeed(t, isGone(t, c, machineNamed(good.name)))
	succeed(t, isGone(t, c, machineNamed(spare)))
	bad.hasNode(t)

	pluginSays(t, c, []string{"remove", "-l", label, "--skip-reset", "--yes"}, 0, "Deleted node/"+bad.name, "Deleted machine/"+bad.name)
	succeed(t, isGone(t, c, machineNamed(bad.name)))
	succeed(t, isGone(t, c, nodeNamed(bad.name)))
}

func TestPluginWithoutAController(t *testing.T) {
	c := lab.NewControlPlane(t)
	c.Install(t)

	t.Run("install repairs a binding", func(t *testing.T) {
		const binding = "validatingadmissionpolicybinding/berth-agent"
		spec := func() string { return c.Kubectl(t, "get", binding, "-o", "jsonpath={.spec}") }
		want := spec()
		c.Kubectl(t, "patch", binding, "--type=merge", "-p", `{"spec": {"validationActions": ["Warn"], "matchResources": {"objectSelector": {"matchLabels": {"a": "b"}}}}}`)
		c.Install(t)
		if got := spec(); got != want {
			t.Errorf("want %s, got %s", want, got)
		}
	})

	t.Run("remove deletes only the Machine's own Node", func(t *testing.T) {
		for name, mark := range map[string]string{"own": "sha256:aa", "foreign": ""} {
			declareMachine(t, c, name, "{}")
			succeed(t, applyStatus(t, c.Client, "test", name, `{identity: {keyHash: "sha256:aa"}, bootstrap: {nodeName: `+name+`-node}, conditions: [`+
				conditionYAML("AgentBootstrapped", "False", v1alpha3.ReasonReset, "")+"]}"))
			n := nodeNamed(name + "-node")
			n.Annotations = map[string]string{v1alpha3.AnnotationKeyHash: mark}
			register(t, c, c.Client, n)
			pluginSays(t, c, []string{"remove", name, "--yes"}, 0, "no host to reset", "Deleted machine/"+name)
		}
		if got := c.Kubectl(t, "get", "nodes,machines,mop", "-o", "name"); strings.TrimSpace(got) != "node/foreign-node" {
			t.Errorf("want only the foreign Node left, got %s", got)
		}
	})

	t.Run("the wait outlasts an outage", func(t *testing.T) {
		declareMachine(t, c, "patient", "{}")
		p := startPlugin(t, c, false, "node-reboot", "patient")
		op := p.follows()
		p.shows("Waiting for the host")
		c.StopAPIServer(t)
		p.shows("trying again")
		c.StartAPIServer(t)
		op.Status = operation.Progress{Phase: opComplete, Reason: "Succeeded", Message: "back again", Ended: op.CreationTimestamp.Time}.Status(op)
		lab.Await(t, "the status to be written", func() error { return c.Client.Status().Update(t.Context(), op) })
		p.ends(0, "is complete: back again")
	})
}
