package repair

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/rollout"
)

// world has twenty Ready Machines with BMCs, and a clock that moves by minutes. Each operation ends after one, unless it is given a phase.
type world struct {
	rollout.Fleet
	t    *testing.T
	now  time.Time
	plan Plan
	// log has the minute, the Machine and the kind of each operation.
	log []string
}

var begin = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func newWorld(t *testing.T, policy v1alpha3.RepairPolicy) *world {
	w := &world{t: t, now: begin}
	w.Configurations = []v1alpha3.MachineConfiguration{{
		ObjectMeta: metav1.ObjectMeta{Name: "all"}, Spec: v1alpha3.MachineConfigurationSpec{MachineSelector: &metav1.LabelSelector{}, Repair: &policy},
	}}
	for i := range 20 {
		named := metav1.ObjectMeta{Name: fmt.Sprint("m", i), UID: types.UID(fmt.Sprint("uid", i))}
		m := v1alpha3.Machine{ObjectMeta: named, Status: v1alpha3.MachineStatus{Bootstrap: &v1alpha3.BootstrapStatus{NodeName: named.Name}}}
		m.Spec.Host = &v1alpha3.HostSpec{Netboot: &v1alpha3.PXESpec{Redfish: &v1alpha3.RedfishSpec{}}}
		w.Machines, w.Nodes = append(w.Machines, m), append(w.Nodes, corev1.Node{ObjectMeta: named})
		w.nodeIs(i, corev1.ConditionTrue)
	}
	return w
}

var on = v1alpha3.RepairPolicy{Enabled: true}

func (w *world) set(i int, kind string, status metav1.ConditionStatus, reason string) {
	meta.SetStatusCondition(&w.Machines[i].Status.Conditions, metav1.Condition{Type: kind, Status: status, Reason: reason, LastTransitionTime: metav1.NewTime(w.now)})
}

func (w *world) nodeIs(i int, status corev1.ConditionStatus) {
	w.Nodes[i].Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, LastTransitionTime: metav1.NewTime(w.now)}}
	if status == corev1.ConditionTrue {
		w.set(i, v1alpha3.MachineConditionReady, metav1.ConditionTrue, v1alpha3.ReasonNodeReady)
	} else {
		w.set(i, v1alpha3.MachineConditionReady, metav1.ConditionFalse, v1alpha3.ReasonNodeNotReady)
	}
}

func (w *world) fail(machines ...int) {
	for _, i := range machines {
		w.nodeIs(i, corev1.ConditionFalse)
	}
}

func (w *world) add(op v1alpha3.MachineOperation) {
	op.CreationTimestamp = metav1.NewTime(w.now)
	if slices.ContainsFunc(w.Operations, func(other v1alpha3.MachineOperation) bool { return other.Name == op.Name }) {
		w.t.Fatalf("%s is made twice", op.Name)
	}
	w.Operations = append(w.Operations, op)
}

// order is an operator's, for m0.
func (w *world) order(kind v1alpha3.OperationKind) {
	w.add(v1alpha3.MachineOperation{Spec: v1alpha3.MachineOperationSpec{MachineRef: "m0", OperationKind: kind}})
}

func (w *world) pass(minutes int) {
	for range minutes {
		last := w.plan
		w.now = w.now.Add(time.Minute)
		quiet := true
		for i := range w.Operations {
			if s := &w.Operations[i].Status; s.Phase == "" {
				s.Phase, s.CompletedAt, quiet = v1alpha3.OperationPhaseComplete, new(metav1.NewTime(w.now)), false
				s.StartedAt = s.CompletedAt
			}
		}
		w.plan = Decide(w.Fleet, w.now)
		if quiet && len(w.plan.Start) > 0 && last.Again.After(w.now) {
			w.t.Errorf("at %s something is due, and the last plan would have slept until %s", w.now, last.Again)
		}
		for _, op := range w.plan.Start {
			w.add(*op)
			w.log = append(w.log, fmt.Sprintf("%.0f %s %s", w.now.Sub(begin).Minutes(), op.Spec.MachineRef, op.Spec.OperationKind))
		}
		for i := range w.Machines {
			if c, has := w.plan.Conditions[w.Machines[i].Name]; has {
				w.set(i, c.Type, c.Status, c.Reason)
			} else {
				meta.RemoveStatusCondition(&w.Machines[i].Status.Conditions, v1alpha3.MachineConditionRepairing)
			}
		}
	}
}

// want checks what has been ordered since the last look, and the reason that m0 has.
func (w *world) want(reason, orders string) {
	w.t.Helper()
	if got := strings.Join(w.log, ", "); got != orders || w.plan.Conditions["m0"].Reason != reason {
		w.t.Errorf("got %q with %+v\nwant %q with %s", got, w.plan.Conditions["m0"], orders, reason)
	}
	w.log = nil
}

func TestRepairEscalatesAndStops(t *testing.T) {
	w := newWorld(t, on)
	w.fail(0)
	w.pass(9)
	w.want("", "")
	w.pass(3 * 24 * 60)
	w.want(v1alpha3.ReasonExhausted,
		"10 m0 SupportBundle, 11 m0 NodeReboot, 21 m0 SupportBundle, 22 m0 HostSoftReboot, 32 m0 SupportBundle, 33 m0 HostHardReboot")
	w.nodeIs(0, corev1.ConditionTrue)
	w.pass(1)
	w.want("", "")
}

func TestNodeThatFailsAgainGetsTheNextStep(t *testing.T) {
	w := newWorld(t, on)
	for _, c := range []struct {
		well int
		want string
	}{{0, "NodeReboot"}, {60, "HostSoftReboot"}, {25 * 60, "NodeReboot"}} {
		w.pass(c.well)
		w.fail(0)
		w.pass(12)
		w.nodeIs(0, corev1.ConditionTrue)
		if len(w.log) != 2 || !strings.HasSuffix(w.log[1], " "+c.want) {
			t.Errorf("after %d minutes, got %v, want %s", c.well, w.log, c.want)
		}
		w.log = nil
	}
}

func TestWhatRepairLeavesOut(t *testing.T) {
	silence := func(w *world) {
		w.set(0, v1alpha3.MachineConditionAgentSilent, metav1.ConditionTrue, "HeartbeatOverdue")
	}
	for name, c := range map[string]struct {
		change         func(*world)
		reason, orders string
	}{
		"off": {func(w *world) { w.Configurations[0].Spec.Repair.Enabled = false }, "", ""},
		"never Ready": {func(w *world) {
			w.set(0, v1alpha3.MachineConditionReady, metav1.ConditionFalse, v1alpha3.ReasonJoining)
		}, "", ""},
		"cordoned":      {func(w *world) { w.Nodes[0].Spec.Unschedulable = true }, v1alpha3.ReasonCordoned, ""},
		"up to":         {func(w *world) { w.Configurations[0].Spec.Repair.UpTo = v1alpha3.OperationNodeReboot }, v1alpha3.ReasonExhausted, "10 m0 SupportBundle, 11 m0 NodeReboot"},
		"silent":        {silence, v1alpha3.ReasonExhausted, "10 m0 HostHardReboot"},
		"silent no BMC": {func(w *world) { silence(w); w.Machines[0].Spec.Host = nil }, v1alpha3.ReasonOutOfReach, ""},
		"no BMC": {func(w *world) { w.Machines[0].Spec.Host = nil }, v1alpha3.ReasonExhausted,
			"10 m0 SupportBundle, 11 m0 NodeReboot, 21 m0 SupportBundle, 22 m0 HostSoftReboot"},
		"many": {func(w *world) { w.fail(1, 2, 3, 4) }, v1alpha3.ReasonTooManyUnhealthy, ""},
		"a whole Site": {func(w *world) {
			w.fail(1)
			w.Machines[0].Status.Site, w.Machines[1].Status.Site = &v1alpha3.SiteMembership{Name: "shop"}, &v1alpha3.SiteMembership{Name: "shop"}
		}, v1alpha3.ReasonTooManyUnhealthy, ""},
		"powered off, long ago": {func(w *world) {
			silence(w)
			w.set(0, v1alpha3.MachineConditionReady, metav1.ConditionFalse, v1alpha3.ReasonPoweredOff)
			w.order(v1alpha3.OperationHostPowerOn)
		}, v1alpha3.ReasonPoweredOff, ""},
		"just powered off": {func(w *world) { silence(w); w.order(v1alpha3.OperationHostPowerOff) }, v1alpha3.ReasonPoweredOff, ""},
		"just powered on": {func(w *world) {
			silence(w)
			w.pass(8)
			w.order(v1alpha3.OperationHostPowerOn)
		}, v1alpha3.ReasonExhausted, "19 m0 HostHardReboot"},
		"the last to come back": {func(w *world) {
			silence(w)
			w.fail(1, 2, 3, 4)
			w.pass(30)
			for i := 1; i <= 4; i++ {
				w.nodeIs(i, corev1.ConditionTrue)
			}
		}, v1alpha3.ReasonExhausted, "41 m0 HostHardReboot"},
		"beside parked hosts": {func(w *world) {
			silence(w)
			for i := 1; i <= 9; i++ {
				w.fail(i)
				w.Nodes[i].Spec.Unschedulable = true
			}
		}, v1alpha3.ReasonExhausted, "10 m0 HostHardReboot"},
		"a slow clock": {func(w *world) {
			silence(w)
			w.Nodes[0].Status.Conditions[0].LastTransitionTime.Time = begin.AddDate(-1, 0, 0)
		}, v1alpha3.ReasonExhausted, "10 m0 HostHardReboot"},
		"a BMC out of reach": {func(w *world) {
			silence(w)
			w.pass(10)
			w.Operations[0].Status.Phase = v1alpha3.OperationPhaseFailed
		}, v1alpha3.ReasonExhausted, "10 m0 HostHardReboot, 70 m0 HostHardReboot"},
		"dead in a step": {func(w *world) {
			w.pass(11)
			w.Operations[1].Status.Phase = v1alpha3.OperationPhaseInProgress
			silence(w)
		}, v1alpha3.ReasonExhausted, "10 m0 SupportBundle, 11 m0 NodeReboot, 21 m0 HostHardReboot"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, on)
			w.fail(0)
			c.change(w)
			w.pass(120)
			w.want(c.reason, c.orders)
		})
	}
}

func TestRepairKeepsToTheBudget(t *testing.T) {
	w := newWorld(t, on)
	w.fail(0, 1)
	for i := range 2 {
		w.set(i, v1alpha3.MachineConditionAgentSilent, metav1.ConditionTrue, "HeartbeatOverdue")
	}
	w.pass(30)
	w.want(v1alpha3.ReasonExhausted, "10 m0 HostHardReboot, 20 m1 HostHardReboot")

	w = newWorld(t, on)
	w.Configurations[0].Spec.UpdateStrategy.MaxUnavailable = new(intstr.FromString("10%"))
	w.fail(0, 1, 2)
	w.pass(9)
	w.now = w.now.Add(time.Minute)
	w.add(v1alpha3.MachineOperation{Spec: v1alpha3.MachineOperationSpec{MachineRef: "m9", OperationKind: v1alpha3.OperationNodeRepave}})
	if plan := Decide(w.Fleet, w.now); len(plan.Start) != 1 || plan.Conditions["m1"].Reason != v1alpha3.ReasonWaiting {
		t.Errorf("beside a repave, with room for two: %+v", plan)
	}
}
