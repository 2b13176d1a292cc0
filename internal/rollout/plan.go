package rollout

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth-project/berth/internal/assign"
)

func (r *rollout) plan() Plan {
	r.findHalts()
	p := Plan{Configuration: r.config, Marks: r.marks()}
	holders := sets.New[string]()
	for _, h := range r.members {
		p.Machines = append(p.Machines, r.standingOf(h))
	}
	known := r.trials(p.Machines)
	var turns []turn
	for i, h := range r.members {
		switch s := &p.Machines[i]; {
		case s.holds:
			holders.Insert(h.Name)
		case s.turn != nil && known.owedBy(h) != "":
			s.Why = fmt.Sprintf("it waits until %s, whose update timed out, has tried again, or until `kubectl berth rollout resume %s`", known.owedBy(h), r.config.Name)
		case s.turn != nil:
			turns = append(turns, *s.turn)
		}
	}
	for _, a := range r.attempts {
		running := r.running(a)
		if running && r.awaited(a) {
			holders.Insert(a.host.Name)
		}
		if r.calledOff(a) || !running && r.replaced(a) {
			p.delete(a)
		}
		if !running && !r.awaited(a) && !r.unanswered(a) && !r.onlyRecord(a) && !r.justCancelled(a) {
			p.release(a)
		}
	}
	limit := Limit(r.config.Spec.UpdateStrategy.MaxUnavailable, len(r.members))
	p.Start = r.admit(turns, known, limit-len(holders))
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
	return a.host != nil && a.host.follows == r && a.host.last != a && !a.succeeded() && !condemns(a.op) && !r.unanswered(a)
}

// justCancelled keeps a deleted operation for a moment. Without it, its Machine would be the next to be tried.
func (r *rollout) justCancelled(a *attempt) bool {
	return a.op.DeletionTimestamp != nil && !condemns(a.op) && r.stillAsked(a) && a.host.last == a && r.before(endOf(a.op).Add(firstBackOff))
}
