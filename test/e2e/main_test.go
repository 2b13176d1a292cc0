// Package e2e_test runs the built programs on hosts with a real systemd, kubelet and TPM emulator.
package e2e_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/status"
	"github.com/berth-project/berth/test/lab"
)

func TestMain(m *testing.M) {
	// The lab has its own queue, which long tests can pass. Go's would hold them back.
	if err := flag.Set("test.parallel", "1000"); err != nil {
		panic(err)
	}
	lab.Main(m)
}

func decode[T any](t *testing.T, r lab.Result) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), &value); err != nil {
		t.Fatalf("the output is not JSON: %v\n%s\n%s", err, r.Stdout, r.Stderr)
	}
	return value
}

func hostStatus(t *testing.T, h *lab.TestHost) status.Host {
	t.Helper()
	return decode[status.Host](t, h.Berth("status", "-o", "json"))
}

func wantText(t *testing.T, what, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%s lacks %q:\n%s", what, part, got)
		}
	}
}

// wantFailure checks that a command failed, and said each of these things.
func wantFailure(t *testing.T, r lab.Result, parts ...string) {
	t.Helper()
	if r.Code != 1 {
		t.Fatalf("exit status %d, want 1\n%s%s", r.Code, r.Stdout, r.Stderr)
	}
	wantText(t, "the output", r.Stdout+r.Stderr, parts...)
}

func wantSuccess(t *testing.T, r lab.Result) lab.Result {
	t.Helper()
	if r.Code != 0 {
		t.Fatalf("exit status %d\n%s%s", r.Code, r.Stdout, r.Stderr)
	}
	return r
}

// applyMachine makes the host's Machine, with a spec in YAML's flow style.
func applyMachine(t *testing.T, h *lab.TestHost, spec string) {
	t.Helper()
	h.Cluster.Apply(t, fmt.Sprintf("{apiVersion: %s, kind: Machine, metadata: {name: %s}, spec: %s}", v1alpha3.GroupVersion, h.Name(), spec))
}

// withHostPath mounts a folder of the machine at the same path in a pod.
func withHostPath(pod *corev1.Pod, path string) *corev1.Pod {
	pod.Spec.Volumes = []corev1.Volume{{Name: "host", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}}}}
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "host", MountPath: path}}
	return pod
}

func awaitPhase(h *lab.TestHost, phase v1alpha3.MachinePhase) *v1alpha3.Machine {
	return h.AwaitMachine("phase "+string(phase), func(m *v1alpha3.Machine) error {
		if m.Status.Phase != phase {
			return fmt.Errorf("it is %s: %s", m.Status.Phase, m.Status.Message)
		}
		return nil
	})
}

func awaitCondition(h *lab.TestHost, conditionType string, want metav1.ConditionStatus, reason string) metav1.Condition {
	var found *metav1.Condition
	h.AwaitMachine(fmt.Sprintf("%s to be %s/%s", conditionType, want, reason), func(m *v1alpha3.Machine) error {
		if found = meta.FindStatusCondition(m.Status.Conditions, conditionType); found == nil || found.Status != want || found.Reason != reason {
			return fmt.Errorf("it is %+v", found)
		}
		return nil
	})
	return *found
}

// awaitProblem waits until `berth status` gives a reason, and returns the message.
func awaitProblem(t *testing.T, h *lab.TestHost, reason string) (message string) {
	t.Helper()
	lab.Await(t, "berth status to show "+reason, func() error {
		problems := hostStatus(t, h).Problems
		i := slices.IndexFunc(problems, func(p status.Problem) bool { return p.Reason == reason })
		if i < 0 {
			return fmt.Errorf("it shows %+v", problems)
		}
		message = problems[i].Message
		return nil
	})
	return message
}

// awaitWell waits until the Node, the Machine and the host all say that nothing is wrong.
func awaitWell(t *testing.T, h *lab.TestHost) {
	t.Helper()
	h.AwaitReady()
	awaitPhase(h, v1alpha3.MachinePhaseReady)
	lab.Await(t, "berth status to show no problem", func() error {
		if s := hostStatus(t, h); s.State != status.Ready || len(s.Problems) > 0 {
			return fmt.Errorf("it is %s: %+v", s.State, s.Problems)
		}
		return nil
	})
}

// wantNoToken searches all that a join writes, and the journal.
func wantNoToken(t *testing.T, h *lab.TestHost, token lab.Token) {
	t.Helper()
	found := h.Run("grep", "-rlsF", "--devices=skip", "--exclude-dir=store", "--exclude-dir=io.containerd.*", "--exclude-dir=opt",
		token.Token, "/etc", "/run/berth", "/var/lib/berth").Stdout
	if found != "" || strings.Contains(h.MustRun("journalctl", "--no-pager"), token.Token) {
		t.Errorf("the join token is still on the host, in the journal or in: %s", found)
	}
}
