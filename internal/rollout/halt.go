package rollout

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
)

const (
	reasonResumed = "Resumed"
	// probation is how soon after its update a host must fall for the update to be suspected.
	probation = 15 * time.Minute
)

// Mark is a condition Failed to be put on a version.
type Mark struct {
	Version   *v1alpha3.MachineConfigurationVersion
	Condition metav1.Condition
}

// failure is an outcome that holds against what was to be installed.
type failure struct {
	at              time.Time
	reason, message string
}

func (f *failure) laterThan(other *failure) bool { return other == nil || f.at.After(other.at) }

// halts are the failures that no resume has forgiven. They are read from the operations as well as from the versions,
// so whoever sees a place come free also sees why it must stay so.
type halts struct {
	// versions stop the moves to each.
	versions map[string]*failure
	// all stops everything. It came from a Machine's spec or the cluster's defaults, which any update would carry.
	all *failure
	// machines holds each Machine's own, if it still asks for the same.
	machines map[*host]*failure
}

// verbs holds the reasons that can halt.
var verbs = map[string]string{operation.ReasonRejected: "rejected it", operation.ReasonRolledBack: "went back from it"}

// condemns reports whether an operation has failed in a way that halts.
func condemns(op *v1alpha3.MachineOperation) bool {
	reason, _ := outcomeOf(op)
	return op.Spec.OperationKind == v1alpha3.OperationNodeRepave && op.Status.Phase == v1alpha3.OperationPhaseFailed && verbs[reason] != ""
}

// failureIn returns nil unless an operation condemns, and no resume has followed.
func (r *rollout) failureIn(op *v1alpha3.MachineOperation, notBefore time.Time) *failure {
	at := latest(endOf(op), notBefore)
	if !condemns(op) || at.Before(r.resumedAt()) {
		return nil
	}
	reason, message := outcomeOf(op)
	return &failure{at, reason, fmt.Sprintf("Machine %s %s: %s", op.Spec.MachineRef, verbs[reason], message)}
}

// failureOf never lets a resume forgive an attempt that was made after it, whatever the clocks say.
func (r *rollout) failureOf(a *attempt) *failure { return r.failureIn(a.op, a.ResumedAt) }

// recorded returns what a version's condition says, or nil.
func (r *rollout) recorded(v *v1alpha3.MachineConfigurationVersion) *failure {
	c := meta.FindStatusCondition(v.Status.Conditions, v1alpha3.VersionConditionFailed)
	if c == nil || c.Status != metav1.ConditionTrue || c.LastTransitionTime.Time.Before(r.resumedAt()) {
		return nil
	}
	return &failure{c.LastTransitionTime.Time, c.Reason, c.Message}
}

func (r *rollout) findHalts() {
	r.halts = halts{versions: map[string]*failure{}, machines: map[*host]*failure{}}
	for _, v := range r.history {
		r.halts.versions[v.Name] = r.recorded(v)
	}
	blame := func(version string, h *host, f *failure) {
		if known, exists := r.halts.versions[version]; exists && f.laterThan(known) {
			r.halts.versions[version] = f
		}
		if h != nil && h.desired() == version && h.runs() != version {
			r.halts.machines[h] = f
		}
	}
	for _, a := range r.attempts {
		switch f := r.failureOf(a); {
		case f == nil:
		case a.Moves:
			blame(a.version(), a.host, f)
		case r.stillAsked(a):
			if r.halts.machines[a.host] = f; f.laterThan(r.halts.all) {
				r.halts.all = f
			}
		}
	}
	for _, h := range r.members {
		for _, op := range h.others {
			// An older operation speaks of an earlier configuration by this name.
			if f := r.failureIn(op, time.Time{}); f != nil && destinationOf(op) != "" && !f.at.Before(r.config.CreationTimestamp.Time) {
				blame(destinationOf(op), h, f)
			}
		}
	}
}

// destinationOf is the agent's word on the version that a NodeRepave was moving to, or "".
func destinationOf(op *v1alpha3.MachineOperation) string {
	if len(op.Status.Targets) == 0 {
		return ""
	}
	return op.Status.Targets[0].VersionName
}

func (r *rollout) stillAsked(a *attempt) bool { return a.stillPending() && a.host.follows == r }

// haltOf returns what keeps a host from being updated, or nil.
func (r *rollout) haltOf(h *host) *failure {
	if f := r.halts.versions[h.desired()]; f != nil && h.runs() != h.desired() {
		return f
	}
	return r.halts.all
}

// marks puts new failures on record, and takes back those that are forgiven.
func (r *rollout) marks() (marks []Mark) {
	for _, v := range r.history {
		c := metav1.Condition{Type: v1alpha3.VersionConditionFailed}
		switch f, old := r.halts.versions[v.Name], meta.FindStatusCondition(v.Status.Conditions, c.Type); {
		case f != nil && f.laterThan(r.recorded(v)):
			c.Status, c.Reason, c.Message, c.LastTransitionTime = metav1.ConditionTrue, f.reason, f.message, metav1.NewTime(f.at)
		case f == nil && old != nil && old.Status == metav1.ConditionTrue && r.wants(v):
			c.Status, c.Reason, c.LastTransitionTime = metav1.ConditionFalse, reasonResumed, metav1.NewTime(r.resumedAt())
			c.Message = "the rollout was resumed after " + old.Message
		default:
			continue
		}
		marks = append(marks, Mark{v, c})
	}
	return marks
}

// wants reports whether a resume means a version. One that was left behind stays Failed, or an undo would choose it.
func (r *rollout) wants(v *v1alpha3.MachineConfigurationVersion) bool {
	return v.Spec.Version == r.config.Status.TargetVersion || slices.ContainsFunc(r.members, func(h *host) bool { return h.desired() == v.Name })
}

// onlyRecord reports whether a halt would be lost with an attempt's operation.
func (r *rollout) onlyRecord(a *attempt) bool {
	f := r.failureOf(a)
	if f == nil || !a.Moves {
		return f != nil && r.stillAsked(a)
	}
	for _, v := range r.history {
		if v.Name == a.version() {
			return f.laterThan(r.recorded(v))
		}
	}
	return false
}

// fellAfterUpdate reports whether a host passed the health gate, went down soon after, and still is. It keeps its
// place in the budget, so that a fault which shows late takes no more than that. A resume lets it go, and so does
// anything new to run, which may be the cure.
func (r *rollout) fellAfterUpdate(h *host) bool {
	a := h.last
	if a == nil || !a.succeeded() || a.version() != h.desired() || h.pending() != nil && !a.stillPending() {
		return false
	}
	return h.fellBetween(latest(a.op.CreationTimestamp.Time, r.resumedAt()), endOf(a.op).Add(probation))
}
