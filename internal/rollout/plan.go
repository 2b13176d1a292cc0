package rollout

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
)

func (r *rollout) plan() Plan {
	r.findHalts()
	p := Plan{Configuration: r.config, Marks: r.marks()}
	holders := sets.New[string]()
	var turns []turn
	for _, h := range r.members {
		s := r.standingOf(h)
		if p.Machines = append(p.Machines, s); s.holds {
			holders.Insert(h.Name)
		} else if s.turn != nil {
			turns = append(turns, *s.turn)
		}
	}
	for _, a := range r.attempts {
		running := r.running(a)
		if running {
			holders.Insert(a.host.Name)
		}
		if r.calledOff(a) || !running && r.replaced(a) {
			p.delete(a)
		}
		if !running && !r.onlyRecord(a) && !r.justCancelled(a) {
			p.release(a)
		}
	}
	limit := Limit(r.config.Spec.UpdateStrategy.MaxUnavailable, len(r.members))
	p.Start = r.admit(turns, limit-len(holders))
	if len(turns) == 0 || len(holders) < limit {
		holders = nil
	}
	r.sumUp(&p, sets.List(holders))
	p.Again = r.again
	return p
}

// clearUp lets an update that has switched run to its end, and removes all else.
func (r *rollout) clearUp() (p Plan) {
	for _, a := range r.attempts {
		if p.delete(a); !r.running(a) {
			p.release(a)
		}
	}
	p.Again = r.again
	return p
}

func (p *Plan) delete(a *attempt) {
	if a.op.DeletionTimestamp == nil {
		p.Delete = append(p.Delete, a.op)
	}
}

// release waits for an operation that is to be deleted, since an agent could still start it.
func (p *Plan) release(a *attempt) {
	if slices.Contains(a.op.Finalizers, Finalizer) && (a.op.Status.IsTerminal() || a.op.DeletionTimestamp != nil) {
		p.Release = append(p.Release, a.op)
	}
}

// calledOff reports whether an attempt can be stopped, and should be.
func (r *rollout) calledOff(a *attempt) bool {
	h := a.host
	switch {
	case a.op.Status.IsTerminal():
		return false
	case h == nil:
		return true
	case switched(a.op):
		return false
	}
	superseded := h.follows != r || h.desired() != a.version() || h.pending() != nil && !a.stillPending() || !r.rollsOut(a.upTo())
	wentOffline := h.ready.Status == corev1.ConditionUnknown && h.ready.LastTransitionTime.After(a.op.CreationTimestamp.Time)
	return superseded || wentOffline || assign.Paused(r.config) || r.haltOf(h) != nil
}

// replaced reports whether an attempt passed its Machine over, which has been tried again since.
func (r *rollout) replaced(a *attempt) bool {
	return a.host != nil && a.host.follows == r && a.host.last != a && !a.succeeded() && !condemns(a.op)
}

// justCancelled keeps a deleted operation for a moment. Without it, its Machine would be the next to be tried.
func (r *rollout) justCancelled(a *attempt) bool {
	return a.op.DeletionTimestamp != nil && !condemns(a.op) && r.stillAsked(a) && a.host.last == a && r.before(endOf(a.op).Add(firstBackOff))
}

// admit fills the free places. Until an update has succeeded once, only one Machine at a time tries it.
func (r *rollout) admit(turns []turn, free int) (start []Start) {
	if free <= 0 {
		return nil
	}
	proven, onTrial, reached := map[string]v1alpha3.Disruption{}, sets.New[string](), map[string]string{}
	for _, a := range r.attempts {
		v := a.version()
		reached[v] = max(reached[v], a.op.Spec.MachineRef)
		if r.running(a) {
			onTrial.Insert(v)
		} else if r.proves(a) && a.upTo().Exceeds(proven[v]) {
			proven[v] = a.upTo()
		}
	}
	// The sick lose least and gain most. Going on from the last name keeps a Machine whose operation is gone behind the untried.
	slices.SortStableFunc(turns, func(a, b turn) int {
		skipped := func(t turn) bool { return t.host.Name <= reached[t.host.desired()] }
		return cmp.Or(cmp.Compare(a.tries, b.tries), falseFirst(!a.host.sick(), !b.host.sick()), falseFirst(skipped(a), skipped(b)))
	})
	for _, t := range turns {
		v := t.host.desired()
		if len(start) < free && (!onTrial.Has(v) || proven[v] != "" && !t.host.pending().Disruption.Exceeds(proven[v])) {
			start = append(start, Start{r.newAttempt(t), t.host.Machine, r.history.Number(t.host.Status.DesiredConfiguration.Version)})
			onTrial.Insert(v)
		}
	}
	return start
}

// proves reports whether an attempt speaks for its version. What went before a resume may have been luck.
func (r *rollout) proves(a *attempt) bool {
	return a.succeeded() && a.ResumedAt.Equal(r.resumedAt()) && (a.host == nil || !r.fellAfterUpdate(a.host))
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
