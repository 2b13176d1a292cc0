// Package requestsweep deletes the JoinRequests of hosts that have stopped asking.
package requestsweep

import (
	"context"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
)

// An approved host may have been switched off for the night.
const waitingLife, approvedLife = time.Hour, 24 * time.Hour

type reconciler struct{ client client.Client }

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).Named("requestsweep").For(&v1alpha3.JoinRequest{}).
		Complete(reconcile.AsReconciler(mgr.GetClient(), reconciler{mgr.GetClient()}))
}

func (r reconciler) Reconcile(ctx context.Context, request *v1alpha3.JoinRequest) (ctrl.Result, error) {
	life := waitingLife
	if request.Spec.Approved {
		life = approvedLife
	}
	if left := time.Until(request.Status.LastSeenAt.Add(life)); left > 0 {
		return ctrl.Result{RequeueAfter: left}, nil
	}
	return ctrl.Result{}, fleet.IgnoreStale(r.client.Delete(ctx, request, client.Preconditions{ResourceVersion: &request.ResourceVersion}))
}
