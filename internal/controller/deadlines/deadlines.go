// Package deadlines sees to it that every operation on one Machine ends: it fails those that no agent can start,
// has started in time, or will finish. Each write is a compare-and-swap, so it never overrules an agent's report.
package deadlines

import (
	"context"
	"sync"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
)

// timeToReport is what a new leader gives agents before it takes their silence for theirs. An outage of the API
// server ends every leadership, and has silenced them too.
const timeToReport = 5 * time.Minute

type reconciler struct {
	client       client.Client
	live         client.Reader
	leadingSince func() time.Time
}

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager) error {
	r := reconciler{mgr.GetClient(), mgr.GetAPIReader(), sync.OnceValue(time.Now)}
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
	if op.Spec.MachineRef == "" || op.Status.IsTerminal() {
		return ctrl.Result{}, nil
	}
	now := time.Now()
	m, err := fleet.MachineNamed(ctx, r.client, op.Spec.MachineRef)
	if err != nil {
		return ctrl.Result{}, err
	}
	v := judge(op, m, now)
	if wait := r.leadingSince().Add(timeToReport).Sub(now); v.reason == reasonRunLimit && wait > 0 {
		return ctrl.Result{RequeueAfter: wait}, nil
	}
	// A failure is for good, so the cache's word is not enough.
	if v.phase == v1alpha3.OperationPhaseFailed {
		if m, err = fleet.MachineNamed(ctx, r.live, op.Spec.MachineRef); err != nil {
			return ctrl.Result{}, err
		}
		v = judge(op, m, now)
	}
	if v.phase == "" {
		return ctrl.Result{RequeueAfter: v.again.Sub(now)}, nil
	}
	return ctrl.Result{}, fleet.IgnoreStale(fleet.ApplyOperationStatus(ctx, r.client, op, "deadlines", v.status(op, now)))
}
