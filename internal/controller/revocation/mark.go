package revocation

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
)

// marks keeps the condition Revoked on Machines. It ends their accounts and operations, and tells why they are down.
type marks struct{ client client.Client }

func addMarks(mgr ctrl.Manager) error {
	r := marks{mgr.GetClient()}
	return ctrl.NewControllerManagedBy(mgr).Named("revocation-marks").For(&v1alpha3.Machine{}).
		Watches(&v1alpha3.RevokedKey{}, handler.EnqueueRequestsFromMapFunc(r.machinesOf)).
		Complete(reconcile.AsReconciler(r.client, r))
}

func (r marks) machinesOf(ctx context.Context, k client.Object) (requests []ctrl.Request) {
	var list v1alpha3.MachineList
	if err := r.client.List(ctx, &list, client.MatchingFields{byHostKey: k.GetName()}); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "cannot find the Machines of a key", "key", k.GetName())
	}
	for _, m := range list.Items {
		requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKey{Name: m.Name}})
	}
	return requests
}

func (r marks) Reconcile(ctx context.Context, m *v1alpha3.Machine) (ctrl.Result, error) {
	revoked, err := fleet.Revoked(ctx, r.client, m.HostKey())
	if err != nil || revoked == m.IsRevoked() {
		return ctrl.Result{}, err
	}
	var status v1alpha3.MachineStatus
	if revoked {
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{
			Type: v1alpha3.MachineConditionRevoked, Status: metav1.ConditionTrue, Reason: "KeyRevoked", ObservedGeneration: m.Generation,
			Message: "the host's key is revoked; `kubectl berth remove --revoke " + m.Name + "` deletes what is left of it",
		})
	}
	return ctrl.Result{}, fleet.IgnoreStale(fleet.ApplyStatus(ctx, r.client, m, "revocation", status))
}
