package repair

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/internal/vitals"
)

// ladder holds the steps, from the mildest.
var ladder = []v1alpha3.OperationKind{v1alpha3.OperationNodeReboot, v1alpha3.OperationHostSoftReboot, v1alpha3.OperationHostHardReboot}

const (
	// startWithin keeps a host that returns later from carrying out an old order.
	startWithin = 5 * time.Minute
	keptFor     = 7 * 24 * time.Hour
)

// patient is a Machine whose Node is, or has been, Ready.
type patient struct {
	*v1alpha3.Machine
	ready    corev1.NodeCondition
	cordoned bool
	// ops are all of its operations, oldest first, and repairs are this package's own among them.
	ops, repairs []*v1alpha3.MachineOperation
}

func newPatient(m *v1alpha3.Machine, n *corev1.Node, ops []*v1alpha3.MachineOperation) *patient {
	p := &patient{Machine: m, ready: vitals.Readiness(n), cordoned: n.Spec.Unschedulable && n.Annotations[v1alpha3.AnnotationCordonedFor] == "", ops: ops}
	slices.SortFunc(ops, func(a, b *v1alpha3.MachineOperation) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(serialOf(a), serialOf(b)))
	})
	for _, op := range ops {
		if op.Labels[v1alpha3.LabelRepairOf] == string(m.UID) {
			p.repairs = append(p.repairs, op)
		}
	}
	return p
}

func (p *patient) down() bool { return p.ready.Status != corev1.ConditionTrue }

// bundled reports whether a support bundle has been asked for since the Node went down, and nothing after it.
func (p *patient) bundled(now time.Time) bool {
	last := p.last()
	return last != nil && last.Spec.OperationKind == v1alpha3.OperationSupportBundle && !last.CreationTimestamp.Time.Before(p.fellAt(now))
}

func (p *patient) last() *v1alpha3.MachineOperation {
	if len(p.repairs) == 0 {
		return nil
	}
	return p.repairs[len(p.repairs)-1]
}

// downSince does not move when a reboot takes the Node from NotReady to Unknown and back.
func (p *patient) downSince() time.Time {
	return meta.FindStatusCondition(p.Status.Conditions, v1alpha3.MachineConditionReady).LastTransitionTime.Time
}

// fellAt is when the Node went down. The kubelet's word for that is by the host's clock, so it counts only within
// what the controller has seen.
func (p *patient) fellAt(now time.Time) time.Time {
	if said := p.ready.LastTransitionTime.Time; said.After(p.downSince()) && !said.After(now) {
		return said
	}
	return p.downSince()
}

// disturbedAt is when somebody else's operation on the host last ended, after which it may need time to come up.
func (p *patient) disturbedAt() (at time.Time) {
	for _, op := range p.ops {
		kind, ended := op.Spec.OperationKind, op.Status.CompletedAt
		if op.Labels[v1alpha3.LabelRepairOf] == "" && op.Status.StartedAt != nil && ended != nil && ended.After(at) && (operation.Disrupts(kind) || operation.OutOfBand(kind)) {
			at = ended.Time
		}
	}
	return at
}

// poweredOff also knows of a power-off that the Machine's status has yet to show.
func (p *patient) poweredOff() bool {
	if vitals.ReadyReason(p.Machine) == v1alpha3.ReasonPoweredOff {
		return true
	}
	for _, op := range slices.Backward(p.ops) {
		if ended := op.Status.CompletedAt; operation.OutOfBand(op.Spec.OperationKind) && op.Status.Phase == v1alpha3.OperationPhaseComplete && ended != nil {
			// A host that went down much later has been up in between.
			return op.Spec.OperationKind == v1alpha3.OperationHostPowerOff && p.downSince().Before(ended.Add(10*time.Minute))
		}
	}
	return false
}

// missedTheBMC reports whether a hard reboot has failed without having touched the power.
func missedTheBMC(op *v1alpha3.MachineOperation) bool {
	return op != nil && op.Spec.OperationKind == v1alpha3.OperationHostHardReboot && op.Status.Phase == v1alpha3.OperationPhaseFailed &&
		!slices.ContainsFunc(op.Status.Targets, func(t v1alpha3.MachineOperationTargetStatus) bool { return t.Attempts > 0 })
}

// lastStep returns the latest reboot that still counts, or nil.
func (p *patient) lastStep(now time.Time) *v1alpha3.MachineOperation {
	for _, op := range slices.Backward(p.repairs) {
		at := op.CreationTimestamp.Time
		if slices.Contains(ladder, op.Spec.OperationKind) && (now.Sub(at) < memory || !at.Before(p.downSince())) {
			return op
		}
	}
	return nil
}

// nextStep returns the mildest step after the one taken that can reach the host, or else the reason why there is none.
func (p *patient) nextStep(taken *v1alpha3.MachineOperation, upTo v1alpha3.OperationKind) (next v1alpha3.OperationKind, reason string) {
	steps := ladder[:slices.Index(ladder, cmp.Or(upTo, v1alpha3.OperationHostHardReboot))+1]
	if taken != nil {
		done := slices.Index(ladder, taken.Spec.OperationKind) + 1
		if missedTheBMC(taken) {
			done--
		}
		steps = steps[min(done, len(steps)):]
	}
	reason = v1alpha3.ReasonExhausted
	for _, kind := range steps {
		if _, noBMC := operation.CheckMetal(kind, p.Machine); operation.InHost(kind) && vitals.AgentSilent(p.Machine) {
			reason = v1alpha3.ReasonOutOfReach
		} else if operation.InHost(kind) || noBMC == nil {
			return kind, ""
		}
	}
	return "", reason
}

func serialOf(op *v1alpha3.MachineOperation) int {
	serial, _ := strconv.Atoi(op.Name[strings.LastIndex(op.Name, "-")+1:]) // It is 0 for the operations of others.
	return serial
}

// order names an operation so that two leaders could not both make it.
func (p *patient) order(kind v1alpha3.OperationKind) *v1alpha3.MachineOperation {
	serial := 1
	for _, op := range p.repairs {
		serial = max(serial, serialOf(op)+1)
	}
	op := &v1alpha3.MachineOperation{
		ObjectMeta: metav1.ObjectMeta{
			Name:   fmt.Sprintf("repair-%s-%.3x-%d", p.Name, sha256.Sum256([]byte(p.UID)), serial),
			Labels: map[string]string{v1alpha3.LabelRepairOf: string(p.UID)},
		},
		Spec: v1alpha3.MachineOperationSpec{
			MachineRef: p.Name, OperationKind: kind,
			StartDeadlineSeconds: new(int32(startWithin.Seconds())), TTLSecondsAfterFinished: new(int32(keptFor.Seconds())),
		},
	}
	if kind == v1alpha3.OperationHostSoftReboot {
		// The node serves nothing, and a drain that a budget blocks would only hasten the hard reboot.
		op.Spec.Parameters = map[string]string{operation.ParamDrain: "false"}
	}
	return op
}
