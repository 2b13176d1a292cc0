package fanout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/operation"
)

// The reasons of a parent's Completed condition.
const (
	reasonInvalidSelector = "InvalidSelector"
	reasonNoTargets       = "NoTargets"
	reasonTooMany         = "TooManyMachines"
	reasonRecordLost      = "RecordLost"
	reasonTargetsFailed   = "TargetsFailed"
	reasonBlockedTooLong  = "BlockedTooLong"
)

const (
	maxTargets       = 100
	maxTargetMessage = 500

	stageSkipped v1alpha3.OperationStage = "Skipped"
)

// conclude gives a status its phase and all that follows from it.
func conclude(s v1alpha3.MachineOperationStatus, phase v1alpha3.OperationPhase, reason, message string, now time.Time) v1alpha3.MachineOperationStatus {
	s.Phase, s.Message, s.Conditions = phase, brief.Clip(message, 2000), slices.Clone(s.Conditions)
	completed := metav1.Condition{
		Type: v1alpha3.MachineOperationConditionCompleted, Status: metav1.ConditionFalse,
		Reason: reason, Message: s.Message, LastTransitionTime: metav1.NewTime(now),
	}
	if s.IsTerminal() {
		s.CompletedAt, completed.Status = new(metav1.NewTime(now)), metav1.ConditionTrue
		meta.RemoveStatusCondition(&s.Conditions, v1alpha3.MachineOperationConditionBlocked)
	}
	meta.SetStatusCondition(&s.Conditions, completed)
	return s
}

// skipRest gives up on all Machines that are waiting.
func (r rollout) skipRest() {
	for i := range r.members {
		if r.members[i].turn == waiting {
			r.members[i].turn = skipped
		}
	}
}

// blocked is the Blocked condition for an obstacle. Its time is that at which this kind of obstacle arose.
func (r rollout) blocked(o obstacle, now time.Time) metav1.Condition {
	c := metav1.Condition{
		Type: v1alpha3.MachineOperationConditionBlocked, Status: metav1.ConditionTrue,
		Reason: o.reason, Message: o.message, LastTransitionTime: metav1.NewTime(now),
	}
	if old := meta.FindStatusCondition(r.op.Status.Conditions, c.Type); old != nil && old.Reason == c.Reason {
		c.LastTransitionTime = old.LastTransitionTime
	}
	return c
}

func (r rollout) patience() time.Duration {
	return operation.StartDeadline(r.op).Sub(r.op.CreationTimestamp.Time)
}

// stalled reports whether a parent has stood still for longer than its start deadline, as in an outage of the
// controller. Nobody expects it to go on then. A wait for other operations has their deadlines instead.
func (r rollout) stalled(now time.Time) bool {
	moves := []*metav1.Time{r.op.Status.StartedAt}
	if c := meta.FindStatusCondition(r.op.Status.Conditions, v1alpha3.MachineOperationConditionBlocked); c != nil {
		if c.Reason == reasonOtherOperations {
			return false
		}
		moves = append(moves, &c.LastTransitionTime)
	}
	for _, m := range r.members {
		if m.turn == running {
			return false
		}
		if m.child != nil {
			moves = append(moves, cmp.Or(m.child.Status.CompletedAt, m.child.DeletionTimestamp))
		}
	}
	// The margin covers times in whole seconds, and the wait for the next look.
	since := now.Add(-r.patience() - 2*recheck)
	return !slices.ContainsFunc(moves, func(at *metav1.Time) bool { return at != nil && at.After(since) })
}

// status sums a parent up. The same facts give the same status.
func (r rollout) status(o obstacle, now time.Time) v1alpha3.MachineOperationStatus {
	blocked, patience := r.blocked(o, now), r.patience()
	limited, until := o.reason != "" && o.reason != reasonOtherOperations, blocked.LastTransitionTime.Add(patience)
	if limited && !now.Before(until) {
		r.skipRest()
		return conclude(r.tally(now), v1alpha3.OperationPhaseFailed, reasonBlockedTooLong, fmt.Sprintf("gave up after %s: %s", patience, o.message), now)
	}
	s := r.tally(now)
	if o.reason == "" {
		phase, reason, message := r.outcome(s)
		return conclude(s, phase, reason, message, now)
	}
	s.Conditions = append(s.Conditions, blocked)
	if limited {
		o.message += "; unless that changes, this fails at " + until.UTC().Format(time.RFC3339)
	}
	return conclude(s, v1alpha3.OperationPhaseInProgress, v1alpha3.ReasonInProgress, o.message, now)
}

func (r rollout) outcome(s v1alpha3.MachineOperationStatus) (phase v1alpha3.OperationPhase, reason, message string) {
	n := s.Machines
	switch {
	case n.Running > 0:
		return v1alpha3.OperationPhaseInProgress, v1alpha3.ReasonInProgress, "working on " + brief.Some(r.at(running))
	case n.Waiting > 0:
		return v1alpha3.OperationPhaseInProgress, v1alpha3.ReasonInProgress, "choosing the next Machine"
	case n.Failed > 0:
		message = fmt.Sprintf("%d of %d Machines failed (%s)", n.Failed, n.Total, brief.Some(r.at(failed)))
		if why := r.whyStopped(); why != "" && n.Skipped > 0 {
			message += fmt.Sprintf("; %s, with %d left alone", why, n.Skipped)
		}
		return v1alpha3.OperationPhaseFailed, reasonTargetsFailed, message + "; " + s.Targets[0].MachineRef + ": " + s.Targets[0].Message
	case n.Complete == 0:
		return v1alpha3.OperationPhaseFailed, reasonNoTargets, "none of the selected Machines has a host: " + brief.Some(r.at(skipped))
	}
	message = fmt.Sprintf("done on %d of %d Machines", n.Complete, n.Total)
	if n.Skipped > 0 {
		message += "; skipped for want of a host: " + brief.Some(r.at(skipped))
	}
	return v1alpha3.OperationPhaseComplete, v1alpha3.ReasonSucceeded, message
}

// tally is a status without its conclusion.
func (r rollout) tally(now time.Time) v1alpha3.MachineOperationStatus {
	count := map[turn]int32{}
	for _, m := range r.members {
		count[m.turn]++
	}
	s := v1alpha3.MachineOperationStatus{
		StartedAt: cmp.Or(r.op.Status.StartedAt, new(metav1.NewTime(now))), Turns: encodeTurns(r.members), Targets: r.targets(),
		Machines: &v1alpha3.OperationCounts{
			Total: int32(len(r.members)), Waiting: count[waiting], Running: count[running],
			Complete: count[complete], Failed: count[failed], Skipped: count[skipped],
		},
	}
	if old := meta.FindStatusCondition(r.op.Status.Conditions, v1alpha3.MachineOperationConditionCompleted); old != nil {
		s.Conditions = []metav1.Condition{*old}
	}
	return s
}

// targets lists all Machines if they fit, and otherwise only those that need attention.
func (r rollout) targets() (list []v1alpha3.MachineOperationTargetStatus) {
	order := []turn{failed, running, skipped}
	if len(r.members) <= maxTargets {
		order = append(order, waiting, complete)
	}
	for _, t := range order {
		for _, m := range r.members {
			if m.turn == t && len(list) < maxTargets {
				list = append(list, r.target(m))
			}
		}
	}
	return list
}

func (r rollout) target(m member) v1alpha3.MachineOperationTargetStatus {
	t := v1alpha3.MachineOperationTargetStatus{MachineRef: m.name}
	switch m.turn {
	case waiting:
		t.Phase = v1alpha3.OperationPhasePending
	case running:
		// The child's own progress is not copied, which would have the parent rewritten at each step.
		t.Phase, t.Message = v1alpha3.OperationPhaseInProgress, "see operation "+childName(r.op, m.uid)
	case skipped:
		t.Stage, t.Message = stageSkipped, "the operation stopped before this Machine's turn"
		if m.host == absent {
			t.Message = "the Machine is deleted, was reset or has no host"
		}
	default:
		return r.result(m)
	}
	return t
}

// result keeps what was first recorded, since the child may be gone.
func (r rollout) result(m member) v1alpha3.MachineOperationTargetStatus {
	t := v1alpha3.MachineOperationTargetStatus{MachineRef: m.name, Phase: v1alpha3.OperationPhaseComplete}
	if m.turn == failed {
		t.Phase, t.Message = v1alpha3.OperationPhaseFailed, "its operation was deleted, which cancels it"
	}
	for _, old := range r.op.Status.Targets {
		if old.MachineRef == m.name && old.Phase == t.Phase {
			return old
		}
	}
	if m.child != nil && m.child.Status.Phase == t.Phase {
		t.Message = brief.Clip(m.child.Status.Message, maxTargetMessage)
		t.StartedAt, t.CompletedAt = m.child.Status.StartedAt.DeepCopy(), m.child.Status.CompletedAt.DeepCopy()
	}
	return t
}
