package rollout

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
)

// world is one configuration with its Machines, as the API server has them. Its methods are what others do to them.
type world struct {
	Fleet
	now    time.Time
	writes int
}

func newWorld(machines, limit int) *world {
	w := &world{now: time.Unix(1_800_000_000, 0)}
	w.Configurations = []v1alpha3.MachineConfiguration{{
		ObjectMeta: metav1.ObjectMeta{Name: "c", UID: "c"},
		Spec: v1alpha3.MachineConfigurationSpec{
			MachineSelector: &metav1.LabelSelector{},
			UpdateStrategy:  v1alpha3.MachineConfigurationUpdateStrategy{Type: v1alpha3.RollingUpdateStrategy, MaxUnavailable: new(intstr.FromInt(limit))},
		},
		Status: v1alpha3.MachineConfigurationStatus{
			Control:    &v1alpha3.RolloutControl{},
			Conditions: []metav1.Condition{{Type: v1alpha3.ConfigurationConditionAccepted, Status: metav1.ConditionTrue}},
		},
	}}
	for i := range machines {
		name := fmt.Sprint("m", i)
		w.Nodes = append(w.Nodes, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}})
		w.Machines = append(w.Machines, v1alpha3.Machine{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}, Status: v1alpha3.MachineStatus{
			Identity: &v1alpha3.IdentityStatus{KeyHash: name}, Bootstrap: &v1alpha3.BootstrapStatus{NodeName: name}, Agent: &v1alpha3.AgentStatus{},
		}})
	}
	w.edit()
	for i := range w.Machines {
		w.Machines[i].Status.Configuration = w.Machines[i].Status.DesiredConfiguration
		w.setReady(w.Machines[i].Name, corev1.ConditionTrue)
	}
	w.wait(time.Hour)
	return w
}

func named[T any, P interface {
	*T
	GetName() string
}](all []T, name string) P {
	for i := range all {
		if P(&all[i]).GetName() == name {
			return &all[i]
		}
	}
	return nil
}

func (w *world) config() *v1alpha3.MachineConfiguration { return &w.Configurations[0] }

// edit makes the next version, and gives it to every Machine.
func (w *world) edit() string {
	s := &w.config().Status
	s.LatestVersion++
	s.TargetVersion = s.LatestVersion
	v := v1alpha3.MachineConfigurationVersion{Spec: v1alpha3.MachineConfigurationVersionSpec{Version: s.LatestVersion}}
	v.Name, v.Status.Deployed = v1alpha3.MachineConfigurationVersionName("c", s.LatestVersion), true
	w.Versions = append(w.Versions, v)
	for i := range w.Machines {
		w.Machines[i].Status.DesiredConfiguration = &v1alpha3.MachineConfigurationRefStatus{Name: "c", Version: v.Spec.Version, VersionName: v.Name}
	}
	return v.Name
}

func (w *world) resume() {
	w.wait(time.Second)
	w.config().Status.Control = &v1alpha3.RolloutControl{ResumedAt: new(metav1.NewTime(w.now))}
}

// report is an agent's word on what its host lacks.
func (w *world) report(m *v1alpha3.Machine) {
	m.Status.Agent = &v1alpha3.AgentStatus{}
	if v := m.Status.DesiredConfiguration.VersionName; v != m.Status.Configuration.VersionName {
		m.Status.Agent.Pending = &v1alpha3.PendingUpdate{VersionName: v, Revision: v, Disruption: v1alpha3.DisruptionRepave}
	}
}

func (w *world) setReady(name string, status corev1.ConditionStatus) {
	if w.readiness(name) != status {
		named(w.Nodes, name).Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, LastTransitionTime: metav1.NewTime(w.now)}}
	}
}

func (w *world) readiness(name string) corev1.ConditionStatus {
	for _, c := range named(w.Nodes, name).Status.Conditions {
		return c.Status
	}
	return ""
}

func (w *world) touch(op *v1alpha3.MachineOperation) {
	w.writes++
	op.ResourceVersion = fmt.Sprint(w.writes)
}

func (w *world) create(op *v1alpha3.MachineOperation) {
	op.CreationTimestamp = metav1.NewTime(w.now)
	w.touch(op)
	w.Operations = append(w.Operations, *op)
}

func (w *world) reach(op *v1alpha3.MachineOperation, step operation.Step) {
	op.Status = operation.Progress{Phase: v1alpha3.OperationPhaseInProgress, Step: step}.Status(op)
	w.touch(op)
}

func (w *world) end(op *v1alpha3.MachineOperation, reason string) {
	p := operation.Progress{Phase: v1alpha3.OperationPhaseFailed, Reason: reason, Ended: w.now}
	switch reason {
	case v1alpha3.ReasonSucceeded:
		p.Phase = v1alpha3.OperationPhaseComplete
	case ReasonRunLimit:
		p.Step = stageOf(op)
	}
	op.Status = p.Status(op)
	w.touch(op)
}

func (w *world) delete(op *v1alpha3.MachineOperation) {
	if op.DeletionTimestamp == nil {
		op.DeletionTimestamp = new(metav1.NewTime(w.now))
		w.touch(op)
	}
	w.sweep()
}

func (w *world) sweep() {
	w.Operations = slices.DeleteFunc(w.Operations, func(op v1alpha3.MachineOperation) bool {
		return op.DeletionTimestamp != nil && len(op.Finalizers) == 0
	})
}

// wait fails the operations that miss their start deadline.
func (w *world) wait(d time.Duration) {
	w.now = w.now.Add(d)
	for i := range w.Operations {
		if op := &w.Operations[i]; op.Status.Phase == "" && !w.now.Before(operation.StartDeadline(op)) {
			w.end(op, operation.ReasonNotStarted)
		}
	}
}

// tidy carries out all of a plan but its starts. Each write to an operation is a compare-and-swap.
func (w *world) tidy(p Plan) {
	for _, op := range slices.Concat(p.Release, p.Delete) {
		switch stored := named(w.Operations, op.Name); {
		case stored == nil || stored.ResourceVersion != op.ResourceVersion:
		case slices.Contains(p.Release, op):
			stored.Finalizers = nil
			w.touch(stored)
			w.sweep()
		default:
			w.delete(stored)
		}
	}
}

func (w *world) mark(p Plan) {
	for _, m := range p.Marks {
		if stored := named(w.Versions, m.Version.Name); slices.Equal(stored.Status.Conditions, m.Version.Status.Conditions) {
			meta.RemoveStatusCondition(&stored.Status.Conditions, m.Condition.Type)
			stored.Status.Conditions = append(stored.Status.Conditions, m.Condition)
		}
	}
}

func (w *world) snapshot() Fleet {
	return Fleet{
		Configurations: (&v1alpha3.MachineConfigurationList{Items: w.Configurations}).DeepCopy().Items,
		Versions:       (&v1alpha3.MachineConfigurationVersionList{Items: w.Versions}).DeepCopy().Items,
		Machines:       (&v1alpha3.MachineList{Items: w.Machines}).DeepCopy().Items,
		Nodes:          (&corev1.NodeList{Items: w.Nodes}).DeepCopy().Items,
		Operations:     (&v1alpha3.MachineOperationList{Items: w.Operations}).DeepCopy().Items,
	}
}
