package rollout

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/operation"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", cmp.Or(os.Getenv("RAPID_SEED"), "1")); err != nil {
		panic(err)
	}
	m.Run()
}

type quality int

const (
	good quality = iota
	failsTheGate
	failsAfterTheGate
	failsOnOneHost
	killsTheHost
)

// trial plays a controller with a lagging cache, and the agents. It keeps its own account of what has happened.
type trial struct {
	*rapid.T
	*world
	limit   int
	quality map[string]quality

	// past holds the states that a cache may show, and seen the one that it does for each kind.
	past []Fleet
	seen struct{ configurations, versions, machines, nodes, operations int }

	// These begin anew with each resume. halted holds the first state that shows a version's failure, hurt the Machines
	// that have switched to a version, and fallen the version under which a Machine has gone down since.
	halted map[string]int
	hurt   map[string]sets.Set[string]
	fallen map[string]string
	// dead holds the Machines that a version has killed. They stay silent.
	dead sets.Set[string]
}

func (t *trial) chance(in int) bool { return rapid.IntRange(1, in).Draw(t.T, "chance") == in }

func (t *trial) forgive() {
	t.resume()
	t.halted, t.hurt, t.fallen = map[string]int{}, map[string]sets.Set[string]{}, map[string]string{}
}

// pass is one reconcile, which may die before it marks a version.
func (t *trial) pass(fresh bool) Plan {
	t.past = append(t.past, t.snapshot())
	at, newest := &t.seen, len(t.past)-1
	for _, i := range []*int{&at.configurations, &at.versions, &at.machines, &at.nodes, &at.operations} {
		if fresh || t.chance(2) {
			*i = newest
		}
	}
	p := Decide(Fleet{
		t.past[at.configurations].Configurations, t.past[at.versions].Versions, t.past[at.machines].Machines,
		t.past[at.nodes].Nodes, t.past[at.operations].Operations,
	}, t.now)[1]
	if t.tidy(p); !t.chance(4) {
		t.mark(p)
	}
	for _, s := range p.Start {
		// These are the controller's checks against the API server.
		if reflect.DeepEqual(p.Configuration, t.config()) && reflect.DeepEqual(s.Version, named(t.Versions, s.Version.Name)) &&
			reflect.DeepEqual(s.Machine, named(t.Machines, s.Machine.Name)) {
			t.start(s, fresh)
			t.past = append(t.past, t.snapshot())
			at.operations = len(t.past) - 1
		}
	}
	for _, m := range t.Machines {
		if fresh && p.Reason == v1alpha3.RolloutComplete && m.Status.Configuration.Version != t.config().Status.LatestVersion {
			t.Fatalf("it is Complete while %s runs %s", m.Name, m.Status.Configuration.VersionName)
		}
	}
	return p
}

// start checks the promises against the world, not against the planner's own sums.
func (t *trial) start(s Start, fresh bool) {
	name, version, down := s.Machine.Name, s.Version.Name, sets.New[string]()
	for _, op := range t.Operations {
		m, own := op.Spec.MachineRef, op.Labels[Label] != ""
		startable := op.Status.Phase == "" && op.DeletionTimestamp == nil
		working := started(&op) && (op.DeletionTimestamp == nil || switched(&op) || t.now.Sub(op.DeletionTimestamp.Time) < time.Minute)
		if named(t.Machines, m) != nil && (own && startable || working && (own || fresh)) && !t.writtenOff(&op, fresh) {
			down.Insert(m)
		}
	}
	for m, under := range t.fallen {
		if fresh && under == version && named(t.Machines, m) != nil {
			down.Insert(m)
		}
	}
	since, halted := t.halted[version]
	switch {
	case down.Has(name) || len(down) >= t.limit:
		t.Fatalf("%s starts beside %v, with a budget of %d", name, sets.List(down), t.limit)
	case halted && since <= t.seen.operations && s.Machine.Status.Configuration.VersionName != version, assign.Paused(t.config()):
		t.Fatalf("%s starts for %s after a halt or a pause", name, version)
	case fresh && t.readiness(name) == corev1.ConditionUnknown:
		t.Fatalf("%s starts while it is offline", name)
	}
	if named(t.Operations, s.Operation.Name) == nil {
		t.create(s.Operation)
	}
}

// writtenOff reports whether an update has lost its host for minutes, and the operator has moved on since. A cache
// that lags may still show a host as silent.
func (t *trial) writtenOff(op *v1alpha3.MachineOperation, fresh bool) bool {
	nodes := t.Nodes
	if !fresh {
		nodes = t.past[t.seen.nodes].Nodes
	}
	ready := named(nodes, op.Spec.MachineRef).Status.Conditions[0]
	movedOn := op.Spec.Parameters[operation.ParamVersion] != t.Versions[len(t.Versions)-1].Name || t.config().Status.Control.ResumedAt.After(ready.LastTransitionTime.Time)
	return movedOn && switched(op) && ready.Status == corev1.ConditionUnknown && t.now.Sub(ready.LastTransitionTime.Time) >= 5*time.Minute
}

// work takes a Machine's agent one step on.
func (t *trial) work(m *v1alpha3.Machine, obstacles bool) {
	if t.readiness(m.Name) == corev1.ConditionUnknown {
		return
	}
	i := slices.IndexFunc(t.Operations, func(op v1alpha3.MachineOperation) bool {
		return op.Spec.MachineRef == m.Name && (started(&op) || op.Status.Phase == "" && op.DeletionTimestamp == nil)
	})
	if i < 0 || !switched(&t.Operations[i]) { // An agent works out nothing new while its node is on probation.
		t.report(m)
	}
	if i < 0 {
		return
	}
	switch op := &t.Operations[i]; {
	case !started(op):
		t.reach(op, operation.Drain)
	case op.Labels[Label] == "":
		t.end(op, v1alpha3.ReasonSucceeded)
	case switched(op):
		t.gate(m, op)
	case op.DeletionTimestamp != nil:
		t.end(op, "Cancelled")
	case op.Spec.Parameters[operation.ParamVersion] == m.Status.Configuration.VersionName:
		t.end(op, v1alpha3.ReasonSucceeded) // It was ordered on a stale report, and nothing is left to do.
	case obstacles && t.chance(5):
		t.end(op, operation.ReasonBlocked)
	default:
		t.reach(op, operation.SwitchNode)
		v := op.Spec.Parameters[operation.ParamVersion]
		if t.hurt[v] = t.hurt[v].Union(sets.New(m.Name)); (t.quality[v] == failsTheGate || t.quality[v] == killsTheHost) && len(t.hurt[v]) > 1 {
			t.Fatalf("%s has hurt %v", v, sets.List(t.hurt[v]))
		}
		if t.quality[v] == killsTheHost {
			t.dead.Insert(m.Name)
			t.setReady(m.Name, corev1.ConditionUnknown)
		}
	}
}

func (t *trial) gate(m *v1alpha3.Machine, op *v1alpha3.MachineOperation) {
	v := named(t.Versions, op.Spec.Parameters[operation.ParamVersion])
	if q := t.quality[v.Name]; q == failsTheGate || q == failsOnOneHost && m.Name == "m2" {
		t.end(op, operation.ReasonRolledBack)
		if _, known := t.halted[v.Name]; !known {
			t.halted[v.Name] = len(t.past)
		}
		return
	}
	t.end(op, v1alpha3.ReasonSucceeded)
	t.setReady(m.Name, corev1.ConditionTrue)
	delete(t.fallen, m.Name)
	m.Status.Configuration = &v1alpha3.MachineConfigurationRefStatus{Name: "c", Version: v.Spec.Version, VersionName: v.Name}
	if t.quality[v.Name] == failsAfterTheGate {
		t.setReady(m.Name, corev1.ConditionFalse)
		if op.DeletionTimestamp == nil { // The operation is the only record of when the update was.
			t.fallen[m.Name] = v.Name
		}
	}
}

func (t *trial) upset() {
	m := &t.Machines[rapid.IntRange(0, len(t.Machines)-1).Draw(t.T, "machine")]
	switch rapid.SampledFrom([]string{"edit", "outage", "delete Machine", "delete operation", "reboot", "pause", "resume", "wait"}).Draw(t.T, "upset") {
	case "edit":
		if !assign.Paused(t.config()) {
			t.offer()
		}
	case "outage":
		if t.dead.Has(m.Name) {
			return
		}
		t.setReady(m.Name, map[bool]corev1.ConditionStatus{true: corev1.ConditionTrue, false: corev1.ConditionUnknown}[t.readiness(m.Name) != corev1.ConditionTrue])
		delete(t.fallen, m.Name)
	case "delete Machine":
		if name := m.Name; len(t.Machines) > 1 {
			t.Machines = slices.DeleteFunc(t.Machines, func(m v1alpha3.Machine) bool { return m.Name == name })
			for _, hurt := range t.hurt {
				hurt.Delete(name)
			}
		}
	case "delete operation":
		if len(t.Operations) > 0 {
			op := &t.Operations[rapid.IntRange(0, len(t.Operations)-1).Draw(t.T, "operation")]
			delete(t.fallen, op.Spec.MachineRef)
			t.delete(op)
		}
	case "reboot":
		t.create(&v1alpha3.MachineOperation{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("reboot-", t.writes)},
			Spec:       v1alpha3.MachineOperationSpec{MachineRef: m.Name, OperationKind: v1alpha3.OperationNodeReboot},
		})
	case "pause":
		t.config().Status.Control.Paused = t.chance(2)
	case "resume":
		t.forgive()
	case "wait":
		t.wait(time.Duration(rapid.IntRange(1, 200).Draw(t.T, "seconds")) * time.Second)
	}
}

func (t *trial) offer() {
	t.quality[t.edit()] = quality(rapid.IntRange(int(good), int(killsTheHost)).Draw(t.T, "quality"))
}

func TestRolloutKeepsItsPromisesAndFinishes(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		t := &trial{T: rt, limit: rapid.IntRange(1, 3).Draw(rt, "limit"), quality: map[string]quality{}, dead: sets.New[string]()}
		t.world = newWorld(rapid.IntRange(4, 8).Draw(rt, "machines"), t.limit)
		t.forgive()
		t.pass(true)
		t.offer()
		for range 60 {
			t.wait(time.Second)
			if t.pass(t.chance(2)); t.chance(3) {
				t.upset()
			}
			for i := range t.Machines {
				if t.chance(2) {
					t.work(&t.Machines[i], true)
				}
			}
		}

		// A good version needs no resume, whatever went before, and reaches all hosts that live.
		t.config().Status.Control.Paused = false
		t.edit()
		for _, m := range t.Machines {
			if t.readiness(m.Name) == corev1.ConditionUnknown && !t.dead.Has(m.Name) {
				t.setReady(m.Name, corev1.ConditionTrue)
			}
		}
		for round := 0; ; round++ {
			p := t.pass(true)
			left := slices.ContainsFunc(p.Machines, func(s Standing) bool { return s.State != Updated && !t.dead.Has(s.Machine.Name) })
			kept := slices.ContainsFunc(t.Operations, func(op v1alpha3.MachineOperation) bool {
				return len(op.Finalizers) > 0 && !t.dead.Has(op.Spec.MachineRef)
			})
			if !left && !kept && (p.Reason == v1alpha3.RolloutComplete || p.Counts.Updated < p.Counts.Total) {
				return
			} else if round == 160 {
				t.Fatalf("it does not finish: %s: %s", p.Reason, p.Message)
			}
			t.wait(5 * time.Second)
			for i := range t.Machines {
				t.work(&t.Machines[i], false)
			}
		}
	})
}
