package vm

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/test/lab"
)

// spoiler leaves a record that no kubelet can start on, as one of a later format would be.
const spoiler = `[Service]
ExecStartPre=sh -c 'echo later >/var/lib/kubelet/cpu_manager_state; sync /var/lib/kubelet/cpu_manager_state'
`

func TestPowerCutsInARepave(t *testing.T) {
	c := lab.Shared(t)
	good := c.PushNodeImage(t, "good", lab.File{Path: "/etc/version", Content: "good"})
	bad := c.PushNodeImage(t, "bad", lab.File{Path: "/etc/version", Content: "bad"},
		lab.File{Path: "/usr/lib/systemd/system/kubelet.service.d/spoiler.conf", Content: spoiler})
	h := lab.Host(t, lab.VM())
	h.Join()
	dataIsIntact := keepData(t, h)

	// After a cut the agent waits for the test, which so sees what the cut has left.
	const resume = "/run/resume"
	h.WriteFile(hostpath.UnitDir+"/"+hostpath.AgentUnit+".d/hold.conf", "[Unit]\nConditionPathExists="+resume+"\n", 0o644)
	h.MustRun("sh", "-c", "touch "+resume+"; sync")
	startAgent := func() { h.Start("sh", "-c", "touch "+resume+"; systemctl start "+hostpath.AgentUnit) }
	runs := func(version string) {
		t.Helper()
		awaitOutput(t, "the machine to run", "version "+version+".", func() lab.Result {
			return h.Berth("shell", "sh", "-c", `echo "version $(cat /etc/version 2>/dev/null || echo first)."`)
		})
	}

	t.Log("A cut just before the commit, while the checkpoint is being saved.")
	op := newRepave(t, h, good)
	h.CutPowerWhen(func() { create(t, c, op) }, state.Checkpoint())
	h.PowerCycle()
	if strings.Contains(h.ReadFile(state.Committed()), good.Ref) {
		t.Log("The commit was quicker than the cut.")
		runs("good")
	} else {
		runs("first")
	}

	t.Log("A cut just after the commit, as the new slot is first mounted.")
	h.CutPowerWhen(startAgent, state.Slots()+"/b/work/work")
	h.PowerCycle()
	runs("good")
	startAgent()
	awaitEnd(t, c, op, v1alpha3.OperationPhaseComplete, v1alpha3.ReasonSucceeded)
	dataIsIntact()

	t.Log("A cut in a rollback, while the condemned version is being stopped.")
	const condemned = "/run/condemned"
	op = newRepave(t, h, bad)
	h.Start("sh", "-c", `until grep -Eq '"(Condemned|Returning)"' "$1"; do sleep 0.1; done; touch "$2"`, "sh", state.Committed(), condemned)
	h.CutPowerWhen(func() { create(t, c, op) }, condemned)
	h.PowerCycle()
	startAgent()
	awaitEnd(t, c, op, v1alpha3.OperationPhaseFailed, operation.ReasonRolledBack)
	runs("good")
	dataIsIntact()
}

// keepData has a pod write to a hostPath volume, and returns a check that it runs on a Ready node and reads the same.
func keepData(t *testing.T, h *lab.TestHost) (isIntact func()) {
	c := h.Cluster
	pod := c.NewPod(h.Name())
	pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/srv/data"}}}}
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
	c.StartPod(t, pod)
	awaitOutput(t, "the pod to write", "written", func() lab.Result {
		return c.Exec(pod, "sh", "-c", "cd /data && head -c 1000000 /dev/urandom >file && sha256sum file >sum && sync && echo written")
	})
	return func() {
		t.Helper()
		h.AwaitReady()
		awaitOutput(t, "the pod to read its data", "file: OK", func() lab.Result { return c.Exec(pod, "sh", "-c", "cd /data && sha256sum -c sum") })
	}
}

// newRepave gives the host's Machine an image, and returns the operation that would apply it.
func newRepave(t *testing.T, h *lab.TestHost, image lab.Image) *v1alpha3.MachineOperation {
	h.Cluster.Kubectl(t, "patch", "machine", h.Name(), "--type", "merge", "--patch", fmt.Sprintf(`{"spec": {"agent": {"image": %q}}}`, image.Ref))
	h.AwaitMachine("a repave to be pending", func(m *v1alpha3.Machine) error {
		if m.Status.Agent == nil || m.Status.Agent.Pending == nil {
			return errors.New("none is")
		}
		return nil
	})
	return &v1alpha3.MachineOperation{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "repave-"},
		Spec: v1alpha3.MachineOperationSpec{
			MachineRef: h.Name(), OperationKind: v1alpha3.OperationNodeRepave,
			Parameters: map[string]string{operation.ParamDrain: "false", operation.ParamSettle: "1s"},
		},
	}
}

func create(t *testing.T, c *lab.Cluster, op *v1alpha3.MachineOperation) {
	if err := c.Client.Create(t.Context(), op); err != nil {
		t.Fatal(err)
	}
}

func awaitEnd(t *testing.T, c *lab.Cluster, op *v1alpha3.MachineOperation, phase v1alpha3.OperationPhase, reason string) {
	t.Helper()
	lab.Await(t, "the operation to end", func() error {
		if err := c.Client.Get(t.Context(), client.ObjectKeyFromObject(op), op); err != nil || op.Status.IsTerminal() {
			return err
		}
		return errors.New(op.Status.Message)
	})
	t.Log(op.Status.Message)
	if end := meta.FindStatusCondition(op.Status.Conditions, v1alpha3.MachineOperationConditionCompleted); op.Status.Phase != phase || end == nil || end.Reason != reason {
		t.Fatalf("it is %s with %+v, want %s and %s", op.Status.Phase, end, phase, reason)
	}
}
