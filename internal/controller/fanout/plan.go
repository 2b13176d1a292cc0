package fanout

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/dispatch"
	"github.com/berth-project/berth/internal/operation"
	rules "github.com/berth-project/berth/internal/rollout"
)

// host is the state of a Machine, whatever the cause.
type host int

const (
	up host = iota
	down
	// absent is a Machine that is deleted, replaced, reset or never enrolled. It will not come back by itself, so it
	// takes no turn and uses no budget.
	absent
	// blank is a bare-metal Machine that is reset or never enrolled, as an out-of-band operation sees it. It takes a
	// turn, but has no node to lose.
	blank
)

type member struct {
	name string
	uid  types.UID
	turn turn
	host host
	// busy means that some operation which takes it down is not over.
	busy  bool
	child *v1alpha3.MachineOperation
}

// rollout is a parent with its Machines, in the order of their names.
type rollout struct {
	op      *v1alpha3.MachineOperation
	members []member
}

// limit is maxUnavailable as a number.
func (r rollout) limit() int { return rules.Limit(r.op.Spec.MaxUnavailable, len(r.members)) }

func (r rollout) at(t turn) (names []string) {
	for _, m := range r.members {
		if m.turn == t {
			names = append(names, m.name)
		}
	}
	return names
}

// whyStopped says why no further Machine will ever get its turn, or is "".
func (r rollout) whyStopped() string {
	failures := 0
	for _, m := range r.members {
		if m.turn == failed || m.turn == running && aborted(m.child) {
			failures++
		}
	}
	switch {
	case failures > 0 && !r.op.Spec.ContinueOnFailure:
		return "stopped at the first failure"
	case failures >= r.limit():
		return fmt.Sprintf("stopped because failed Machines use up all of maxUnavailable (%d)", r.limit())
	}
	return ""
}

// budget is what one parent allows, and what counts against that.
type budget struct {
	parent string
	limit  int
	// active are the Machines that parents are working on, and used are those and all others that count.
	active, used sets.Set[string]
	// transient means that some of it is used by operations, which have deadlines of their own.
	transient bool
	// stuck is the part of used that no running operation will free.
	stuck sets.Set[string]
	// countsDown is false for a kind that takes nothing down, and for one that is meant to leave all down.
	countsDown bool
}

// budgetOf counts a parent's own Machines, and those that the parents beside it are working on.
func budgetOf(r rollout, beside ...rollout) *budget {
	b := &budget{parent: r.op.Name, limit: r.limit(), active: sets.New(r.at(running)...), stuck: sets.New[string]()}
	b.countsDown = operation.Disrupts(r.op.Spec.OperationKind) && r.op.Spec.OperationKind != v1alpha3.OperationHostPowerOff
	for _, other := range beside {
		b.active.Insert(other.at(running)...)
	}
	b.used, b.transient = b.active.Clone(), len(b.active) > 0
	for _, m := range r.members {
		busy := m.busy && m.host != absent
		unavailable := m.turn == failed || m.host == down && b.countsDown
		if unavailable || busy {
			b.used.Insert(m.name)
		}
		if unavailable && !busy && m.turn != running {
			b.stuck.Insert(m.name)
		}
		b.transient = b.transient || busy
	}
	return b
}

// admits lets a Machine that is down already go at no cost, since the operation may be its cure. But no more than the
// limit go at once: Machines that only seem down, cut off from the cluster, would all reboot on their return.
func (b *budget) admits(m member) bool {
	return len(b.active) < b.limit && (len(b.used) < b.limit || m.host == blank || m.host == down && b.countsDown)
}

// heldUpBy reports whether a Machine is among those that fill the budget until they are cured.
func (b *budget) heldUpBy(m member) bool {
	return len(b.stuck) >= b.limit && b.stuck.Has(m.name)
}

// The reasons of the Blocked condition.
const (
	reasonUnavailable     = "MachinesUnavailable"
	reasonOtherOperations = "OtherOperations"
	reasonChildRefused    = "ChildRefused"
)

// obstacle is why a parent with Machines waiting has none running.
type obstacle struct{ reason, message string }

const batch = dispatch.Batch

// decision holds indexes of members.
type decision struct {
	start, skip []int
	obstacle    obstacle
}

// plan decides whose turn it is. neighbours are the parents with which this one shares its budget.
func plan(r rollout, neighbours []rollout) (d decision) {
	budgets := []*budget{budgetOf(r, neighbours...)}
	for _, other := range neighbours {
		budgets = append(budgets, budgetOf(other, r))
	}
	var full *budget
	var busy []string
	// Those that are down go last, since a host that is off fails, which may stop the rest. They go sooner only if
	// nothing else can free the budget. Blank ones go first, since a wrong image costs nothing there.
	upLeft := false
	for _, state := range []host{blank, up, down} {
		for i, m := range r.members {
			if m.turn != waiting || m.host != state || len(d.start) == batch {
				continue
			}
			if state == down && upLeft && !slices.ContainsFunc(budgets, func(b *budget) bool { return b.heldUpBy(m) }) {
				continue
			}
			if m.busy {
				busy, upLeft = append(busy, m.name), upLeft || state == up
			} else if at := slices.IndexFunc(budgets, func(b *budget) bool { return !b.admits(m) }); at >= 0 {
				full, upLeft = budgets[at], upLeft || state == up
			} else {
				d.start = append(d.start, i)
				for _, b := range budgets {
					b.active.Insert(m.name)
					b.used.Insert(m.name)
				}
			}
		}
	}
	switch {
	case len(d.start) > 0 || len(r.at(running)) > 0:
	case full != nil:
		d.obstacle = full.obstacle(full == budgets[0])
	case len(busy) > 0:
		d.obstacle = obstacle{reasonOtherOperations, "waiting for other operations on " + brief.Some(busy)}
	default:
		// Machines without a host come last, which gives them the longest time to get one.
		for i, m := range r.members {
			if m.turn == waiting && len(d.skip) < batch {
				d.skip = append(d.skip, i)
			}
		}
	}
	return d
}

func (b *budget) obstacle(own bool) obstacle {
	whose := fmt.Sprintf("maxUnavailable (%d)", b.limit)
	if !own {
		whose += " of operation " + b.parent + ", which selects some of the same Machines,"
	}
	names := brief.Some(slices.Sorted(maps.Keys(b.used)))
	if b.transient {
		return obstacle{reasonOtherOperations, fmt.Sprintf("waiting for other operations: %s is used up by %s", whose, names)}
	}
	return obstacle{reasonUnavailable, fmt.Sprintf("%s is used up by Machines that have failed or are not Ready: %s", whose, names)}
}
