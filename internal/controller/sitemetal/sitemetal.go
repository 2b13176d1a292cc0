// Package sitemetal runs `berth-controller metal` for each Site that asks for it. The policy berth-site-metal lets the
// controller write no other workload.
package sitemetal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/packaging/manifests"
)

const (
	kind           = v1alpha3.SiteConditionMetalmanReady
	reasonDisabled = "Disabled"
	// Deployments are asked for and not watched, since the controller may see them only while --metal is on.
	soonest, latest = time.Second, time.Minute
)

type reconciler struct {
	client client.Client
	live   client.Reader
}

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager) error {
	r := reconciler{mgr.GetClient(), mgr.GetAPIReader()}
	settings := predicate.NewPredicateFuncs(func(o client.Object) bool { return o.GetName() == clusterconfig.ConfigMap })
	return ctrl.NewControllerManagedBy(mgr).Named("sitemetal").
		For(&v1alpha3.Site{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&corev1.ConfigMap{}, handler.EnqueueRequestsFromMapFunc(r.all), builder.WithPredicates(settings)).
		Complete(reconcile.AsReconciler(r.client, r))
}

func (r reconciler) all(ctx context.Context, _ client.Object) (requests []ctrl.Request) {
	var sites v1alpha3.SiteList
	if err := r.client.List(ctx, &sites, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "cannot list the Sites")
	}
	for _, s := range sites.Items {
		requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKey{Name: s.Name}})
	}
	return requests
}

func (r reconciler) Reconcile(ctx context.Context, s *v1alpha3.Site) (result ctrl.Result, err error) {
	c, err := r.deploy(ctx, s)
	if err != nil {
		c = fleet.Condition(kind, false, v1alpha3.ReasonFailed, err.Error())
	}
	if err := errors.Join(err, fleet.ApplySiteCondition(ctx, r.client, s, "sitemetal", c)); err != nil {
		if fleet.IgnoreStale(err) == nil {
			return ctrl.Result{RequeueAfter: soonest}, nil
		}
		return result, err
	}
	if c.Reason != reasonDisabled {
		since := time.Since(meta.FindStatusCondition(s.Status.Conditions, kind).LastTransitionTime.Time)
		result.RequeueAfter = min(max(since/4, soonest), latest)
	}
	return result, nil
}

func (r reconciler) deploy(ctx context.Context, s *v1alpha3.Site) (metav1.Condition, error) {
	spec, was := s.Spec.Components.Metalman, meta.FindStatusCondition(s.Status.Conditions, kind)
	wanted := spec != nil && v1alpha3.ComponentEnabled(&spec.SiteComponentSpec) && s.DeletionTimestamp == nil
	disabled := fleet.Condition(kind, false, reasonDisabled, "spec.components.metalman is off")
	settings, err := fleet.Settings(ctx, r.client)
	switch {
	case !wanted && (!settings.DeploysMetal() || (was != nil && was.ObservedGeneration == s.Generation && was.Reason == reasonDisabled)):
		return disabled, err
	case !settings.DeploysMetal():
		return fleet.Condition(kind, false, "NotInstalled", "this needs `kubectl berth install --metal`, with the controller in the cluster"), err
	}
	var d appsv1.Deployment
	key := client.ObjectKey{Namespace: clusterconfig.MetalNamespace, Name: clusterconfig.MetalName(s.Name)}
	if err := r.live.Get(ctx, key, &d); client.IgnoreNotFound(err) != nil {
		return metav1.Condition{}, err
	}
	// One that install has made for the Site stays as that made it.
	ours := !slices.Contains(settings.MetalSites(), s.Name) && (d.Name == "" || d.Labels[v1alpha3.LabelSiteComponent] != "")
	if !wanted {
		if ours && d.Name != "" {
			err = client.IgnoreNotFound(r.client.Delete(ctx, &d))
		}
		return disabled, err
	}
	if ours {
		o, err := manifests.SiteMetal(settings, s.Name, spec.Replicas)
		if err != nil {
			return metav1.Condition{}, err
		}
		o.SetOwnerReferences(fleet.OwnedBySite(s))
		if err := r.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(o), client.FieldOwner("berth-controller"), client.ForceOwnership); err != nil {
			return metav1.Condition{}, err
		}
	}
	if d.Status.ReadyReplicas > 0 {
		return fleet.Condition(kind, true, "Serving", fmt.Sprintf("Deployment %s has a leader", key)), nil
	}
	return fleet.Condition(kind, false, "NoPodReady", fmt.Sprintf("Deployment %s has no ready pod; it needs a Ready node in the Site", key)), nil
}
