package e2e_test

import (
	"fmt"
	"testing"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/test/lab"
)

func TestDrain(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.Pulled())
	c, budget := h.Cluster, "keep-"+h.Name()
	h.Join()
	free, guarded := c.RunPod(t, h.Name()), c.NewPod(h.Name())
	guarded.Labels = map[string]string{"app": budget}
	c.StartPod(t, guarded)
	c.Kubectl(t, "create", "poddisruptionbudget", budget, "--selector=app="+budget, "--min-available=1")

	drain := func(timeout, force string) *v1alpha3.MachineOperation {
		return order(t, h, v1alpha3.OperationNodeReboot,
			parameters{operation.ParamDrain: "true", operation.ParamDrainTimeout: timeout, operation.ParamForce: force})
	}
	cancel := func(op *v1alpha3.MachineOperation) {
		c.Kubectl(t, "delete", "machineoperation", op.Name)
		lab.Await(t, "the agent to let go", func() error {
			if running := hostStatus(t, h).Operation; running != nil {
				return fmt.Errorf("it is at %+v", running)
			}
			return nil
		})
	}
	wantCordon := func(when string, want bool) {
		t.Helper()
		if got := h.Node().Spec.Unschedulable; got != want {
			t.Errorf("%s, cordoned is %v", when, got)
		}
	}
	exists := func(name string) bool { return c.Kubectl(t, "get", "pod", name, "--ignore-not-found") != "" }

	op := drain("1h", "false")
	awaitOperation(t, h, op, "to be held up by the budget alone", func() bool { return !exists(free.Name) })
	awaitMessage(t, h, op, budget+" needs 1 healthy pods")
	wantText(t, "the operation's message", op.Status.Message, "default/"+guarded.Name)
	wantCordon("during a drain", true)
	cancel(op)
	wantCordon("after a cancellation", false)

	awaitEnd(t, h, drain("1s", "false"), "DrainFailed", guarded.Name, budget)
	wantCordon("after a failure", false)

	op = drain("1h", "false")
	awaitMessage(t, h, op, budget)
	h.MustRun("sh", "-c", "echo damaged >"+hostpath.DefaultState.Journal()+"; systemctl restart berth-agent")
	awaitEnd(t, h, op, "NoRecord")
	lab.Await(t, "the cordon of a lost operation to be lifted", func() error {
		if n := h.Node(); n.Spec.Unschedulable {
			return fmt.Errorf("it is there, with %v", n.Annotations)
		}
		return nil
	})

	op = drain("1h", "false")
	awaitMessage(t, h, op, budget)
	c.Kubectl(t, "uncordon", h.Name())
	c.Kubectl(t, "cordon", h.Name())
	cancel(op)
	wantCordon("after someone took the cordon over", true)
	if wantStarts(t, h, 1, 1); !exists(guarded.Name) {
		t.Fatal("the guarded pod is gone")
	}

	awaitEnd(t, h, drain("1s", "true"), v1alpha3.ReasonSucceeded)
	wantCordon("after a reboot under someone's cordon", true)
	if wantStarts(t, h, 1, 2); exists(guarded.Name) {
		t.Error("force left the guarded pod")
	}
}
