package deadlines

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/operation"
)

// letGoAt is when a deleted operation has waited for so long that no metal controller can be at work on it.
func letGoAt(op *v1alpha3.MachineOperation) time.Time {
	const toRestart = 10 * time.Minute
	p, _ := operation.Parse(op.Spec.OperationKind, op.Spec.Parameters) // Wrong ones were never acted on.
	return op.DeletionTimestamp.Add(3*(p.Metal.Shutdown+p.Metal.BMC) + toRestart)
}

// letGo lifts the metal controller's finalizer in its stead.
func (r reconciler) letGo(ctx context.Context, op *v1alpha3.MachineOperation) (ctrl.Result, error) {
	if wait := max(time.Until(letGoAt(op)), time.Until(r.leadingSince().Add(timeToReport))); wait > 0 {
		return ctrl.Result{RequeueAfter: wait}, nil
	}
	freed := op.DeepCopy()
	controllerutil.RemoveFinalizer(freed, v1alpha3.FinalizerBootMedia)
	if err := r.client.Patch(ctx, freed, client.MergeFromWithOptions(op, client.MergeFromWithOptimisticLock{})); err != nil {
		return ctrl.Result{}, fleet.IgnoreStale(err)
	}
	warning := leftBehind(op)
	if warning == "" {
		return ctrl.Result{}, nil
	}
	ctrl.LoggerFrom(ctx).Info(warning)
	// The operation is gone, so the warning goes on the Machine if that is still there.
	if m, _ := fleet.MachineNamed(ctx, r.client, op.Spec.MachineRef); m != nil {
		r.events.Eventf(m, op, corev1.EventTypeWarning, "CleanupAbandoned", string(op.Spec.OperationKind), "%s", warning)
	} else {
		r.events.Eventf(op, nil, corev1.EventTypeWarning, "CleanupAbandoned", string(op.Spec.OperationKind), "%s", warning)
	}
	return ctrl.Result{}, nil
}

// leftBehind says what the operator has to put in order, if anything.
func leftBehind(op *v1alpha3.MachineOperation) string {
	prefix := fmt.Sprintf("no metal controller cleaned up after operation %s, so the host of Machine %.253s may be off", op.Name, op.Spec.MachineRef)
	switch {
	case fleet.HoldsMedia(op):
		return prefix + ", with media still mounted and a boot override set; check its BMC"
	case op.Spec.OperationKind == v1alpha3.OperationHostHardReboot && op.Status.StartedAt != nil && op.Status.Phase != v1alpha3.OperationPhaseComplete:
		return prefix
	}
	return ""
}
