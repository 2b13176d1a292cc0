package e2e_test

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/test/lab"
)

// brokenRunc fails as runc does, with the cause in the log file that it is given.
const brokenRunc = `#!/bin/sh
[ "$1" = --version ] && exec echo runc version 1.1.15
while [ $# -gt 1 ]; do
	[ "$1" = --log ] && echo '{"level": "error", "msg": "the sandpit is out of sand"}' >"$2"
	shift
done
exit 1
`

const suddenDeath = "sleep 10\n" + wreckRecords + "echo 'the reactor has melted'; journalctl --sync; systemctl poweroff --force --force"

func TestBadVersionsHurtOneHost(t *testing.T) {
	f := newFleet(t, "bad", 3)
	good := f.join(f.release("good"))
	keepers := f.startKeepers()

	for _, bad := range []struct {
		name, reason string
		files        []lab.File
		says         []string
	}{
		{"no-init", operation.ReasonRejected, []lab.File{{Path: "/usr/sbin/.wh.init"}, {Path: "/usr/lib/systemd/.wh.systemd"}}, []string{"systemd"}},
		{"kubelet", operation.ReasonRolledBack, []lab.File{brokenKubelet("")}, []string{"kubelet", "the flux capacitor is missing"}},
		{"runtime", operation.ReasonRolledBack, []lab.File{{Path: "/usr/sbin/runc", Content: brokenRunc, Mode: 0o755}}, []string{"sandbox", "out of sand"}},
		{"machine", operation.ReasonRolledBack, service("melt", suddenDeath), []string{"ended by itself", "the reactor has melted"}},
	} {
		bootIDs, booted := map[*lab.TestHost]string{}, map[*lab.TestHost]int{}
		for _, h := range f.hosts {
			bootIDs[h], booted[h] = machineBootID(t, h), len(boots(h))
		}
		// No bad version gets to the end of the settling time, so it costs nothing.
		version := f.edit(f.release(bad.name, bad.files...), settleFor(60))
		first := f.awaitOutcome(bad.reason, bad.says...)
		wantText(t, "RolledOut", f.awaitRollout(v1alpha3.RolloutHalted, v1alpha3.RolloutCounts{Failed: 1, Waiting: 2}), first.Name())
		wantText(t, "the version's condition", f.Kubectl(t, "get", "mcv", version, "-o", `jsonpath={.status.conditions[?(@.type=="Failed")]}`),
			`"status":"True"`, first.Name(), bad.says[0])
		wantFailure(t, f.Plugin(t, "rollout", "status", f.name), first.Name(), bad.says[0])

		awaitVersion(first, good)
		awaitNetwork(t, first)
		if bad.reason == operation.ReasonRolledBack {
			if got := slices.Compact(boots(first)[booted[first]:]); !slices.Equal(got, []string{bad.name, "good"}) {
				t.Errorf("for the bad %s, %s has booted %q", bad.name, first.Name(), got)
			}
			delete(bootIDs, first)
			keepers.wantKept(first)
		}
		f.wantNoNewOperation()
		for h, id := range bootIDs {
			if machineBootID(t, h) != id {
				t.Errorf("the bad %s has restarted the machine of %s", bad.name, h.Name())
			}
		}
	}

	wantSuccess(t, f.Plugin(t, "rollout", "undo", f.name))
	f.awaitRolledOut(good)
	f.wantNoNewOperation()

	// A new halt, so that it is the mended template that ends it.
	f.edit(use(lab.Image{Ref: f.NodeImageRef(f.name + "-no-init")}, "no-init"))
	f.awaitOutcome(operation.ReasonRejected)
	f.awaitRollout(v1alpha3.RolloutHalted, v1alpha3.RolloutCounts{Failed: 1, Waiting: 2})
	f.awaitRolledOut(f.edit(f.release("mended"), settleFor(2), func(s *spec) { s.UpdateStrategy.MaxUnavailable = new(intstr.FromString("100%")) }))
	for _, h := range f.hosts {
		wantText(t, "the release", inMachine(t, h, "cat", "/etc/release"), "mended")
		keepers.wantKept(h)
	}
}

// keepers knows what each host had stored and pulled before any update.
type keepers struct {
	*fleet
	pulls map[*lab.TestHost][]string
}

func (f *fleet) runKeeper(h *lab.TestHost, script string) {
	f.t.Helper()
	pod := withHostPath(f.NewPod(h.Name(), "sh", "-ec", script+"; trap exit TERM; sleep 3600 & wait"), "/stock")
	pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{
		Exec: &corev1.ExecAction{Command: []string{"grep", "-qx", h.Name(), "/stock/owner"}},
	}}
	f.must(f.Client.Delete(f.t.Context(), f.StartPod(f.t, pod)))
}

func (f *fleet) startKeepers() keepers {
	k := keepers{f, map[*lab.TestHost][]string{}}
	for _, h := range f.hosts {
		f.runKeeper(h, "echo "+h.Name()+" >/stock/owner")
		k.pulls[h] = podImageRequests(h)
		wantText(f.t, "the host's requests", strings.Join(k.pulls[h], "\n"), "/busybox/", "/sandbox/", "/kube-proxy/blobs/")
	}
	return k
}

// wantKept checks that a new pod finds its data, and that no pod's image has been asked for again.
func (k keepers) wantKept(h *lab.TestHost) {
	k.t.Helper()
	k.runKeeper(h, "true")
	if again := podImageRequests(h)[len(k.pulls[h]):]; len(again) > 0 {
		k.t.Errorf("%s has pulled again: %q", h.Name(), again)
	}
}

func podImageRequests(h *lab.TestHost) []string {
	return slices.DeleteFunc(h.RegistryRequests(), func(r string) bool { return strings.Contains(r, " /v2/node/") || strings.HasSuffix(r, " /v2/") })
}

func TestUpdatesWithTheAPIServerOutOfReach(t *testing.T) {
	const healthTimeout = 30
	f := newFleet(t, "cut-off", 1)
	h := f.hosts[0]
	first := f.join(f.release("first"), withoutDrain, func(s *spec) { s.UpdateStrategy.HealthTimeoutSeconds = new(int32(healthTimeout)) })
	server, err := url.Parse(f.APIServer)
	f.must(err)

	// cutOff begins an update, and cuts the link while a pod holds up the stop of the old slot.
	cutOff := func(change func(*spec)) (version string, op *v1alpha3.MachineOperation) {
		t.Helper()
		pod := f.NewPod(h.Name(), "sh", "-c", `trap 'until rm /shared/go; do sleep 0.2; done; exit' TERM; sleep 3600 & wait`)
		pod.Spec.TerminationGracePeriodSeconds, pod.Spec.RestartPolicy = new(int64(100)), corev1.RestartPolicyNever
		f.StartPod(t, withHostPath(pod, "/shared"))
		version = f.edit(change)
		op, _ = f.newOperation()
		awaitOutput(t, "stop the workloads", func() lab.Result {
			return h.Run("sh", "-c", "journalctl --output=cat --lines=1 --unit="+hostpath.MachineUnit)
		})
		// The host's own nft cannot work beside kube-proxy's rules.
		inMachine(t, h, "nft", "add table ip cut; add chain ip cut out { type filter hook output priority 0; }; "+
			"add rule ip cut out ip daddr "+lab.Gateway+" tcp dport "+server.Port()+" reject with tcp reset")
		h.WriteFile(hostpath.DefaultState.Root()+"/shared/go", "", 0o644)
		return version, op
	}
	mend := func(op *v1alpha3.MachineOperation) {
		t.Helper()
		if awaitOperation(t, h, op, "to be read", func() bool { return true }); op.Status.IsTerminal() {
			t.Fatalf("the operation has ended without the link: %s", op.Status.Message)
		}
		lab.Await(t, "the link to be mended", func() error { return h.Berth("shell", "nft", "delete table ip cut").Err() })
	}

	_, op := cutOff(f.release("bad", brokenKubelet("")))
	awaitBoots(t, h, "first", "bad", "first")
	awaitOutput(t, "ok", func() lab.Result { return h.Run("curl", "-sS", "127.0.0.1:10248/healthz") })
	mend(op)
	f.awaitEnd(op, operation.ReasonRolledBack, "the flux capacitor is missing")
	awaitVersion(h, first)
	awaitNetwork(t, h)

	good, op := cutOff(f.release("good"))
	awaitBoots(t, h, "first", "bad", "first", "good")
	began := time.Now()
	lab.Await(t, "the trial to outlast its time", func() error {
		wantBoots(t, h, "first", "bad", "first", "good")
		if left := (healthTimeout+8)*time.Second - time.Since(began); left > 0 {
			return fmt.Errorf("%s is left", left)
		}
		return nil
	})
	wantText(t, "berth status", h.Berth("status").Stdout, good, "API server")
	awaitVersion(h, first)
	mend(op)
	f.awaitEnd(op, v1alpha3.ReasonSucceeded)
	f.awaitRolledOut(good)
	wantBoots(t, h, "first", "bad", "first", "good")
}
