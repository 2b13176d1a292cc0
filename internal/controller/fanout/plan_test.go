package fanout

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/berth-project/berth/api/v1alpha3"
)

// world is a few parents over one small fleet. Between passes a parent keeps nothing but its status, as in a failover.
type world struct {
	*testing.T
	random  *rand.Rand
	now     time.Time
	hosts   map[string]host
	parents []*simulated
}

type simulated struct {
	op       *v1alpha3.MachineOperation
	machines snapshot
	children map[string]*v1alpha3.MachineOperation
	started  sets.Set[string]
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{T: t, random: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(0, 0), hosts: map[string]host{}}
	for i := range 1 + w.random.IntN(3) {
		p := &simulated{op: &v1alpha3.MachineOperation{}, children: map[string]*v1alpha3.MachineOperation{}, started: sets.New[string]()}
		p.op.Name, p.op.Spec.ContinueOnFailure = fmt.Sprint("parent-", i), w.random.IntN(2) == 0
		p.op.Spec.MaxUnavailable = []*intstr.IntOrString{nil, new(intstr.FromInt(2)), new(intstr.FromInt(4)), new(intstr.FromString("40%"))}[w.random.IntN(4)]
		first := w.random.IntN(10)
		for n := range 1 + w.random.IntN(12) {
			name := fmt.Sprintf("m%02d", first+n)
			p.machines.Names, w.hosts[name] = append(p.machines.Names, name), w.someState()
		}
		w.parents = append(w.parents, p)
	}
	return w
}

func (w *world) someState() host { return []host{down, absent, up}[min(w.random.IntN(12), 2)] }

func (p *simulated) working() sets.Set[string] {
	names := sets.New[string]()
	for name, child := range p.children {
		if !child.Status.IsTerminal() {
			names.Insert(name)
		}
	}
	return names
}

func (w *world) observe(p *simulated) rollout {
	turns, err := decodeTurns(p.op.Status.Turns, len(p.machines.Names))
	if err != nil {
		w.Fatal(err)
	}
	r := rollout{op: p.op}
	for i, name := range p.machines.Names {
		r.members = append(r.members, member{
			name: name, turn: advance(turns[i], p.children[name]), host: w.hosts[name], child: p.children[name],
			busy: slices.ContainsFunc(w.parents, func(other *simulated) bool { return other.working().Has(name) }),
		})
	}
	return r
}

func (w *world) neighbours(p *simulated) (found []*simulated) {
	for _, other := range w.parents {
		if other != p && !other.op.Status.IsTerminal() && other.machines.overlaps(p.machines) {
			found = append(found, other)
		}
	}
	return found
}

// pass is one reconcile, which may die after making children and before recording them.
func (w *world) pass(p *simulated) {
	own := w.observe(p)
	if own.whyStopped() != "" {
		own.skipRest()
	}
	var beside []rollout
	for _, other := range w.neighbours(p) {
		beside = append(beside, w.observe(other))
	}
	d := plan(own, beside)
	for _, i := range d.skip {
		if own.members[i].turn = skipped; own.members[i].host != absent {
			w.Fatalf("%s is skipped, although it has a host", own.members[i].name)
		}
	}
	for _, i := range d.start {
		w.start(p, own.members[i].name)
		own.members[i].turn = running
	}
	if w.random.IntN(5) == 0 {
		return
	}
	p.op.Status = own.status(d.obstacle, w.now)
	for _, m := range own.members {
		if !open(m.turn) && w.random.IntN(2) == 0 {
			delete(p.children, m.name)
		}
	}
}

// start checks the promises against the world, not against the planner's own sums.
func (w *world) start(p *simulated, name string) {
	if p.started.Has(name) || w.hosts[name] == absent || len(w.observe(p).at(failed)) > 0 && !p.op.Spec.ContinueOnFailure {
		w.Fatalf("%s starts %s twice, without a host, or after a failure", p.op.Name, name)
	}
	p.started.Insert(name)
	p.children[name] = &v1alpha3.MachineOperation{}
	for _, other := range append(w.neighbours(p), p) {
		together := p.working().Union(other.working())
		if limit := min(w.observe(p).limit(), w.observe(other).limit()); len(together) > limit {
			w.Fatalf("%s and %s work on %v, and one allows only %d", p.op.Name, other.op.Name, sets.List(together), limit)
		}
		r := w.observe(other)
		for _, m := range r.members {
			if m.turn == failed || m.host == down || m.busy && m.host != absent {
				together.Insert(m.name)
			}
		}
		if w.hosts[name] == up && len(together) > r.limit() {
			w.Fatalf("with %s, %v are unavailable, and %s allows %d", name, sets.List(together), other.op.Name, r.limit())
		}
	}
}

func TestParentsKeepToTheirBudgetsAndEnd(t *testing.T) {
	outcomes := map[string]int{}
	for seed := range uint64(400) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := newWorld(t, seed)
			for step := 0; slices.ContainsFunc(w.parents, func(p *simulated) bool { return !p.op.Status.IsTerminal() }); step++ {
				if w.now = w.now.Add(5 * time.Minute); step == 5000 {
					t.Fatal("a parent never ends")
				}
				p := w.parents[w.random.IntN(len(w.parents))]
				switch working := sets.List(p.working()); {
				case w.random.IntN(10) == 0 && step < 50:
					w.hosts[p.machines.Names[w.random.IntN(len(p.machines.Names))]] = w.someState()
				case w.random.IntN(2) == 0 && len(working) > 0:
					name, phase := working[w.random.IntN(len(working))], v1alpha3.OperationPhaseFailed
					if w.random.IntN(10) > 0 {
						phase, w.hosts[name] = v1alpha3.OperationPhaseComplete, up
					}
					p.children[name].Status.Phase = phase
				case !p.op.Status.IsTerminal():
					w.pass(p)
				}
			}
			for _, p := range w.parents {
				s, n := p.op.Status, p.op.Status.Machines
				if int(n.Complete+n.Failed) != len(p.started) || n.Complete+n.Failed+n.Skipped != n.Total || len(p.working()) > 0 ||
					n.Failed > 0 && s.Phase != v1alpha3.OperationPhaseFailed {
					t.Errorf("%s started %d Machines, and ends as %s with %+v", p.op.Name, len(p.started), s.Phase, n)
				}
				outcomes[s.Conditions[0].Reason]++
			}
		})
	}
	for _, reason := range []string{v1alpha3.ReasonSucceeded, reasonTargetsFailed, reasonBlockedTooLong, reasonNoTargets} {
		if outcomes[reason] == 0 {
			t.Errorf("no parent ended with %s: %v", reason, outcomes)
		}
	}
}

func TestObjectsStaySmallAt5000Machines(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	r := rollout{op: &v1alpha3.MachineOperation{Spec: v1alpha3.MachineOperationSpec{ContinueOnFailure: true}}}
	wordy := &v1alpha3.MachineOperation{Status: v1alpha3.MachineOperationStatus{
		Phase: v1alpha3.OperationPhaseFailed, Message: strings.Repeat("<", 30000), CompletedAt: new(metav1.Now()),
	}}
	var s snapshot
	for i := range 5000 {
		name := make([]byte, 63)
		for j := range name {
			name[j] = "abcdefghijklmnopqrstuvwxyz0123456789-"[random.IntN(37)]
		}
		s.Names, s.UIDs = append(s.Names, string(name)), append(s.UIDs, uuid.NewUUID())
		r.members = append(r.members, member{name: string(name), turn: []turn{running, complete, failed, waiting}[i%4], child: wordy})
	}
	cm, err := s.configMap(r.op)
	if err != nil {
		t.Fatal(err)
	}
	status := r.status(obstacle{}, time.Now())
	for _, object := range []any{cm, status} {
		if text, err := json.Marshal(object); err != nil || len(text) > 500_000 {
			t.Errorf("%T takes %d bytes, error %v", object, len(text), err)
		}
	}
	if back, err := readSnapshot(cm); err != nil || !slices.Equal(back.Names, s.Names) || !slices.Equal(back.UIDs, s.UIDs) {
		t.Errorf("the snapshot does not read back: %v", err)
	}
	if len(status.Targets) != maxTargets || status.Targets[maxTargets-1].Phase != v1alpha3.OperationPhaseFailed {
		t.Errorf("failures do not come first among %d targets", len(status.Targets))
	}
	for range 10000 {
		s.UIDs = append(s.UIDs, uuid.NewUUID())
	}
	if _, err := s.configMap(r.op); !errors.Is(err, errTooMany) {
		t.Errorf("got %v for a snapshot that is too large", err)
	}
}

func TestDamagedTurnsAreNotGuessedAt(t *testing.T) {
	for _, text := range []string{"2c", "4c", "3c1w", "3x", "c2w", "3c ", "999999999w"} {
		if _, err := decodeTurns(text, 3); !errors.Is(err, errRecordLost) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
