// Package repair decides what to do about nodes that stay NotReady. It is pure, and has no memory but the cluster's
// objects: the operations that it has had made show how far it has gone with each Machine.
package repair

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/internal/rollout"
	"github.com/berth-project/berth/internal/vitals"
)

const (
	defaultAfter = 10 * time.Minute
	// memory is how long a step counts against a node that has been Ready since, so that one which keeps failing is
	// not rebooted for ever.
	memory = 24 * time.Hour
	// bmcRetry is the pause after a hard reboot that did not get through to the BMC.
	bmcRetry = time.Hour
)

var defaultMaxUnhealthy = intstr.FromString("20%")

// Plan is what to do now.
type Plan struct {
	Start []*v1alpha3.MachineOperation
	// Conditions holds Repairing, by the name of each Machine that is to have it.
	Conditions map[string]metav1.Condition
	// Again is when time alone may change the plan, or zero.
	Again time.Time

	now time.Time
}

// before reports whether a moment is still to come, and sees to it that the plan is made again then.
func (p *Plan) before(t time.Time) bool {
	if p.now.Before(t) && (p.Again.IsZero() || t.Before(p.Again)) {
		p.Again = t
	}
	return p.now.Before(t)
}

// Enabled reports whether a configuration asks for repair.
func Enabled(c *v1alpha3.MachineConfiguration) bool {
	return c.Spec.Repair != nil && c.Spec.Repair.Enabled && c.DeletionTimestamp == nil
}

// Decide plans for all configurations.
func Decide(f rollout.Fleet, now time.Time) Plan {
	p := Plan{Conditions: map[string]metav1.Condition{}, now: now}
	nodes, ops := make(map[string]*corev1.Node, len(f.Nodes)), map[string][]*v1alpha3.MachineOperation{}
	for i := range f.Nodes {
		nodes[f.Nodes[i].Name] = &f.Nodes[i]
	}
	for i := range f.Operations {
		op := &f.Operations[i]
		ops[op.Spec.MachineRef] = append(ops[op.Spec.MachineRef], op)
	}
	wards, chooser := map[string]*ward{}, assign.NewChooser(f.Configurations)
	for i := range f.Machines {
		m := &f.Machines[i]
		c := chooser.For(m)
		if c == nil || !Enabled(c) || m.DeletionTimestamp != nil || m.Status.Bootstrap == nil || !vitals.FollowsReady(vitals.ReadyReason(m)) {
			continue
		}
		if n := nodes[m.Status.Bootstrap.NodeName]; n != nil {
			wards[c.Name] = cmp.Or(wards[c.Name], &ward{Plan: &p, config: c})
			wards[c.Name].patients = append(wards[c.Name].patients, newPatient(m, n, ops[m.Name]))
		}
	}
	for _, w := range wards {
		w.tend()
	}
	slices.SortFunc(p.Start, func(a, b *v1alpha3.MachineOperation) int { return cmp.Compare(a.Name, b.Name) })
	return p
}

// ward is the Machines of one configuration whose Nodes have been Ready.
type ward struct {
	*Plan
	config   *v1alpha3.MachineConfiguration
	patients []*patient
}

func (w *ward) after() time.Duration {
	if s := w.config.Spec.Repair.AfterSeconds; s != nil {
		return time.Duration(*s) * time.Second
	}
	return defaultAfter
}

// census counts some Machines, and those among them that are NotReady without being meant to.
type census struct{ total, down int }

func (w *ward) tooMany(c census) bool {
	return c.down > rollout.Limit(cmp.Or(w.config.Spec.Repair.MaxUnhealthy, &defaultMaxUnhealthy), c.total)
}

func (w *ward) tend() {
	var all census
	sites, room := map[string]census{}, rollout.Limit(w.config.Spec.UpdateStrategy.MaxUnavailable, len(w.patients))
	for _, p := range w.patients {
		site := sites[vitals.SiteOf(p.Machine)]
		if all.total, site.total = all.total+1, site.total+1; p.down() && !p.cordoned && !p.poweredOff() {
			all.down, site.down = all.down+1, site.down+1
		}
		if sites[vitals.SiteOf(p.Machine)] = site; w.holdsPlace(p) {
			room--
		}
	}
	// The one that has been down longest goes first, and so also keeps its place from the bundle to the reboot.
	slices.SortFunc(w.patients, func(a, b *patient) int {
		return cmp.Or(a.downSince().Compare(b.downSince()), cmp.Compare(a.Name, b.Name))
	})
	for _, p := range w.patients {
		next, due := w.examine(p)
		switch {
		case !due:
		case w.tooMany(all):
			w.say(p, false, v1alpha3.ReasonTooManyUnhealthy, "more nodes of %s are NotReady than repair.maxUnhealthy allows", w.config.Name)
		case vitals.SiteOf(p.Machine) != "" && w.tooMany(sites[vitals.SiteOf(p.Machine)]):
			w.say(p, false, v1alpha3.ReasonTooManyUnhealthy, "more nodes in Site %s are NotReady than repair.maxUnhealthy allows", vitals.SiteOf(p.Machine))
		case w.observes(p):
		case room <= 0:
			w.say(p, false, v1alpha3.ReasonWaiting, "other operations use up updateStrategy.maxUnavailable of %s", w.config.Name)
		default:
			room--
			op := p.order(next)
			w.Start = append(w.Start, op)
			w.sayRunning(p, op)
		}
	}
}

// observes gives a host that repair was kept from the time to come up by itself, as the last hosts of a Site need when
// its power has returned.
func (w *ward) observes(p *patient) bool {
	said := meta.FindStatusCondition(p.Status.Conditions, v1alpha3.MachineConditionRepairing)
	if said == nil {
		return false
	}
	lifted := slices.Contains([]string{v1alpha3.ReasonTooManyUnhealthy, v1alpha3.ReasonCordoned, v1alpha3.ReasonPoweredOff}, said.Reason)
	if !lifted && (said.Reason != v1alpha3.ReasonObserving || !w.before(said.LastTransitionTime.Add(w.after()))) {
		return false
	}
	w.Conditions[p.Name] = metav1.Condition{
		Type: said.Type, Status: metav1.ConditionUnknown, Reason: v1alpha3.ReasonObserving, Message: "it is given time to come up by itself",
	}
	return true
}

// holdsPlace counts a hard reboot until it has had time to work, since its operation ends as soon as the power is on.
func (w *ward) holdsPlace(p *patient) bool {
	if last := p.last(); last != nil && p.down() && last.Spec.OperationKind == v1alpha3.OperationHostHardReboot &&
		last.Status.Phase == v1alpha3.OperationPhaseComplete && w.before(last.CreationTimestamp.Add(w.after())) {
		return true
	}
	return slices.ContainsFunc(p.ops, func(op *v1alpha3.MachineOperation) bool {
		return w.busyWith(p, op) && (operation.Disrupts(op.Spec.OperationKind) || op.Labels[v1alpha3.LabelRepairOf] != "")
	})
}

// busyWith leaves out an order that waits for an agent which is gone, and a step of repair in which the host has died.
func (w *ward) busyWith(p *patient, op *v1alpha3.MachineOperation) bool {
	if op.DeletionTimestamp != nil && !op.Status.IsTerminal() {
		w.before(w.now.Add(time.Minute)) // It stops counting by the clock.
	}
	if open := rollout.Unfinished(op, w.now); !open || !vitals.AgentSilent(p.Machine) || !operation.InHost(op.Spec.OperationKind) {
		return open
	}
	silent := meta.FindStatusCondition(p.Status.Conditions, v1alpha3.MachineConditionAgentSilent).LastTransitionTime
	return op.Status.Phase == v1alpha3.OperationPhaseInProgress && (op.Labels[v1alpha3.LabelRepairOf] == "" || w.before(silent.Add(w.after())))
}

// examine returns the operation that a Machine needs now, if any, and otherwise says what there is to say.
func (w *ward) examine(p *patient) (next v1alpha3.OperationKind, due bool) {
	last := p.last()
	if last != nil && w.busyWith(p, last) {
		w.sayRunning(p, last)
		return "", false
	}
	if !p.down() {
		return "", false
	}
	if p.poweredOff() {
		w.say(p, false, v1alpha3.ReasonPoweredOff, "its host was powered off on purpose")
		return "", false
	}
	if w.before(p.fellAt(w.now).Add(w.after())) || w.before(p.disturbedAt().Add(w.after())) {
		return "", false
	}
	taken := p.lastStep(w.now)
	next, stopped := p.nextStep(taken, w.config.Spec.Repair.UpTo)
	switch i := slices.IndexFunc(p.ops, func(op *v1alpha3.MachineOperation) bool { return w.busyWith(p, op) }); {
	case p.cordoned:
		w.say(p, false, v1alpha3.ReasonCordoned, "somebody has cordoned its Node, and may be at work on it")
	case i >= 0:
		w.say(p, false, v1alpha3.ReasonWaiting, "its %s has to end first; see MachineOperation %s", p.ops[i].Spec.OperationKind, p.ops[i].Name)
	case missedTheBMC(taken) && w.before(taken.CreationTimestamp.Add(bmcRetry)):
		w.say(p, false, v1alpha3.ReasonOutOfReach, "its BMC did not get the order, which is repeated hourly; see MachineOperation %s", taken.Name)
	case taken != nil && w.before(taken.CreationTimestamp.Add(w.after())):
		w.say(p, true, v1alpha3.ReasonInProgress, "it waits to see whether its %s has helped", taken.Spec.OperationKind)
	case stopped == v1alpha3.ReasonOutOfReach:
		w.say(p, false, stopped, "its agent is silent, and it has no BMC that repair may use")
	case stopped != "":
		w.before(taken.CreationTimestamp.Add(memory))
		w.say(p, false, stopped, "every step up to %s has been tried, so it needs a person", taken.Spec.OperationKind)
	case !vitals.AgentSilent(p.Machine) && !p.bundled(w.now):
		return v1alpha3.OperationSupportBundle, true
	default:
		return next, true
	}
	return "", false
}

func (w *ward) sayRunning(p *patient, op *v1alpha3.MachineOperation) {
	w.say(p, true, v1alpha3.ReasonInProgress, "%s is under way; see MachineOperation %s", op.Spec.OperationKind, op.Name)
}

func (w *ward) say(p *patient, repairing bool, reason, format string, args ...any) {
	c := metav1.Condition{Type: v1alpha3.MachineConditionRepairing, Status: metav1.ConditionFalse, Reason: reason, Message: fmt.Sprintf(format, args...)}
	if repairing {
		c.Status = metav1.ConditionTrue
	}
	w.Conditions[p.Name] = c
}
