// Package budget keeps the controller's own PodDisruptionBudget from blocking a drain for good. The budget holds on to
// the last ready replica until a second has started. Where none can, as in a cluster with one fit node, this package
// lets the last one go: hosts ride out many hours without a controller.
package budget

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/fleet"
)

// patience is how long a second replica has to become ready, unless the scheduler has already turned it down.
const patience = 2 * time.Minute

type reconciler struct {
	client client.Client
	// aloneSince is zero while two replicas are ready. All requests are the same, so they never run side by side.
	aloneSince time.Time
}

// Add runs this concern on the leader. The manager's cache must hold no pods but the controller's.
func Add(mgr ctrl.Manager) error {
	all := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: fleet.SystemObject(clusterconfig.ControllerAccount)}}
	})
	return ctrl.NewControllerManagedBy(mgr).Named("budget").Watches(&corev1.Pod{}, all).Complete(&reconciler{client: mgr.GetClient()})
}

func (r *reconciler) Reconcile(ctx context.Context, _ ctrl.Request) (result ctrl.Result, err error) {
	var list corev1.PodList
	if err := r.client.List(ctx, &list); err != nil {
		return result, err
	}
	pods := slices.DeleteFunc(list.Items, func(p corev1.Pod) bool { return p.DeletionTimestamp != nil })
	ready := slices.DeleteFunc(slices.Clone(pods), func(p corev1.Pod) bool { return !has(p, corev1.PodReady, corev1.ConditionTrue) })

	release := false
	if len(ready) != 1 {
		r.aloneSince = time.Time{}
	} else {
		if r.aloneSince.IsZero() {
			r.aloneSince = time.Now()
		}
		result.RequeueAfter = max(patience-time.Since(r.aloneSince), 0)
		release = result.RequeueAfter == 0 || slices.ContainsFunc(pods, func(p corev1.Pod) bool { return has(p, corev1.PodScheduled, corev1.ConditionFalse) })
	}
	for _, pod := range ready {
		if err := r.label(ctx, &pod, release); client.IgnoreNotFound(err) != nil {
			return ctrl.Result{}, err
		}
	}
	return result, nil
}

func has(pod corev1.Pod, condition corev1.PodConditionType, status corev1.ConditionStatus) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == condition && c.Status == status })
}

func (r *reconciler) label(ctx context.Context, pod *corev1.Pod, evictable bool) error {
	if metav1.HasLabel(pod.ObjectMeta, clusterconfig.EvictableLabel) == evictable {
		return nil
	}
	patch := client.MergeFrom(pod.DeepCopy())
	if delete(pod.Labels, clusterconfig.EvictableLabel); evictable {
		pod.Labels[clusterconfig.EvictableLabel] = "true"
		ctrl.LoggerFrom(ctx).Info("no second replica starts, so the last one may be evicted", "pod", pod.Name)
	}
	return r.client.Patch(ctx, pod, patch)
}
