package rollout

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
)

// offered is a world whose agents have all reported on a second version.
func offered(machines, limit int) *world {
	w := newWorld(machines, limit)
	w.edit()
	for i := range w.Machines {
		w.report(&w.Machines[i])
	}
	return w
}

// starts carries out a plan, which must start just these Machines.
func (w *world) starts(t *testing.T, want ...string) Plan {
	t.Helper()
	p := Decide(w.snapshot(), w.now)[1]
	w.mark(p)
	w.tidy(p)
	var got []string
	for _, s := range p.Start {
		w.create(s.Operation)
		got = append(got, s.Machine.Name)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("%v start, want %v; %s: %s", got, want, p.Reason, p.Message)
	}
	return p
}

func (w *world) newest() *v1alpha3.MachineOperation { return &w.Operations[len(w.Operations)-1] }

func (w *world) succeed() {
	w.end(w.newest(), v1alpha3.ReasonSucceeded)
	m := named(w.Machines, w.newest().Spec.MachineRef)
	m.Status.Configuration = m.Status.DesiredConfiguration
	w.report(m)
}

func TestBackOffDoublesAndLeavesNoPile(t *testing.T) {
	w := offered(1, 1)
	for _, seconds := range []time.Duration{15, 30, 60, 120, 240, 480, 960, 1800, 1800} {
		w.starts(t, "m0")
		w.end(w.newest(), operation.ReasonBlocked)
		due := w.now.Add(seconds * time.Second)
		if p := w.starts(t); !p.Again.Equal(due) || !p.Machines[0].Next.Equal(due) || len(w.Operations) != 1 {
			t.Fatalf("it is tried after %s, not %ds, with %d operations", p.Again.Sub(w.now), seconds, len(w.Operations))
		}
		w.now = due
	}
	w.starts(t, "m0")
	w.end(w.newest(), operation.ReasonBlocked)
	w.Machines[0].Status.Agent.Pending.Revision = "another"
	w.starts(t, "m0")
}

func TestOrder(t *testing.T) {
	w := offered(4, 1)
	w.setReady("m3", corev1.ConditionUnknown)
	w.Machines[3].Status.Conditions = []metav1.Condition{{Type: v1alpha3.MachineConditionNodeHealthy, Status: metav1.ConditionFalse}}
	w.starts(t, "m3")
	w.wait(claimLimit)
	w.starts(t, "m0")
	w.delete(w.newest())
	w.starts(t, "m1")
	w.wait(firstBackOff)
	w.succeed()
	w.starts(t, "m2")
}

func TestOnlyAnEarlyFallHoldsAPlace(t *testing.T) {
	for after, holds := range map[time.Duration]bool{time.Minute: true, time.Hour: false} {
		w := offered(2, 1)
		w.starts(t, "m0")
		w.succeed()
		w.wait(after)
		w.setReady("m0", corev1.ConditionUnknown)
		if w.wait(day); holds {
			if p := w.starts(t); !strings.Contains(p.Message, "m0: it went down") {
				t.Errorf("the message is %q", p.Message)
			}
			w.resume()
		}
		w.starts(t, "m1")
	}
}

func TestRepaveOfAnotherIsTheTrial(t *testing.T) {
	w := offered(3, 3)
	w.create(&v1alpha3.MachineOperation{Spec: v1alpha3.MachineOperationSpec{MachineRef: "m0", OperationKind: v1alpha3.OperationNodeRepave}})
	w.reach(w.newest(), operation.ConfirmNode)
	w.starts(t)
	w.succeed()
	w.starts(t, "m1")
}

func TestOrderThatAwaitsAnOfflineHostHoldsNoPlace(t *testing.T) {
	w := offered(2, 1)
	w.setReady("m0", corev1.ConditionUnknown)
	w.create(&v1alpha3.MachineOperation{Spec: v1alpha3.MachineOperationSpec{MachineRef: "m0", OperationKind: v1alpha3.OperationNodeRepave}})
	w.now = w.starts(t).Again
	w.starts(t, "m1")
}

func TestIsNotCompleteAheadOfTheTemplate(t *testing.T) {
	for name, change := range map[string]func(*world){
		"an unseen edit":        func(w *world) { w.config().Generation++ },
		"an invalid edit":       func(w *world) { w.config().Status.Conditions[0].Status = metav1.ConditionFalse },
		"a draft":               func(w *world) { w.config().Status.LatestVersion++ },
		"a draft under a pause": func(w *world) { w.config().Status.LatestVersion++; w.config().Status.Control.Paused = true },
		"no report yet":         func(w *world) { w.edit() },
		"not given yet":         func(w *world) { m := w.Machines[0]; w.edit(); w.Machines[0] = m },
		"an unseen undo":        func(w *world) { w.config().Status.Control.Undo = &v1alpha3.RolloutUndo{From: 2, To: 1} },
	} {
		w := offered(1, 1)
		w.starts(t, "m0")
		w.succeed()
		before := w.starts(t).Reason
		change(w)
		if after := w.starts(t).Reason; before != v1alpha3.RolloutComplete || after == before {
			t.Errorf("%s: from %s to %s", name, before, after)
		}
	}
}

func BenchmarkDecide5000(b *testing.B) {
	w := offered(5000, 5000)
	for range 2 {
		for _, s := range Decide(w.Fleet, w.now)[1].Start {
			w.create(s.Operation)
			w.end(w.newest(), v1alpha3.ReasonSucceeded)
		}
	}
	for b.Loop() {
		Decide(w.Fleet, w.now)
	}
}
