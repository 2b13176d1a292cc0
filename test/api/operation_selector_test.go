package api_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/test/lab"
)

// pool is workers that share a label, in the order of their names.
type pool struct {
	c       *lab.ControlPlane
	label   map[string]string
	workers []worker
}

func newPool(t *testing.T, c *lab.ControlPlane, size int) pool {
	t.Helper()
	p := pool{c: c, label: map[string]string{"pool": freshName("pool")}}
	for i := range size {
		p.workers = append(p.workers, newWorker(t, c, fmt.Sprint("w", i), jointoken.Spec{Labels: p.label}))
	}
	return p
}

func (p pool) order(t *testing.T, spec opSpec, maxUnavailable string) *v1alpha3.MachineOperation {
	t.Helper()
	spec.MachineSelector = &metav1.LabelSelector{MatchLabels: p.label}
	if maxUnavailable != "" {
		spec.MaxUnavailable = new(intstr.Parse(maxUnavailable))
	}
	return placeOrder(t, p.c, spec)
}

func (p pool) children(t *testing.T, parent *v1alpha3.MachineOperation) map[string]*v1alpha3.MachineOperation {
	t.Helper()
	var list v1alpha3.MachineOperationList
	succeed(t, p.c.Client.List(t.Context(), &list, client.MatchingLabels{v1alpha3.LabelParentUID: string(parent.UID)}))
	byMachine := map[string]*v1alpha3.MachineOperation{}
	for _, child := range list.Items {
		if byMachine[child.Spec.MachineRef] != nil {
			t.Fatalf("%s has two operations", child.Spec.MachineRef)
		}
		byMachine[child.Spec.MachineRef] = &child
	}
	return byMachine
}

// await waits for a parent's turns, written with a letter for each Machine, and updates it.
func (p pool) await(t *testing.T, parent *v1alpha3.MachineOperation, letters string) {
	t.Helper()
	want := ""
	for rest := letters; rest != ""; {
		after := strings.TrimLeft(rest, rest[:1])
		want, rest = fmt.Sprintf("%s%d%s", want, len(rest)-len(after), rest[:1]), after
	}
	lab.Await(t, "the turns "+letters, func() error {
		if err := p.c.Client.Get(t.Context(), client.ObjectKeyFromObject(parent), parent); err != nil || parent.Status.Turns == want {
			return err
		}
		return fmt.Errorf("they are %s: %s", parent.Status.Turns, parent.Status.Message)
	})
	count := func(letter string) int32 { return int32(strings.Count(letters, letter)) }
	if got := *parent.Status.Machines; got != (v1alpha3.OperationCounts{
		Total: int32(len(letters)), Waiting: count("w"), Running: count("r"), Complete: count("c"), Failed: count("f"), Skipped: count("s"),
	}) {
		t.Errorf("%s is counted as %+v", letters, got)
	}
}

func (p pool) ends(t *testing.T, parent *v1alpha3.MachineOperation, i int, phase v1alpha3.OperationPhase) *v1alpha3.MachineOperation {
	t.Helper()
	child := p.children(t, parent)[p.workers[i].name]
	p.workers[i].reports(t, child, phase, "the agent's last word")
	return child
}

func TestOperationSelectorStopsAtTheFirstFailure(t *testing.T) {
	t.Parallel()
	p := newPool(t, lab.API(t), 3)
	parent := p.order(t, opSpec{OperationKind: "NodeReboot", Parameters: map[string]string{"drain": "true"}}, "")
	p.await(t, parent, "rww")
	// Labels no longer matter.
	newWorker(t, p.c, "a-newcomer", jointoken.Spec{Labels: p.label})
	editMachine(t, p.c, p.workers[1].name, `{"metadata":{"labels":null}}`)

	first := p.ends(t, parent, 0, opComplete)
	succeed(t, p.c.Client.Delete(t.Context(), first))
	if !metav1.IsControlledBy(first, parent) || first.Spec.Parameters["drain"] != "true" {
		t.Errorf("the child is %+v", first)
	}
	p.await(t, parent, "crw")
	awaitGone(t, p.c, first)
	p.ends(t, parent, 1, opFailed)
	p.await(t, parent, "cfs")
	awaitFailure(t, p.c, parent, "TargetsFailed", "stopped at the first failure")
	if got := parent.Status.Targets[0]; got.MachineRef != p.workers[1].name || got.Message != "the agent's last word" || len(p.children(t, parent)) != 1 {
		t.Errorf("the targets are %+v, and the children %v", parent.Status.Targets, p.children(t, parent))
	}
}

func TestOperationSelectorCountsFailuresAgainstTheBudget(t *testing.T) {
	t.Parallel()
	p := newPool(t, lab.API(t), 5)
	parent := p.order(t, opSpec{OperationKind: "AgentUpgrade", ContinueOnFailure: true}, "50%")
	p.await(t, parent, "rrwww")
	p.ends(t, parent, 0, opFailed)
	p.await(t, parent, "frwww")
	p.ends(t, parent, 1, opComplete)
	p.await(t, parent, "fcrww")
	succeed(t, p.c.Client.Delete(t.Context(), p.children(t, parent)[p.workers[2].name]))
	p.await(t, parent, "fcfss")
	awaitFailure(t, p.c, parent, "TargetsFailed", "use up all of maxUnavailable (2)")
}

func TestOperationSelectorDoesNotWaitForEver(t *testing.T) {
	t.Parallel()
	p := newPool(t, lab.API(t), 3)
	silent := p.workers[2]
	silent.nodeIs(t, corev1.ConditionUnknown)
	awaitPhase(t, p.c, silent.name, v1alpha3.MachinePhaseFailed, "silent")
	parent := p.order(t, opSpec{OperationKind: "NodeReboot", StartDeadlineSeconds: new(int32(8))}, "")
	p.await(t, parent, "wwr")
	p.ends(t, parent, 2, opComplete)
	awaitOrder(t, p.c, parent, "Blocked", "MachinesUnavailable", silent.name)

	silent.nodeIs(t, corev1.ConditionTrue)
	p.await(t, parent, "rwc")
	p.workers[0].nodeIs(t, corev1.ConditionFalse)
	awaitPhase(t, p.c, p.workers[0].name, v1alpha3.MachinePhaseFailed, "not Ready")
	p.ends(t, parent, 0, opComplete)
	awaitFailure(t, p.c, parent, "BlockedTooLong", p.workers[0].name)
	p.await(t, parent, "csc")
}

func TestOperationSelectorsShareABudget(t *testing.T) {
	t.Parallel()
	p := newPool(t, lab.API(t), 3)
	strict := p.order(t, opSpec{OperationKind: "NodeReboot"}, "1")
	p.await(t, strict, "rww")
	loose := p.order(t, opSpec{OperationKind: "HostSoftReboot"}, "100%")
	awaitOrder(t, p.c, loose, "Blocked", "OtherOperations", strict.Name)
	p.await(t, loose, "www")

	cancelled := p.children(t, strict)[p.workers[0].name]
	succeed(t, p.c.Client.Delete(t.Context(), strict))
	awaitGone(t, p.c, cancelled)
	p.await(t, loose, "rrr")
}

func TestOperationSelectorResetsOneAfterAnother(t *testing.T) {
	t.Parallel()
	p := newPool(t, lab.API(t), 3)
	p.workers[0].says(t, "False", v1alpha3.ReasonReset)
	awaitPhase(t, p.c, p.workers[0].name, v1alpha3.MachinePhasePending, "reset")
	parent := p.order(t, opSpec{OperationKind: "AgentReset", TTLSecondsAfterFinished: new(int32(0))}, "")
	for i, turns := range []string{"wrw", "wcr"} {
		w := p.workers[i+1]
		p.await(t, parent, turns)
		p.c.Kubectl(t, "cordon", w.name)
		w.carriesOutReset(t, p.children(t, parent)[w.name])
		awaitGone(t, p.c, nodeNamed(w.name))
	}
	awaitGone(t, p.c, parent)
	awaitEvent(t, p.c, parent.Name, "Completed")
}

func TestOperationSelectorSurvivesAFailover(t *testing.T) {
	t.Parallel()
	c := lab.NewControlPlane(t)
	c.Install(t)
	leader := c.StartController(t)
	p, back := newPool(t, c, 4), tpmWorker(t, c, "back")
	parent := p.order(t, opSpec{OperationKind: "NodeReboot"}, "2")
	p.await(t, parent, "rrww")
	standby := c.StartController(t)
	second := p.children(t, parent)[p.workers[1].name]

	// While nobody leads, a child ends and is deleted, and a host is reset and joins again.
	leader.Kill()
	first := p.ends(t, parent, 0, opComplete)
	succeed(t, c.Client.Delete(t.Context(), first))
	reset := placeOrder(t, c, opSpec{MachineRef: back.name, OperationKind: "AgentReset"})
	back.carriesOutReset(t, reset)
	back.via(standby.URL).joins(t, "")

	p.await(t, parent, "crrw")
	awaitGone(t, c, first)
	if now := p.ends(t, parent, 1, opComplete); now.UID != second.UID {
		t.Error("the child that was running was made again")
	}
	p.await(t, parent, "ccrr")
	p.ends(t, parent, 2, opComplete)
	p.ends(t, parent, 3, opComplete)
	awaitOrder(t, c, parent, "Completed", "Succeeded", "4 of 4")
	if len(p.children(t, parent)) != 3 || slices.ContainsFunc(parent.Status.Targets, func(s v1alpha3.MachineOperationTargetStatus) bool { return s.Phase != opComplete }) {
		t.Errorf("the children are %v, and the targets %+v", p.children(t, parent), parent.Status.Targets)
	}
	awaitOrder(t, c, reset, "NodeRemoved", "JoinedAgain", "")
	back.hasNode(t)
}

func TestOperationSelectorWaitsForACancelledChild(t *testing.T) {
	t.Parallel()
	p := newPool(t, lab.API(t), 2)
	mistaken := p.order(t, opSpec{OperationKind: "HostSoftReboot"}, "")
	p.await(t, mistaken, "rw")
	child := p.ends(t, mistaken, 0, opInProgress)
	succeed(t, p.c.Client.Delete(t.Context(), mistaken))
	succeed(t, p.c.Client.Delete(t.Context(), child))

	corrected := p.order(t, opSpec{OperationKind: "NodeReboot"}, "")
	awaitOrder(t, p.c, corrected, "Blocked", "OtherOperations", p.workers[0].name)
	p.workers[0].reports(t, child, opFailed, "cancelled")
	awaitGone(t, p.c, child)
	p.await(t, corrected, "rw")
}
