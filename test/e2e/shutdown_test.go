package e2e_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-project/berth/test/lab"
)

// The folder in which pods note their starts and ends, as the machine and the host see it.
const (
	diaryDir    = "/diary"
	diaryOnHost = "/var/lib/berth/data/root" + diaryDir + "/"
)

// diarist is a script that notes its start, and on SIGTERM runs last and, if that succeeds, notes its end.
func diarist(name, last string) string {
	return fmt.Sprintf(`trap '%[2]s && echo %[1]s ended >>%[3]s/ends; exit 0' TERM
		echo >>%[3]s/%[1]s; while :; do sleep 86400 & wait; done`, name, last, diaryDir)
}

// slowWriter needs time, the network and its volume after SIGTERM.
var slowWriter = diarist("writer", "sleep 2 && ping -c 1 "+lab.Gateway+" && test -s /var/run/secrets/kubernetes.io/serviceaccount/token")

func startDiarist(t *testing.T, h *lab.TestHost, grace int64, script string) *corev1.Pod {
	t.Helper()
	pod := h.Cluster.NewPod(h.Name(), "sh", "-c", script)
	pod.Spec.TerminationGracePeriodSeconds = &grace
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "diary", MountPath: diaryDir}}
	pod.Spec.Volumes = []corev1.Volume{{Name: "diary", VolumeSource: corev1.VolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: diaryDir, Type: new(corev1.HostPathDirectoryOrCreate)},
	}}}
	return h.Cluster.StartPod(t, pod)
}

// awaitStarts waits until each diarist has started so many times, and so is ready for a signal.
func awaitStarts(t *testing.T, h *lab.TestHost, times int, names ...string) {
	t.Helper()
	for _, name := range names {
		lab.Await(t, fmt.Sprintf("start %d of %s", times, name), func() error {
			if got := strings.Count(h.Run("cat", diaryOnHost+name).Stdout, "\n"); got != times {
				return fmt.Errorf("it has started %d times", got)
			}
			return nil
		})
	}
}

// wantEnds checks which diarists have ended gracefully since the last call, and in which order.
func wantEnds(t *testing.T, h *lab.TestHost, names ...string) {
	t.Helper()
	text := h.Run("cat", diaryOnHost+"ends").Stdout
	if got := strings.Fields(strings.ReplaceAll(text, " ended", "")); !slices.Equal(got, names) {
		t.Fatalf("these ended gracefully: %q, want %q\n%s", got, names, h.Berth("logs", "machine").Stdout)
	}
	h.MustRun("rm", "-f", diaryOnHost+"ends")
}

// awaitRestarted waits until the cluster knows a pod to run again.
func awaitRestarted(t *testing.T, h *lab.TestHost, pod *corev1.Pod) {
	t.Helper()
	lab.Await(t, "pod "+pod.Name+" to be reported as restarted", func() error {
		if h.Cluster.AwaitPod(t, pod); pod.Status.Phase != corev1.PodRunning || pod.Status.ContainerStatuses[0].RestartCount == 0 {
			return fmt.Errorf("its status is %+v", pod.Status)
		}
		return nil
	})
}

// stopMachine runs systemctl's stop or restart. It returns the log of the stop, which must have ended without systemd's help.
func stopMachine(t *testing.T, h *lab.TestHost, verb string) string {
	t.Helper()
	invocation := strings.TrimSpace(h.MustRun("systemctl", "show", "--value", "--property=InvocationID", "berth-machine"))
	h.MustRun("systemctl", verb, "berth-machine")
	h.MustRun("journalctl", "--sync")
	log := h.MustRun("journalctl", "--output=short-precise", "_SYSTEMD_INVOCATION_ID="+invocation, "+", "INVOCATION_ID="+invocation)
	if strings.Contains(log, "timed out") {
		t.Errorf("systemd had to end the stop:\n%s", log)
	}
	t.Log(log)
	return log
}

func TestPodsEndGracefully(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.Pulled())
	h.Join()
	// It ends at once when asked, so it ends after the writer only if it is asked later.
	h.Cluster.Apply(t, fmt.Sprintf(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: %[1]s, namespace: default}, spec: {
  selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}}, spec: {
    nodeSelector: {kubernetes.io/hostname: %[1]s},
    containers: [{name: main, image: %[2]q, command: [sh, -c, %[3]q], volumeMounts: [{name: diary, mountPath: %[4]s}]}],
    volumes: [{name: diary, hostPath: {path: %[4]s, type: DirectoryOrCreate}}]}}}}`,
		h.Name(), h.Cluster.Busybox, diarist("driver", "true"), diaryDir))
	t.Cleanup(func() {
		h.Cluster.TryKubectl("", "delete", "daemonset", "--namespace=default", "--wait=false", h.Name())
	})
	writer := startDiarist(t, h, 60, slowWriter)
	awaitStarts(t, h, 1, "writer", "driver")

	h.MustRun("systemctl", "stop", "berth-agent")
	if log := stopMachine(t, h, "restart"); strings.Contains(log, "level=WARN") {
		t.Errorf("the stop of a healthy machine had trouble:\n%s", log)
	}
	wantEnds(t, h, "writer", "driver")
	awaitStarts(t, h, 2, "writer", "driver")

	h.Reboot()
	wantEnds(t, h, "writer", "driver")
	awaitStarts(t, h, 3, "writer", "driver")
	awaitRestarted(t, h, writer)
}

// setShutdownGrace changes the setting under a running machine.
func setShutdownGrace(t *testing.T, h *lab.TestHost, seconds int) {
	t.Helper()
	h.WriteFile("/etc/berth/config.d/grace.yaml", fmt.Sprintf("node: {shutdownGrace: %ds}\n", seconds), 0o600)
	h.MustRun("systemctl", "restart", "berth-agent")
	lab.Await(t, "the cap to be committed", func() error {
		return h.Run("grep", "-q", fmt.Sprintf(`"shutdownGraceSeconds": %d`, seconds), "/var/lib/berth/committed.json").Err()
	})
}

func TestNothingHangsAStop(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.StateDisk(1<<30))
	// The stop outlasts this timeout, as one with a long grace period outlasts the unit's own.
	h.WriteFile("/etc/systemd/system/berth-machine.service.d/short.conf", "[Service]\nTimeoutStopSec=10\n", 0o644)
	h.Join()
	setShutdownGrace(t, h, 5)
	startDiarist(t, h, 60, slowWriter)
	stubborn := startDiarist(t, h, 1<<40, "trap '' TERM; echo >>"+diaryDir+"/stubborn; while :; do sleep 86400; done")
	awaitStarts(t, h, 1, "writer", "stubborn")

	// Nobody reads this FUSE connection, so all that touches the mount waits, as ls does.
	const dead = "/var/lib/kubelet/plugins/dead"
	wantSuccess(t, h.Berth("shell", "systemd-run", "sh", "-ec", `
		test -e /dev/fuse || mknod /dev/fuse c 10 229
		mkdir -p `+dead+`
		exec 3<>/dev/fuse
		mount --internal-only --no-canonicalize -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 dead `+dead+`
		echo >>`+diaryDir+`/reader
		ls `+dead+` || echo reader ended >>`+diaryDir+`/ends`))
	awaitStarts(t, h, 1, "reader")

	// This unit never stops, so the machine does not power off.
	wantSuccess(t, h.Berth("shell", "systemd-run", "--property=KillSignal=SIGCONT", "--property=TimeoutStopSec=infinity", "sleep", "infinity"))
	// The agent would start the machine again.
	h.MustRun("systemctl", "stop", "berth-agent")
	// On a full disk, a file that has its first block can still grow a little.
	h.WriteFile(diaryOnHost+"ends", "\n", 0o644)
	wantText(t, "filling the disk", h.Run("sh", "-c", "cat /dev/zero >/var/lib/berth/filler").Stderr, "No space left")

	wantText(t, "the log", stopMachine(t, h, "stop"),
		"cuts a grace period short", stubborn.Name, `"forcing off a dead mount" path=`+dead, "kill the machine")
	wantEnds(t, h, "writer", "reader")
	h.MustRun("rm", "/var/lib/berth/filler")
	h.MustRun("systemctl", "start", "berth-machine", "berth-agent")
	awaitStarts(t, h, 2, "writer", "stubborn")
	awaitRestarted(t, h, stubborn)
}

func TestStopWithoutContainerd(t *testing.T) {
	t.Parallel()
	lab.Long(t)
	h := lab.Host(t, lab.Pulled())
	h.Join()
	writer := startDiarist(t, h, 60, slowWriter)
	awaitStarts(t, h, 1, "writer")

	wantSuccess(t, h.Berth("shell", "systemctl", "kill", "--signal=STOP", "--kill-who=main", "containerd"))
	wantText(t, "the log with containerd hung", stopMachine(t, h, "restart"), "restart containerd")
	wantEnds(t, h, "writer")
	awaitStarts(t, h, 2, "writer")

	// This containerd cannot be started again before the next boot.
	wantSuccess(t, h.Berth("shell", "sh", "-ec", `mount --bind /usr/bin/false "$(command -v containerd)"; systemctl stop containerd`))
	stopMachine(t, h, "restart")
	wantEnds(t, h, "writer")
	awaitStarts(t, h, 3, "writer")
	awaitRestarted(t, h, writer)
}
