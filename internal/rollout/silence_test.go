package rollout

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
)

// silenced is a world whose first Machine has just fallen silent at a step of its update.
func silenced(t *testing.T, limit int, step operation.Step) *world {
	t.Helper()
	w := offered(3, limit)
	w.starts(t, "m0")
	w.reach(w.newest(), step)
	w.wait(time.Minute)
	w.setReady("m0", corev1.ConditionUnknown)
	w.wait(time.Second)
	return w
}

func TestSilenceBeforeTheSwitchPassesOver(t *testing.T) {
	w := silenced(t, 1, operation.Stage)
	w.starts(t)
	w.wait(windDown)
	w.starts(t, "m1")
}

func TestSilenceAfterTheSwitchStallsAndCondemnsNothing(t *testing.T) {
	for _, limit := range []int{1, 3} {
		w := silenced(t, limit, operation.SwitchNode)
		w.now = w.starts(t).Again
		stalls := func() {
			t.Helper()
			p := w.starts(t)
			if !p.Stalled || !strings.Contains(p.Message, "m0: it fell silent") || !strings.Contains(p.Message, "resume c") || len(p.Marks) > 0 {
				t.Fatalf("it is %s: %s, with the marks %v", p.Reason, p.Message, p.Marks)
			}
		}
		stalls()
		w.wait(4 * time.Hour)
		w.end(w.newest(), ReasonRunLimit)
		stalls()
		w.delete(w.newest())
		stalls()
		stalls()
		w.resume()
		w.starts(t, "m1")
	}
}

func TestMovingOnFreesTheSilentHostsPlace(t *testing.T) {
	for name, moveOn := range map[string]func(*world){
		"resume": (*world).resume,
		"edit": func(w *world) {
			w.edit()
			w.report(&w.Machines[1])
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := silenced(t, 1, operation.ConfirmNode)
			moveOn(w)
			w.now = w.starts(t).Again
			w.starts(t, "m1")
		})
	}
}

func TestUndoIsNotCompleteWithoutTheSilentHost(t *testing.T) {
	w := silenced(t, 1, operation.SwitchNode)
	status := &w.config().Status
	status.Control.Undo, status.TargetVersion = &v1alpha3.RolloutUndo{From: 2, To: 1}, 1
	for i := range w.Machines {
		w.Machines[i].Status.DesiredConfiguration = w.Machines[i].Status.Configuration
	}
	w.wait(4 * time.Hour)
	w.end(w.newest(), ReasonRunLimit)
	if p := w.starts(t); p.Stalled || p.Counts != (v1alpha3.RolloutCounts{Total: 3, Updated: 2, PassedOver: 1}) || len(p.Release) != 1 {
		t.Errorf("it is %s: %s, with %+v", p.Reason, p.Message, p.Counts)
	}
}

func TestHostWhoseVerdictIsLostRepeatsTheTrial(t *testing.T) {
	w := silenced(t, 3, operation.SwitchNode)
	w.wait(4 * time.Hour)
	w.end(w.newest(), ReasonRunLimit)
	w.wait(time.Hour)
	w.setReady("m0", corev1.ConditionTrue)
	w.starts(t, "m0")
	w.wait(claimLimit)
	if p := w.starts(t); !strings.Contains(p.Machines[1].Why, "until m0") {
		t.Errorf("m1 says %q", p.Machines[1].Why)
	}
	w.wait(time.Minute)
	w.starts(t, "m0")
	w.succeed()
	w.starts(t, "m1", "m2")
}
