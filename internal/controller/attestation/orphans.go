package attestation

import (
	"context"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
)

// orphans takes the labels off a Node whose Machine is gone, since nothing checks that host any more. A taint stays.
type orphans struct{ client client.Client }

func addOrphans(mgr ctrl.Manager) error {
	node := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, m client.Object) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: client.ObjectKey{Name: fleet.NodeName(m.(*v1alpha3.Machine))}}}
	})
	return ctrl.NewControllerManagedBy(mgr).Named("attestation-orphans").For(&corev1.Node{}).Watches(&v1alpha3.Machine{}, node).
		Complete(reconcile.AsReconciler(mgr.GetClient(), orphans{mgr.GetClient()}))
}

func (r orphans) Reconcile(ctx context.Context, before *corev1.Node) (ctrl.Result, error) {
	n := before.DeepCopy()
	if dropLabels(n); len(n.Labels) == len(before.Labels) {
		return ctrl.Result{}, nil
	}
	if owner, err := fleet.Owner(ctx, r.client, n.Name); owner != nil || err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, fleet.IgnoreStale(r.client.Patch(ctx, n, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})))
}

func dropLabels(n *corev1.Node) {
	maps.DeleteFunc(n.Labels, func(key, _ string) bool { return strings.HasPrefix(key, v1alpha3.VerdictKeyPrefix) })
}
