package rollout

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth-project/berth/api/v1alpha3"
)

// trials are what is known of each version by its name.
type trials struct {
	// proven is the most disruption with which it has succeeded.
	proven map[string]v1alpha3.Disruption
	// begun holds those that a host is trying, and owed names a host that has tried one with no known result.
	begun sets.Set[string]
	owed  map[string]string
}

func (r *rollout) trials(all []Standing) trials {
	t := trials{map[string]v1alpha3.Disruption{}, sets.New[string](), map[string]string{}}
	for _, a := range r.attempts {
		switch v := a.version(); {
		case r.awaited(a):
			t.begun.Insert(v)
		case r.unanswered(a):
			t.owed[v] = a.host.Name
		case r.proves(a) && a.upTo().Exceeds(t.proven[v]):
			t.proven[v] = a.upTo()
		}
	}
	// A repave that somebody else has ordered tries the version just as well.
	for i, h := range r.members {
		if s := all[i]; (s.State == Updating || s.stalls) && h.runs() != h.desired() && (h.last == nil || s.Operation != h.last.op.Name) {
			t.begun.Insert(h.desired())
		}
	}
	return t
}

func (t trials) provenFor(h *host) bool {
	most := t.proven[h.desired()]
	return most != "" && !h.pending().Disruption.Exceeds(most)
}

// owedBy names the other Machine that has to try a host's version again first, or is "".
func (t trials) owedBy(h *host) string {
	if first := t.owed[h.desired()]; first != h.Name && !t.provenFor(h) {
		return first
	}
	return ""
}

// admit fills the free places. Until an update has succeeded once, only one Machine at a time tries it.
func (r *rollout) admit(turns []turn, known trials, free int) (start []Start) {
	if free <= 0 {
		return nil
	}
	reached := map[string]string{}
	for _, a := range r.attempts {
		reached[a.version()] = max(reached[a.version()], a.op.Spec.MachineRef)
	}
	// The sick lose least and gain most. Going on from the last name keeps a Machine whose operation is gone behind the untried.
	slices.SortStableFunc(turns, func(a, b turn) int {
		skipped := func(t turn) bool { return t.host.Name <= reached[t.host.desired()] }
		return cmp.Or(cmp.Compare(a.tries, b.tries), falseFirst(!a.host.sick(), !b.host.sick()), falseFirst(skipped(a), skipped(b)))
	})
	for _, t := range turns {
		v := t.host.desired()
		if len(start) < free && (!known.begun.Has(v) || known.provenFor(t.host)) {
			start = append(start, Start{r.newAttempt(t), t.host.Machine, r.history.Number(t.host.Status.DesiredConfiguration.Version)})
			known.begun.Insert(v)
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
