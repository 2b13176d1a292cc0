// Package deadlines sees to it that every operation on one Machine ends: it fails those that no agent or metal
// controller can start, has started in time, or will finish. Each write is a compare-and-swap, so it never overrules
// an executor's report.
package deadlines

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/operation"
)

// timeToReport is what a new leader gives agents before it takes their silence for theirs. An outage of the API
// server ends every leadership, and has silenced them too.
const timeToReport = 5 * time.Minute

type reconciler struct {
	client       client.Client
	live         client.Reader
	events       events.EventRecorder
	leadingSince func() time.Time
}

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager) error {
	r := reconciler{mgr.GetClient(), mgr.GetAPIReader(), mgr.GetEventRecorder(clusterconfig.ControllerAccount), sync.OnceValue(time.Now)}
	return ctrl.NewControllerManagedBy(mgr).Named("deadlines").For(&v1alpha3.MachineOperation{}).
		Watches(&v1alpha3.Machine{}, handler.EnqueueRequestsFromMapFunc(r.operationsOf)).
		Complete(reconcile.AsReconciler(r.client, r))
}

func (r reconciler) operationsOf(ctx context.Context, m client.Object) (requests []ctrl.Request) {
	ops, err := fleet.OpenOperations(ctx, r.client, m.GetName())
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "cannot find the operations of a Machine", "machine", m.GetName())
	}
	for i := range ops {
		requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&ops[i])})
	}
	return requests
}

func (r reconciler) Reconcile(ctx context.Context, op *v1alpha3.MachineOperation) (ctrl.Result, error) {
	if op.DeletionTimestamp != nil && slices.Contains(op.Finalizers, v1alpha3.FinalizerBootMedia) {
		return r.letGo(ctx, op)
	}
	if op.Spec.MachineRef == "" || op.Status.IsTerminal() {
		return ctrl.Result{}, nil
	}
	now := time.Now()
	v, err := weigh(ctx, r.client, op, now)
	if err != nil {
		return ctrl.Result{}, err
	}
	if wait := r.leadingSince().Add(timeToReport).Sub(now); v.reason == reasonRunLimit && wait > 0 {
		return ctrl.Result{RequeueAfter: wait}, nil
	}
	// A failure is for good, so the cache's word is not enough.
	if v.phase == v1alpha3.OperationPhaseFailed {
		if v, err = weigh(ctx, r.live, op, now); err != nil {
			return ctrl.Result{}, err
		}
	}
	if v.phase == "" {
		return ctrl.Result{RequeueAfter: v.again.Sub(now)}, nil
	}
	return ctrl.Result{}, fleet.IgnoreStale(fleet.ApplyOperationStatus(ctx, r.client, op, "deadlines", v.status(op, now)))
}

// weigh reads what judge needs.
func weigh(ctx context.Context, from client.Reader, op *v1alpha3.MachineOperation, now time.Time) (verdict, error) {
	m, err := fleet.MachineNamed(ctx, from, op.Spec.MachineRef)
	var settings clusterconfig.Config
	if err == nil && operation.OutOfBand(op.Spec.OperationKind) {
		settings, err = fleet.Settings(ctx, from)
	}
	return judge(op, m, settings, now), err
}
