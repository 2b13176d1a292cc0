package rollout

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
)

// ReasonRunLimit is the controller's verdict on an operation whose host has fallen silent for good.
const ReasonRunLimit = "RunLimitExceeded"

// windDown is how long a deleted operation waits for its agent's last word.
const windDown = 2 * time.Minute

// Limit is a maxUnavailable as a number.
func Limit(maxUnavailable *intstr.IntOrString, machines int) int {
	n, _ := intstr.GetScaledValueFromIntOrPercent(maxUnavailable, machines, false) // Anything wrong gives 0.
	return max(n, 1)
}

// Unfinished reports whether an executor may yet be at work on an operation. A deleted one cannot be started, but may
// be in a step that takes time to leave. A repave that has switched runs to its end, as does the cleaning up of a BMC.
func Unfinished(op *v1alpha3.MachineOperation, now time.Time) bool {
	if op.Status.IsTerminal() || op.DeletionTimestamp == nil {
		return !op.Status.IsTerminal()
	}
	return started(op) && (switched(op) || slices.Contains(op.Finalizers, v1alpha3.FinalizerBootMedia) || now.Before(op.DeletionTimestamp.Add(windDown)))
}

// Dormant reports whether an operation on a silent host merely awaits its return, which may take weeks.
func Dormant(op *v1alpha3.MachineOperation, now time.Time) bool {
	return !started(op) && !now.Before(op.CreationTimestamp.Add(claimLimit))
}

func started(op *v1alpha3.MachineOperation) bool {
	return op.Status.Phase == v1alpha3.OperationPhaseInProgress
}

func stageOf(op *v1alpha3.MachineOperation) operation.Step {
	if len(op.Status.Targets) == 0 {
		return ""
	}
	return operation.Step(op.Status.Targets[0].Stage)
}

var repaveSteps = operation.Steps(v1alpha3.OperationNodeRepave, operation.Parameters{Drain: true})

// switched reports whether a NodeRepave was last heard of at SwitchNode or later.
func switched(op *v1alpha3.MachineOperation) bool {
	return op.Spec.OperationKind == v1alpha3.OperationNodeRepave &&
		slices.Index(repaveSteps, stageOf(op)) >= slices.Index(repaveSteps, operation.SwitchNode)
}

// outcomeOf gives the reason and message of an operation that is finished.
func outcomeOf(op *v1alpha3.MachineOperation) (reason, message string) {
	if c := meta.FindStatusCondition(op.Status.Conditions, v1alpha3.MachineOperationConditionCompleted); c != nil && op.Status.IsTerminal() {
		return c.Reason, op.Status.Message
	}
	return "Cancelled", "the operation was deleted"
}

// endOf is when a finished operation ended.
func endOf(op *v1alpha3.MachineOperation) time.Time {
	if op.Status.IsTerminal() {
		return latest(op.CreationTimestamp.Time, timeOf(op.Status.CompletedAt))
	}
	return timeOf(op.DeletionTimestamp)
}

// unfinished is Unfinished, with a new plan for when that runs out.
func (r *rollout) unfinished(op *v1alpha3.MachineOperation) bool {
	if !Unfinished(op, r.now) {
		return false
	}
	if op.DeletionTimestamp != nil {
		r.before(op.DeletionTimestamp.Add(windDown))
	}
	return true
}

func (r *rollout) running(a *attempt) bool { return a != nil && a.host != nil && r.unfinished(a.op) }

// awaited reports whether an attempt is running, or has lost its host, and has not been given up.
func (r *rollout) awaited(a *attempt) bool {
	return a.host != nil && (r.running(a) || r.lostIn(a.host, a.op)) && !r.givenUp(a.host, a.op)
}

// otherWork returns somebody else's operation that a host is busy with, or nil. One that disrupts comes first.
func (r *rollout) otherWork(h *host) (found *v1alpha3.MachineOperation) {
	for _, op := range h.others {
		if !r.unfinished(op) || h.silent() && Dormant(op, r.now) {
			continue
		}
		if h.silent() {
			r.before(op.CreationTimestamp.Add(claimLimit))
		}
		if found == nil || rankOf(op) < rankOf(found) {
			found = op
		}
	}
	return found
}

func rankOf(op *v1alpha3.MachineOperation) string {
	if operation.Disrupts(op.Spec.OperationKind) {
		return "0" + op.Name
	}
	return "1" + op.Name
}
