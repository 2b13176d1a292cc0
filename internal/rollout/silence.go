package rollout

import (
	"cmp"
	"fmt"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
)

// silenceLimit outlasts a reboot. After it, a host that has switched is not expected to give its verdict soon.
const silenceLimit = 5 * time.Minute

// timedOut reports whether a repave was ended by the controller after its switch, so that its verdict is not known.
func timedOut(op *v1alpha3.MachineOperation) bool {
	reason, _ := outcomeOf(op)
	return reason == ReasonRunLimit && switched(op)
}

func (h *host) silentSince(op *v1alpha3.MachineOperation) time.Time {
	return latest(h.ready.LastTransitionTime.Time, op.CreationTimestamp.Time)
}

// lostIn reports whether a host has switched, fell silent before its verdict, and still is. That may be the version's
// doing or a power cut, so it condemns nothing.
func (r *rollout) lostIn(h *host, op *v1alpha3.MachineOperation) bool {
	if !h.silent() || !switched(op) {
		return false
	}
	since := h.silentSince(op)
	return (!op.Status.IsTerminal() || timedOut(op) && since.Before(endOf(op))) && !r.before(since.Add(silenceLimit))
}

// givenUp reports whether the operator has moved on from a lost host, by a resume or with another version.
func (r *rollout) givenUp(h *host, op *v1alpha3.MachineOperation) bool {
	version := cmp.Or(op.Spec.Parameters[operation.ParamVersion], destinationOf(op), h.runs())
	return r.lostIn(h, op) && (h.follows != r || h.desired() != version || r.resumedAt().After(h.silentSince(op)))
}

// lost returns the standing of a host that is lost, if it is. It is never up to date, since nobody knows what it runs.
func (r *rollout) lost(h *host) (s Standing, found bool) {
	ops := h.others
	if h.last != nil {
		ops = append([]*v1alpha3.MachineOperation{h.last.op}, ops...)
	}
	for _, op := range ops {
		if r.givenUp(h, op) {
			s, found = Standing{State: PassedOver, Operation: op.Name, Why: "it fell silent after its switch, and is no longer waited for"}, true
		} else if r.lostIn(h, op) {
			return Standing{State: Waiting, Operation: op.Name, holds: true, stalls: true, Why: fmt.Sprintf(
				"it fell silent after its switch, and holds a place until it returns. Check its power and network. If the version "+
					"is to blame, correct the template or undo; if not, run `kubectl berth rollout resume %s`", r.config.Name)}, true
		}
	}
	return s, found
}

// unanswered reports whether an attempt has timed out, and its host is not known to have kept the version. Once it is
// back, that host repeats the trial before any other.
func (r *rollout) unanswered(a *attempt) bool {
	h := a.host
	return h != nil && timedOut(a.op) && h.follows == r && h.desired() == a.version() && !h.upToDate() && a.ResumedAt.Equal(r.resumedAt())
}
