package deadlines

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/internal/rollout"
)

// The reasons of the Completed condition that only this package gives.
const (
	reasonMachineNotFound = "MachineNotFound"
	reasonMachineDeleted  = "MachineDeleted"
	reasonNoHost          = "NoHost"
	reasonHostReset       = "HostReset"
	reasonRunLimit        = rollout.ReasonRunLimit
)

// headStart is the executor's time to claim an operation before Pending is written, which would make its claim conflict.
const headStart = 2 * time.Second

// lastWord is the time for an AgentReset's result to follow the word that the host is reset. An outage may have kept
// the agent from reporting the steps before.
const lastWord = 30 * time.Second

// verdict is a status to write, if it has a phase, and otherwise when to look again.
type verdict struct {
	phase           v1alpha3.OperationPhase
	reason, message string
	again           time.Time
}

func fail(reason, format string, args ...any) verdict {
	return verdict{phase: v1alpha3.OperationPhaseFailed, reason: reason, message: brief.Clip(fmt.Sprintf(format, args...), 2000)}
}

// judge weighs an operation that is not over. m is nil if its Machine does not exist.
func judge(op *v1alpha3.MachineOperation, m *v1alpha3.Machine, settings clusterconfig.Config, now time.Time) verdict {
	if op.Status.Phase == v1alpha3.OperationPhaseInProgress {
		return judgeStarted(op, m, now)
	}
	if reason, err := fleet.CheckOrder(op.Spec); err != nil {
		return fail(reason, "%v", err)
	}
	name, created, deadline := op.Spec.MachineRef, op.CreationTimestamp.Time, operation.StartDeadline(op)
	switch {
	case m == nil && now.Before(created.Add(fleet.SameBreath)):
		return verdict{again: created.Add(fleet.SameBreath)}
	case m == nil:
		return fail(reasonMachineNotFound, "Machine %s does not exist; see `kubectl get machines`", name)
	case m.DeletionTimestamp != nil:
		return fail(reasonMachineDeleted, "Machine %s is being deleted", name)
	case operation.OutOfBand(op.Spec.OperationKind):
		return judgeForMetal(op, m, settings, now)
	case fleet.KeyHash(m) == "":
		return fail(reasonNoHost, "no host has enrolled as Machine %s, so it has no agent to do this; run `berth join` on the host", name)
	case m.WasReset():
		return fail(reasonHostReset, "the host of Machine %s was reset, so it has no agent to do this; run `berth join` on the host", name)
	case !now.Before(deadline):
		return fail(operation.ReasonNotStarted, "the agent of Machine %s did not start this within %s, and now never will; "+
			"see `kubectl describe machine %[1]s`", name, deadline.Sub(created))
	case op.Status.Phase != "":
		return verdict{again: deadline}
	case now.Before(created.Add(headStart)):
		return verdict{again: created.Add(headStart)}
	}
	return verdict{phase: v1alpha3.OperationPhasePending, reason: operation.ReasonPending, message: fmt.Sprintf(
		"waiting for the agent of Machine %s, which has until %s to start this", name, deadline.UTC().Format(time.RFC3339))}
}

func judgeStarted(op *v1alpha3.MachineOperation, m *v1alpha3.Machine, now time.Time) verdict {
	// The start is the agent's word, which counts only within the time that it had.
	started := operation.StartDeadline(op)
	if at := op.Status.StartedAt; at != nil && at.Time.Before(started) {
		started = at.Time
	}
	if started.Before(op.CreationTimestamp.Time) {
		started = op.CreationTimestamp.Time
	}
	parameters, _ := operation.Parse(op.Spec.OperationKind, op.Spec.Parameters) // Its executor has accepted them.
	name, limit := op.Spec.MachineRef, operation.RunLimit(parameters)
	switch {
	case operation.OutOfBand(op.Spec.OperationKind):
		return judgeAtMetal(op, started, limit, now)
	case m == nil || m.DeletionTimestamp != nil || m.CreationTimestamp.After(started):
		return fail(reasonMachineDeleted, "Machine %s was deleted while this ran, so its agent cannot report how it ended", name)
	case m.WasReset() && !resetsItself(op):
		said := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionAgentBootstrapped).LastTransitionTime
		if due := said.Add(lastWord); op.Spec.OperationKind == v1alpha3.OperationAgentReset && now.Sub(said.Time).Abs() < lastWord {
			return verdict{again: due}
		}
		return fail(reasonHostReset, "the host of Machine %s was reset while this ran", name)
	case !now.Before(started.Add(limit)):
		return fail(reasonRunLimit, "the agent of Machine %s has reported no result in %s, so the host's state is unknown; "+
			"check its power and network. The last report was: %s", name, limit, op.Status.Message)
	}
	return verdict{again: started.Add(limit)}
}

// resetsItself reports whether an AgentReset is past its drain. A reset before that is somebody else's, and has taken
// away the agent that would report.
func resetsItself(op *v1alpha3.MachineOperation) bool {
	steps := operation.Steps(v1alpha3.OperationAgentReset, operation.Parameters{Drain: true})
	return op.Spec.OperationKind == v1alpha3.OperationAgentReset && len(op.Status.Targets) > 0 &&
		slices.Index(steps, operation.Step(op.Status.Targets[0].Stage)) > slices.Index(steps, operation.Drain)
}

// status keeps what the executor has told of its progress.
func (v verdict) status(op *v1alpha3.MachineOperation, now time.Time) v1alpha3.MachineOperationStatus {
	if operation.OutOfBand(op.Spec.OperationKind) && op.Status.Phase == v1alpha3.OperationPhaseInProgress {
		return v.over(op, now)
	}
	p := operation.Progress{Phase: v.phase, Reason: v.reason, Message: v.message, Generation: op.Status.ObservedMachineGeneration}
	if at := op.Status.StartedAt; at != nil {
		p.Started = at.Time
	}
	if targets := op.Status.Targets; len(targets) > 0 {
		p.Step, p.BootID, p.Version = operation.Step(targets[0].Stage), targets[0].BootID, targets[0].VersionName
	}
	if p.Over() {
		p.Ended = now
	}
	return p.Status(op)
}
