// Package rollout decides how a configuration's Machines get to what they should run: where each stands, whose turn it
// is, and what halts them. It is pure, and has no memory but the cluster's objects, so the plugin and any leader come to
// the same view.
package rollout

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
)

// Fleet is all objects of the kinds that bear on rollouts. They are only read.
type Fleet struct {
	Configurations []v1alpha3.MachineConfiguration
	Versions       []v1alpha3.MachineConfigurationVersion
	Machines       []v1alpha3.Machine
	Nodes          []corev1.Node
	Operations     []v1alpha3.MachineOperation
}

// Report is where one configuration's rollout stands.
type Report struct {
	// Machines are those that have a host and follow the configuration, by name.
	Machines []Standing
	Counts   v1alpha3.RolloutCounts
	// Reason and Message are those of the condition RolledOut.
	Reason, Message string
	// Stalled says that nothing is under way, and that a Machine which went down in its update may need the operator.
	Stalled bool
	// FailedAt is the time of the latest failure that a resume would forgive, if it is later. It is zero without one.
	FailedAt time.Time
}

// Plan is a report and what follows from it.
type Plan struct {
	Report
	// Configuration is nil in the plan that clears up after those that are gone.
	Configuration *v1alpha3.MachineConfiguration
	Marks         []Mark
	// Delete holds operations to cancel, and failed ones that a later attempt has replaced. Each must be deleted only
	// if it is still as it was seen.
	Delete []*v1alpha3.MachineOperation
	// Release holds operations that no longer need the Finalizer.
	Release []*v1alpha3.MachineOperation
	Start   []Start
	// Again is when time alone may change the plan, or zero.
	Again time.Time
}

// Start is an operation to make, with the objects that it was worked out from.
type Start struct {
	Operation *v1alpha3.MachineOperation
	Machine   *v1alpha3.Machine
	Version   *v1alpha3.MachineConfigurationVersion
}

// Survey reports on the configuration of a name, if there is one.
func Survey(f Fleet, name string, now time.Time) (Report, bool) {
	for _, r := range gather(f, now) {
		if r.config != nil && r.config.Name == name {
			return r.plan().Report, true
		}
	}
	return Report{}, false
}

// Decide makes a plan for each configuration, and one for the operations that have lost theirs.
func Decide(f Fleet, now time.Time) (plans []Plan) {
	for _, r := range gather(f, now) {
		if r.config == nil {
			plans = append(plans, r.clearUp())
		} else {
			plans = append(plans, r.plan())
		}
	}
	return plans
}

// rollout is one configuration with all that belongs to it, at one moment.
type rollout struct {
	config  *v1alpha3.MachineConfiguration
	history assign.History
	// members are in the order of their names.
	members []*host
	// attempts include those on Machines that have since left or gone.
	attempts []*attempt
	halts    halts

	now, again time.Time
}

// gather sorts the fleet by configuration, in one pass over each kind.
func gather(f Fleet, now time.Time) []*rollout {
	orphans := &rollout{now: now}
	all, byUID := []*rollout{orphans}, map[types.UID]*rollout{}
	for i := range f.Configurations {
		if c := &f.Configurations[i]; c.DeletionTimestamp == nil {
			byUID[c.UID] = &rollout{config: c, history: assign.HistoryOf(c, f.Versions), now: now}
			all = append(all, byUID[c.UID])
		}
	}
	hosts, chooser := hostsOf(f), assign.NewChooser(f.Configurations)
	for _, h := range hosts {
		if c := chooser.For(h.Machine); c != nil {
			h.follows = byUID[c.UID]
			h.follows.members = append(h.follows.members, h)
		}
	}
	for i := range f.Operations {
		op := &f.Operations[i]
		h, a := hosts[op.Spec.MachineRef], attemptIn(op)
		if a != nil {
			r := cmp.Or(byUID[a.Configuration], orphans)
			if r.attempts = append(r.attempts, a); h != nil && h.UID == a.Machine {
				a.host = h
			}
		}
		switch {
		case h == nil, a != nil && a.host == nil:
		case a == nil || h.follows != byUID[a.Configuration]:
			h.others = append(h.others, op)
		case h.last == nil || h.last.Serial < a.Serial:
			h.last = a
		}
	}
	for _, r := range all {
		slices.SortFunc(r.members, func(a, b *host) int { return cmp.Compare(a.Name, b.Name) })
		slices.SortFunc(r.attempts, func(a, b *attempt) int { return cmp.Compare(a.op.Name, b.op.Name) })
	}
	return all
}

// before reports whether a moment is still to come, and sees to it that the plan is made again then.
func (r *rollout) before(t time.Time) bool {
	if !r.now.Before(t) {
		return false
	}
	if r.again.IsZero() || t.Before(r.again) {
		r.again = t
	}
	return true
}

// resumedAt is zero if the rollout was never resumed.
func (r *rollout) resumedAt() time.Time {
	return timeOf(cmp.Or(r.config.Status.Control, &v1alpha3.RolloutControl{}).ResumedAt)
}

func timeOf(t *metav1.Time) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.Time
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
