package fleet

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
)

// SameBreath is how long an operation waits for Machines that may be further down in the file that it came in.
const SameBreath = 3 * time.Second

// NoticeSilence is how long Kubernetes may take to notice that a kubelet has stopped.
const NoticeSilence = 5 * time.Minute

// byOpenTarget indexes the operations on one Machine that are not over, by that Machine's name and by anyMachine.
const (
	byOpenTarget = "openTarget"
	anyMachine   = "*/"
)

func openTarget(o client.Object) []string {
	if op := o.(*v1alpha3.MachineOperation); op.Spec.MachineRef != "" && !op.Status.IsTerminal() {
		return []string{op.Spec.MachineRef, anyMachine}
	}
	return nil
}

// OpenOperations returns a Machine's operations that are not over. They are the cache's own, and must not be changed.
func OpenOperations(ctx context.Context, cache client.Reader, machine string) ([]v1alpha3.MachineOperation, error) {
	var list v1alpha3.MachineOperationList
	err := cache.List(ctx, &list, client.MatchingFields{byOpenTarget: machine}, client.UnsafeDisableDeepCopy)
	return list.Items, err
}

// AllOpenOperations is OpenOperations for all Machines at once.
func AllOpenOperations(ctx context.Context, cache client.Reader) ([]v1alpha3.MachineOperation, error) {
	return OpenOperations(ctx, cache, anyMachine)
}

// byHost indexes the out-of-band operations on one Machine, over or not, by that Machine's name.
const byHost = "host"

func hostTarget(o client.Object) []string {
	if op := o.(*v1alpha3.MachineOperation); op.Spec.MachineRef != "" && operation.OutOfBand(op.Spec.OperationKind) {
		return []string{op.Spec.MachineRef}
	}
	return nil
}

// OutOfBandOperations returns a Machine's out-of-band operations, without those that began before it was made. They
// are the cache's own, and must not be changed.
func OutOfBandOperations(ctx context.Context, cache client.Reader, m *v1alpha3.Machine) ([]v1alpha3.MachineOperation, error) {
	var list v1alpha3.MachineOperationList
	err := cache.List(ctx, &list, client.MatchingFields{byHost: m.Name}, client.UnsafeDisableDeepCopy)
	return slices.DeleteFunc(list.Items, func(op v1alpha3.MachineOperation) bool { return op.Status.StartedAt.Before(&m.CreationTimestamp) }), err
}

// CheckOrder gives the reason why an operation can be carried out on no Machine at all.
func CheckOrder(spec v1alpha3.MachineOperationSpec) (reason string, err error) {
	if err := operation.CheckExecutor(spec.OperationKind); err != nil {
		return operation.ReasonNoExecutor, err
	}
	if _, err := operation.Parse(spec.OperationKind, spec.Parameters); err != nil {
		return operation.ReasonInvalidParameters, err
	}
	return "", nil
}

// Settled reports whether an operation is over and nothing more follows from it, so that it may go.
func Settled(op *v1alpha3.MachineOperation) bool {
	return op.Status.IsTerminal() && !AwaitsNodeRemoval(op) && !HoldsMedia(op)
}

// HoldsMedia reports whether an operation is the record of media or a boot override that a BMC may still have.
func HoldsMedia(op *v1alpha3.MachineOperation) bool {
	return slices.ContainsFunc(op.Status.Targets, func(t v1alpha3.MachineOperationTargetStatus) bool { return t.BootMedia != nil && !t.BootMedia.Released })
}

// AwaitsNodeRemoval reports whether an AgentReset is over, and the fate of its Node is yet to be decided.
func AwaitsNodeRemoval(op *v1alpha3.MachineOperation) bool {
	return op.Spec.OperationKind == v1alpha3.OperationAgentReset && op.Spec.MachineRef != "" && op.Status.IsTerminal() &&
		meta.FindStatusCondition(op.Status.Conditions, v1alpha3.MachineOperationConditionNodeRemoved) == nil
}

// ApplyOperationStatus is ApplyStatus for an operation.
func ApplyOperationStatus(ctx context.Context, c client.Client, op *v1alpha3.MachineOperation, writer string, fields v1alpha3.MachineOperationStatus) error {
	return applyStatus(ctx, c, op, "MachineOperation", writer, &fields)
}

// ApplyOperationCondition makes one condition the whole of what a writer owns in an operation's status.
func ApplyOperationCondition(ctx context.Context, c client.Client, op *v1alpha3.MachineOperation, writer string, condition metav1.Condition) error {
	condition.LastTransitionTime = metav1.Now()
	return ApplyOperationStatus(ctx, c, op, writer, v1alpha3.MachineOperationStatus{Conditions: []metav1.Condition{condition}})
}
