// Package announce tells hosts, on the ConfigMap that they all watch, when the pull secret has changed and how long the
// fleet should take to follow a change. That costs one write, however many hosts there are.
package announce

import (
	"context"
	"math/bits"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/jointoken"
)

// hostsPerSecond is the most that follow a change each second, by renewing or by restarting a service.
const hostsPerSecond = 16

type reconciler struct{ client client.Client }

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager) error {
	settings := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: fleet.SystemObject(clusterconfig.ConfigMap)}}
	})
	noToken := predicate.NewPredicateFuncs(func(o client.Object) bool { return o.(*corev1.Secret).Type != jointoken.SecretType })
	comesOrGoes := predicate.Funcs{UpdateFunc: func(event.UpdateEvent) bool { return false }}
	return ctrl.NewControllerManagedBy(mgr).Named("announce").
		Watches(&corev1.ConfigMap{}, settings).
		Watches(&corev1.Secret{}, settings, builder.WithPredicates(noToken)).
		Watches(&v1alpha3.Machine{}, settings, builder.WithPredicates(comesOrGoes)).
		Complete(reconciler{mgr.GetClient()})
}

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var cm corev1.ConfigMap
	if err := r.client.Get(ctx, request.NamespacedName, &cm); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	settings, err := clusterconfig.Parse(cm.Data)
	if err != nil {
		return ctrl.Result{}, nil // Enrolment reports it, and the correction brings this back.
	}
	var machines v1alpha3.MachineList
	if err := r.client.List(ctx, &machines, client.UnsafeDisableDeepCopy); err != nil {
		return ctrl.Result{}, err
	}
	news := clusterconfig.NewsOn(cm.Annotations)
	news.Spread = spread(len(machines.Items))

	var secret corev1.Secret
	if settings.PullSecret == "" {
		news.Logins = clusterconfig.NoLogins
	} else if err := r.client.Get(ctx, fleet.SystemObject(settings.PullSecret), &secret); err == nil {
		news.Logins = clusterconfig.LoginsRevision(string(secret.UID), secret.Data[corev1.DockerConfigJsonKey])
	} else if !apierrors.IsNotFound(err) { // Many rotate a Secret by deleting it first, which is no news yet.
		return ctrl.Result{}, err
	}
	if news == clusterconfig.NewsOn(cm.Annotations) {
		return ctrl.Result{}, nil
	}
	next := cm.DeepCopy()
	next.Annotations = news.Annotate(next.Annotations)
	return ctrl.Result{}, client.IgnoreNotFound(r.client.Patch(ctx, next, client.MergeFrom(&cm)))
}

// spread moves in powers of two, so that a growing fleet is seldom told of it.
func spread(machines int) time.Duration {
	return time.Second << bits.Len(uint(machines/hostsPerSecond))
}
