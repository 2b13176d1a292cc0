// Package tokensweep deletes join tokens long after they have expired.
package tokensweep

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/jointoken"
)

// grace is how long a late host still hears "expired", which says more than "unknown".
const grace = 30 * 24 * time.Hour

// siteGrace is shorter, since each Site leaves two tokens a day behind.
const siteGrace = 24 * time.Hour

type reconciler struct{ client client.Client }

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).Named("tokensweep").For(&corev1.Secret{}).
		Complete(reconcile.AsReconciler(mgr.GetClient(), reconciler{mgr.GetClient()}))
}

func (r reconciler) Reconcile(ctx context.Context, s *corev1.Secret) (ctrl.Result, error) {
	if s.Type != jointoken.SecretType {
		return ctrl.Result{}, nil
	}
	token, err := jointoken.FromSecret(s)
	if err != nil {
		return ctrl.Result{}, reconcile.TerminalError(err)
	}
	keep := grace
	if s.Labels[v1alpha3.LabelSiteComponent] != "" {
		keep = siteGrace
	}
	if left := time.Until(token.Spec.ExpiresAt.Add(keep)); left > 0 {
		return ctrl.Result{RequeueAfter: left}, nil
	}
	ctrl.LoggerFrom(ctx).Info("deleting an expired join token", "token", token.ID)
	return ctrl.Result{}, fleet.IgnoreStale(r.client.Delete(ctx, s, client.Preconditions{ResourceVersion: &s.ResourceVersion}))
}
