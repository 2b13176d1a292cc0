// Package account ends an agent's access, by deleting its ServiceAccount, as soon as its Machine or pin is gone. The
// garbage collector backs this up while the controller is down.
package account

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/fleet"
)

type reconciler struct {
	client client.Client
	live   client.Reader
}

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).Named("account").
		For(&corev1.ServiceAccount{}).
		Watches(&v1alpha3.Machine{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, m client.Object) []ctrl.Request {
			return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: clusterconfig.MachineNamespace, Name: m.GetName()}}}
		})).
		Complete(reconciler{mgr.GetClient(), mgr.GetAPIReader()})
}

func (r reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var account corev1.ServiceAccount
	if err := r.client.Get(ctx, req.NamespacedName, &account); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if account.Annotations[v1alpha3.AnnotationKeyHash] == "" {
		return ctrl.Result{}, nil
	}
	// The cache may not have seen a new Machine yet, so only the API server can condemn an account.
	for _, reader := range []client.Reader{r.client, r.live} {
		var m v1alpha3.Machine
		err := reader.Get(ctx, client.ObjectKey{Name: req.Name}, &m)
		if client.IgnoreNotFound(err) != nil || fleet.IsAccountOf(&account, &m) {
			return ctrl.Result{}, err
		}
	}
	ctrl.LoggerFrom(ctx).Info("ending the access of a Machine that is deleted, revoked or without its pin")
	return ctrl.Result{}, fleet.IgnoreStale(r.client.Delete(ctx, &account, client.Preconditions{UID: &account.UID}))
}
