package api_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/test/lab"
)

const (
	opInProgress = v1alpha3.OperationPhaseInProgress
	opComplete   = v1alpha3.OperationPhaseComplete
	opFailed     = v1alpha3.OperationPhaseFailed
)

type opSpec = v1alpha3.MachineOperationSpec

// worker is a member whose Node is Ready, and whose agent the test plays.
type worker struct {
	member
	c *lab.ControlPlane
}

func newWorker(t *testing.T, c *lab.ControlPlane, prefix string, spec jointoken.Spec) worker {
	t.Helper()
	w := worker{newMember(t, c, prefix, spec), c}
	w.comesUp(t)
	return w
}

func (w worker) comesUp(t *testing.T) {
	t.Helper()
	register(t, w.c, w.kubelet, nodeNamed(w.name))
	w.says(t, "True", v1alpha3.ReasonSucceeded)
	w.nodeIs(t, corev1.ConditionTrue)
	awaitPhase(t, w.c, w.name, v1alpha3.MachinePhaseReady, "")
	awaitNode(t, w.c, w.name, "its mark", func(n *corev1.Node) bool { return n.Annotations[v1alpha3.AnnotationKeyHash] != "" })
}

func (w worker) says(t *testing.T, bootstrapped, reason string) {
	t.Helper()
	succeed(t, applyStatus(t, w.agent, "berth-agent", w.name, "{conditions: ["+conditionYAML("AgentBootstrapped", bootstrapped, reason, "")+"]}"))
}

func (w worker) nodeIs(t *testing.T, ready corev1.ConditionStatus) {
	t.Helper()
	patch := fmt.Sprintf(`{"status":{"conditions":[{"type":"Ready","status":%q,"lastHeartbeatTime":%[2]q,"lastTransitionTime":%[2]q}]}}`, ready, time.Now().UTC().Format(time.RFC3339))
	succeed(t, w.kubelet.Status().Patch(t.Context(), nodeNamed(w.name), mergePatch(patch)))
}

func (w worker) apply(t *testing.T, op *v1alpha3.MachineOperation, status v1alpha3.MachineOperationStatus) error {
	body, err := json.Marshal(map[string]any{
		"apiVersion": v1alpha3.GroupVersion.String(), "kind": "MachineOperation", "metadata": map[string]string{"name": op.Name}, "status": status,
	})
	succeed(t, err)
	return w.agent.Status().Patch(t.Context(), op.DeepCopy(), client.RawPatch(types.ApplyPatchType, body), client.FieldOwner("berth-agent"), client.ForceOwnership)
}

func (w worker) reports(t *testing.T, op *v1alpha3.MachineOperation, phase v1alpha3.OperationPhase, message string) {
	t.Helper()
	w.reportsAt(t, op, operation.Drain, phase, message)
}

func (w worker) reportsAt(t *testing.T, op *v1alpha3.MachineOperation, step operation.Step, phase v1alpha3.OperationPhase, message string) {
	t.Helper()
	p := operation.Progress{Phase: phase, Reason: string(phase), Message: message, Step: step, Started: time.Now()}
	if p.Over() {
		p.Ended = time.Now()
	}
	succeed(t, w.apply(t, op, p.Status(op)))
}

func placeOrder(t *testing.T, c *lab.ControlPlane, spec opSpec) *v1alpha3.MachineOperation {
	t.Helper()
	op := &v1alpha3.MachineOperation{ObjectMeta: metav1.ObjectMeta{Name: freshName("order")}, Spec: spec}
	succeed(t, c.Client.Create(t.Context(), op))
	t.Cleanup(func() { succeed(t, client.IgnoreNotFound(c.Client.Delete(context.Background(), op))) })
	return op
}

// awaitOrder waits until a condition of an operation has a reason and says something, and updates op.
func awaitOrder(t *testing.T, c *lab.ControlPlane, op *v1alpha3.MachineOperation, condition, reason, says string) {
	t.Helper()
	lab.Await(t, fmt.Sprintf("%s of %s to be %s with %q", condition, op.Name, reason, says), func() error {
		var now v1alpha3.MachineOperation
		if err := c.Client.Get(t.Context(), client.ObjectKeyFromObject(op), &now); err != nil {
			return err
		}
		*op = now
		if got := meta.FindStatusCondition(op.Status.Conditions, condition); got == nil || got.Reason != reason || !strings.Contains(got.Message, says) {
			return fmt.Errorf("the status is %+v", op.Status)
		}
		return nil
	})
}

func awaitFailure(t *testing.T, c *lab.ControlPlane, op *v1alpha3.MachineOperation, reason, says string) {
	t.Helper()
	awaitOrder(t, c, op, v1alpha3.MachineOperationConditionCompleted, reason, says)
	if op.Status.Phase != opFailed || op.Status.CompletedAt == nil || !meta.IsStatusConditionTrue(op.Status.Conditions, v1alpha3.MachineOperationConditionCompleted) {
		t.Errorf("%s has not failed: %+v", op.Name, op.Status)
	}
}

func awaitGone(t *testing.T, c *lab.ControlPlane, o client.Object) {
	t.Helper()
	lab.Await(t, o.GetName()+" to go", func() error { return isGone(t, c, o) })
}

func TestOperationThatCannotRunFails(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	w, left := newWorker(t, c, "able", jointoken.Spec{}), newWorker(t, c, "left", jointoken.Spec{})
	left.says(t, "False", v1alpha3.ReasonReset)
	late := freshName("late")
	nobody := &metav1.LabelSelector{MatchLabels: map[string]string{"pool": late}}
	nonsense := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "pool", Operator: "Near"}}}
	cases := []struct {
		spec         opSpec
		reason, says string
	}{
		{opSpec{MachineRef: w.name, OperationKind: "HostPowerOff"}, "NoExecutor", "has no spec.host.netboot"},
		{opSpec{MachineRef: w.name, OperationKind: "NodeReboot", Parameters: map[string]string{"drian": "true"}}, "InvalidParameters", "drian"},
		{opSpec{MachineRef: w.name, OperationKind: "NodeReboot", StartDeadlineSeconds: new(int32(1))}, "StartDeadlineExceeded", "within 1s"},
		{opSpec{MachineRef: "no-such", OperationKind: "NodeReboot"}, "MachineNotFound", "no-such does not exist"},
		{opSpec{MachineRef: "not/a name%", OperationKind: "NodeReboot"}, "MachineNotFound", "does not exist"},
		{opSpec{MachineRef: left.name, OperationKind: "AgentReset"}, "HostReset", "was reset"},
		{opSpec{MachineSelector: nobody, OperationKind: "NodeReboot"}, "NoTargets", "matches no Machine"},
		{opSpec{MachineSelector: nonsense, OperationKind: "NodeReboot"}, "InvalidSelector", "Near"},
		// Its Machine is applied just after it.
		{opSpec{MachineRef: late, OperationKind: "NodeReboot"}, "NoHost", "berth join"},
	}
	var ops []*v1alpha3.MachineOperation
	for _, tc := range cases {
		ops = append(ops, placeOrder(t, c, tc.spec))
	}
	succeed(t, c.Client.Create(t.Context(), machineNamed(late)))
	for i, tc := range cases {
		awaitFailure(t, c, ops[i], tc.reason, tc.says)
	}
	awaitEvent(t, c, ops[0].Name, "Failed")
}

func TestOperationIsFollowedToItsEnd(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	w := newWorker(t, c, "reboot", jointoken.Spec{})
	op := placeOrder(t, c, opSpec{MachineRef: w.name, OperationKind: "HostSoftReboot", TTLSecondsAfterFinished: new(int32(0))})
	awaitOrder(t, c, op, "Completed", "Pending", "waiting for the agent")

	w.reports(t, op, opInProgress, "draining")
	w.nodeIs(t, corev1.ConditionUnknown)
	awaitPhase(t, c, w.name, v1alpha3.MachinePhaseRebooting, op.Name)
	w.reports(t, op, opFailed, "it did not come back")
	awaitPhase(t, c, w.name, v1alpha3.MachinePhaseFailed, "silent")
	awaitGone(t, c, op)
	awaitEvent(t, c, op.Name, "Started")
	awaitEvent(t, c, op.Name, "Failed")
}

func TestOperationFailsWhenItsHostGoes(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	for reason, leave := range map[string]func(worker){
		"MachineDeleted": func(w worker) { succeed(t, c.Client.Delete(t.Context(), machineNamed(w.name))) },
		"HostReset":      func(w worker) { w.says(t, "False", v1alpha3.ReasonReset) },
	} {
		w := newWorker(t, c, "goes", jointoken.Spec{})
		op := placeOrder(t, c, opSpec{MachineRef: w.name, OperationKind: "NodeReboot"})
		w.reports(t, op, opInProgress, "draining")
		leave(w)
		awaitFailure(t, c, op, reason, "while this ran")
		if op.Status.StartedAt == nil || op.Status.Targets[0].Stage != "Drain" {
			t.Errorf("the failure hides how far it got: %+v", op.Status)
		}
	}
}

func TestOperationThatGitOpsTracksOutlivesItsTTL(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	w := newWorker(t, c, "gitops", jointoken.Spec{})
	for tool, mark := range map[string]string{
		"Argo CD": `{"metadata":{"annotations":{"argocd.argoproj.io/tracking-id":%s}}}`,
		"Flux":    `{"metadata":{"labels":{"kustomize.toolkit.fluxcd.io/name":%s}}}`,
	} {
		op := placeOrder(t, c, opSpec{MachineRef: w.name, OperationKind: "AgentUpgrade", TTLSecondsAfterFinished: new(int32(0))})
		succeed(t, c.Client.Patch(t.Context(), op, mergePatch(fmt.Sprintf(mark, `"fleet"`))))
		w.reports(t, op, opComplete, "done")
		awaitOrder(t, c, op, "TTLIgnored", "TrackedByGitOps", tool)
		awaitEvent(t, c, op.Name, "Completed")

		w.reports(t, op, opComplete, "said once more")
		const says = "only the condition Completed"
		wantForbidden(t, "dropping it", w.agent.Status().Patch(t.Context(), op.DeepCopy(), mergePatch(`{"status":{"conditions":null}}`)), says)
		op.Status.Conditions = []metav1.Condition{{Type: "NodeRemoved", Status: "True", Reason: "Claimed", LastTransitionTime: metav1.Now()}}
		wantForbidden(t, "adding another", w.apply(t, op, op.Status), says)

		succeed(t, c.Client.Patch(t.Context(), op, mergePatch(fmt.Sprintf(mark, "null"))))
		awaitGone(t, c, op)
	}
}
