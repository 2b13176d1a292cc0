package rollout

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/operation"
)

// State is one of the counts in a configuration's status.
type State string

// The states of a Machine in a rollout.
const (
	Updated    State = "Updated"
	Updating   State = "Updating"
	Waiting    State = "Waiting"
	PassedOver State = "PassedOver"
	Failed     State = "Failed"
)

// Standing is where one Machine stands.
type Standing struct {
	Machine *v1alpha3.Machine
	State   State
	// Why is a sentence without the Machine's name. What it quotes from a host may have several lines.
	Why string
	// Next is the earliest time of its next try, or zero if it does not wait for the clock.
	Next time.Time
	// Operation names the one that Why speaks of, if any.
	Operation string

	// holds says that it counts against the budget, halt what stops it, and turn that only the budget does.
	holds bool
	halt  *failure
	turn  *turn
	// stalls says that it is in the way of others, and may stay so until the operator acts.
	stalls bool
}

// turn is a host that may be updated now.
type turn struct {
	host   *host
	tries  int
	drain  bool
	closes time.Time
}

const (
	// ownEcho and otherEcho are how long after a success a Machine's status may be taken to lag. The revision shows
	// that for a rollout's own operation; after another's it is a guess.
	ownEcho, otherEcho = time.Minute, 5 * time.Second

	awaitingReport = "its agent has yet to report on "
)

func (r *rollout) standingOf(h *host) Standing {
	s, lost := r.lost(h)
	if lost {
		s.Machine = h.Machine
		return s
	}
	other := r.otherWork(h)
	switch {
	case r.running(h.last):
		s = Standing{State: Updating, Why: progressOf(h.last.op), Operation: h.last.op.Name, holds: true}
	case other != nil && other.Spec.OperationKind == v1alpha3.OperationNodeRepave:
		s = Standing{State: Updating, Why: progressOf(other), Operation: other.Name}
	default:
		if s = r.atRest(h); s.turn != nil && other != nil {
			s = Standing{State: Waiting, Why: fmt.Sprintf("its %s has to end first", other.Spec.OperationKind), Operation: other.Name}
		}
	}
	s.Machine, s.holds = h.Machine, s.holds || other != nil && operation.Disrupts(other.Spec.OperationKind)
	return s
}

func progressOf(op *v1alpha3.MachineOperation) string {
	switch {
	case !started(op):
		return "its agent has yet to start the operation"
	case op.DeletionTimestamp != nil && !switched(op):
		return "its operation is being cancelled"
	}
	return fmt.Sprintf("%s: %s", stageOf(op), op.Status.Message)
}

// atRest judges a host that is not being updated.
func (r *rollout) atRest(h *host) Standing {
	choice, own := assign.VersionFor(h.Machine, r.config, r.history), r.halts.machines[h]
	switch {
	case choice.Version == nil:
		return Standing{State: Waiting, Why: choice.Message}
	case choice.Version.Name != h.desired():
		return Standing{State: Waiting, Why: "it is about to be given " + choice.Version.Name}
	case r.fellAfterUpdate(h):
		return Standing{State: Waiting, Operation: h.last.op.Name, holds: true, stalls: true, Why: fmt.Sprintf(
			"it went down soon after its update, and holds a place until it is Ready or deleted, or until `kubectl berth rollout resume %s`", r.config.Name)}
	case h.upToDate():
		return Standing{State: Updated, Why: "it runs " + h.runs()}
	case own != nil:
		s := Standing{State: Failed, Why: "it" + strings.TrimPrefix(own.message, "Machine "+h.Name), halt: cmp.Or(r.haltOf(h), own)}
		if h.last != nil && r.failureOf(h.last) != nil {
			s.Operation = h.last.op.Name
		}
		return s
	}
	s := r.due(h)
	if s.halt = r.haltOf(h); s.turn != nil || !s.Next.IsZero() {
		if s.halt != nil {
			return Standing{State: Waiting, Why: "the rollout is halted", halt: s.halt}
		} else if assign.Paused(r.config) {
			return Standing{State: Waiting, Why: "the rollout is paused"}
		}
	}
	return s
}

// due judges a host that lacks something, as if the rollout were neither halted nor paused.
func (r *rollout) due(h *host) Standing {
	pending := h.pending()
	switch {
	case h.offline():
		return Standing{State: PassedOver, Why: "it is offline, and is tried when it returns"}
	case pending == nil || r.justUpdated(h):
		return Standing{State: Waiting, Why: awaitingReport + h.desired()}
	case !r.rollsOut(pending.Disruption):
		return Standing{State: Waiting, Why: "it needs a repave, which under OnDelete begins when you cordon and delete its Node"}
	}
	schedule, err := ScheduleOf(r.config.Spec.UpdateStrategy, h.Spec)
	if !pending.Disruption.Exceeds(v1alpha3.DisruptionLive) {
		schedule.spans = nil
	} else if err != nil {
		return Standing{State: PassedOver, Why: err.Error()}
	}
	t := turn{host: h, drain: schedule.Drain()}
	if a := h.last; a.stillPending() {
		// A resume is the operator's word that the obstacle is gone.
		if t.tries = a.Try; a.ResumedAt.Equal(r.resumedAt()) && r.before(a.retryAt()) {
			reason, message := outcomeOf(a.op)
			next, _ := schedule.Next(a.retryAt())
			return Standing{State: PassedOver, Why: reason + ": " + message, Next: next, Operation: a.op.Name}
		}
	}
	var opens time.Time
	if opens, t.closes = schedule.Next(r.now); r.before(opens) {
		return Standing{State: Waiting, Why: "its maintenance window is closed", Next: opens}
	}
	if t.tries > 0 && !h.last.succeeded() {
		reason, message := outcomeOf(h.last.op)
		return Standing{State: PassedOver, Why: "it waits for another turn, after " + reason + ": " + message, Operation: h.last.op.Name, turn: &t}
	}
	return Standing{State: Waiting, Why: "it waits for its turn", turn: &t}
}

func (r *rollout) rollsOut(d v1alpha3.Disruption) bool {
	return d != v1alpha3.DisruptionRepave || r.config.Spec.UpdateStrategy.Type == v1alpha3.RollingUpdateStrategy
}

// justUpdated reports whether what a Machine's status calls pending may be what has just been done.
func (r *rollout) justUpdated(h *host) bool {
	if a := h.last; a.stillPending() && a.succeeded() && r.before(endOf(a.op).Add(ownEcho)) {
		return true
	}
	for _, op := range h.others {
		if op.Spec.OperationKind == v1alpha3.OperationNodeRepave && op.Status.Phase == v1alpha3.OperationPhaseComplete && r.before(endOf(op).Add(otherEcho)) {
			return true
		}
	}
	return false
}
