package metal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/operation"
)

// The reasons for which an operation fails, beside those that the installer gives.
const (
	reasonInvalidSpec        = "InvalidSpec"
	reasonUnreachable        = "BMCUnreachable"
	reasonLoginRefused       = "BMCLoginRefused"
	reasonCertificateChanged = "BMCCertificateChanged"
	reasonRefused            = "BMCRefused"
	reasonPowerTimeout       = "PowerTimeout"
	reasonImageUnavailable   = "ImageUnavailable"
	reasonNeverBooted        = "NeverBooted"
	reasonWrongHost          = "WrongHost"
	reasonStalled            = "InstallerStalled"
	reasonNodeNotReady       = "NodeNotReady"
	reasonMachineDeleted     = "MachineDeleted"
	reasonStatusInvalid      = "StatusInvalid"
	reasonCancelled          = "Cancelled"
)

// maxMessage bounds text that BMCs, registries and hosts have a share in. It has room for the installer's list of disks.
const maxMessage = 9 << 10

// failure is an error that ends an operation. Any other error is tried again.
type failure struct{ reason, message string }

func (f *failure) Error() string { return f.message }

func fail(reason, format string, args ...any) *failure {
	return &failure{reason, brief.Clip(fmt.Sprintf(format, args...), maxMessage)}
}

func failed(err error) (*failure, bool) { return errors.AsType[*failure](err) }

// record is an operation's status while it is being changed. All of it follows from its one target.
type record struct {
	op *v1alpha3.MachineOperation
	v1alpha3.MachineOperationTargetStatus
	// reason is that of the condition Completed.
	reason   string
	timeouts operation.MetalTimeouts
}

func newRecord(op *v1alpha3.MachineOperation) *record {
	r := &record{op: op, reason: v1alpha3.ReasonInProgress}
	if len(op.Status.Targets) > 0 {
		op.Status.Targets[0].DeepCopyInto(&r.MachineOperationTargetStatus)
	}
	r.MachineRef, r.Phase = op.Spec.MachineRef, op.Status.Phase
	if c := meta.FindStatusCondition(op.Status.Conditions, v1alpha3.MachineOperationConditionCompleted); c != nil {
		r.reason = c.Reason
	}
	parameters, _ := operation.Parse(op.Spec.OperationKind, op.Spec.Parameters) // One that is wrong never starts.
	r.timeouts = parameters.Metal
	return r
}

func started(op *v1alpha3.MachineOperation) bool {
	return len(op.Status.Targets) > 0 && op.Status.Targets[0].Input != nil
}

func (r *record) over() bool {
	return r.Phase == v1alpha3.OperationPhaseComplete || r.Phase == v1alpha3.OperationPhaseFailed
}

// say tells what is happening. An operation that is over keeps its last word.
func (r *record) say(format string, args ...any) {
	if !r.over() {
		r.Message = brief.Clip(fmt.Sprintf(format, args...), 2*maxMessage)
	}
}

func (r *record) end(phase v1alpha3.OperationPhase, reason, message string) {
	if !r.over() {
		r.say("%s", message)
		r.Phase, r.reason, r.CompletedAt = phase, reason, now()
	}
}

func (r *record) enter(stage v1alpha3.OperationStage) {
	r.Stage, r.StageStartedAt, r.PowerOrder = stage, now(), ""
}

func (r *record) enterPhase(phase string, stage v1alpha3.OperationStage) {
	r.BootMedia.Phase, r.BootMedia.PhaseStartedAt = phase, now()
	r.enter(stage)
}

func (r *record) set(condition string, holds bool, reason, message string) {
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&r.Conditions, metav1.Condition{
		Type: condition, Status: status, Reason: reason, Message: brief.Clip(message, maxMessage), LastTransitionTime: *now(),
	})
}

// condition returns a zero value for one that is not there.
func (r *record) condition(name string) metav1.Condition {
	return *cmp.Or(meta.FindStatusCondition(r.Conditions, name), &metav1.Condition{})
}

func (r *record) holds(condition string) bool {
	return meta.IsStatusConditionTrue(r.Conditions, condition)
}

func (r *record) status() v1alpha3.MachineOperationStatus {
	p := operation.Progress{Phase: r.Phase, Reason: r.reason, Message: r.Message, Generation: r.ObservedGeneration}
	if r.StartedAt != nil {
		p.Started = r.StartedAt.Time
	}
	if r.over() {
		p.Ended = cmp.Or(r.CompletedAt, now()).Time
	}
	status := p.Status(r.op)
	status.Targets = []v1alpha3.MachineOperationTargetStatus{r.MachineOperationTargetStatus}
	for _, milestone := range []string{
		v1alpha3.MachineOperationConditionBootLoaderDownloaded, v1alpha3.MachineOperationConditionBootImageWritten,
		v1alpha3.MachineOperationConditionCloudInitDone,
	} {
		if c := r.condition(milestone); c.Type != "" {
			status.Conditions = append(status.Conditions, c)
		}
	}
	return status
}

// save writes what has changed, and fails with a conflict if the operation has changed too.
func (r *record) save(ctx context.Context, c client.Client) error {
	if stored := r.op.Status.Targets; len(stored) > 0 && equality.Semantic.DeepEqual(stored[0], r.MachineOperationTargetStatus) {
		return nil
	}
	return fleet.ApplyOperationStatus(ctx, c, r.op, writer, r.status())
}

// now is as precise as a stored time, so that saving changes no value.
func now() *metav1.Time { return new(metav1.Now().Rfc3339Copy()) }

// since is never more than the time that has passed since the moment that a stored time stands for.
func since(t *metav1.Time) time.Duration {
	if t == nil {
		return 0
	}
	return time.Since(t.Time) - time.Second
}
