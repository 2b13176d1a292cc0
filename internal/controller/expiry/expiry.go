// Package expiry deletes finished operations when their time to live is up.
package expiry

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
)

// marks are the labels and annotations by which a GitOps tool tracks the objects that it would create again.
var marks = []struct{ tool, key string }{
	{"Argo CD", "argocd.argoproj.io/tracking-id"},
	{"Argo CD", "argocd.argoproj.io/instance"},
	{"Flux", "kustomize.toolkit.fluxcd.io/name"},
	{"Flux", "helm.toolkit.fluxcd.io/name"},
	// The default before Argo CD 3. Others use it too, but an object that stays does less harm than a second reboot.
	{"Argo CD", "app.kubernetes.io/instance"},
}

// recheck is how often a parent that is due looks at its children.
const recheck = 5 * time.Second

type reconciler struct{ client client.Client }

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).Named("expiry").For(&v1alpha3.MachineOperation{}).
		Complete(reconcile.AsReconciler(mgr.GetClient(), reconciler{mgr.GetClient()}))
}

func (r reconciler) Reconcile(ctx context.Context, op *v1alpha3.MachineOperation) (ctrl.Result, error) {
	if op.Spec.TTLSecondsAfterFinished == nil || !fleet.Settled(op) || op.DeletionTimestamp != nil {
		return ctrl.Result{}, nil
	}
	why, said := whyKept(op), meta.FindStatusCondition(op.Status.Conditions, v1alpha3.MachineOperationConditionTTLIgnored)
	var err error
	switch left := time.Until(expires(op)); {
	case why != "" && said != nil && said.Message == why:
	case why != "":
		err = fleet.ApplyOperationCondition(ctx, r.client, op, "expiry", metav1.Condition{
			Type: v1alpha3.MachineOperationConditionTTLIgnored, Status: metav1.ConditionTrue, Reason: "TrackedByGitOps", Message: why,
		})
	case left <= 0:
		if held, err := r.childHoldsMedia(ctx, op); err != nil {
			return ctrl.Result{}, err
		} else if held {
			return ctrl.Result{RequeueAfter: recheck}, nil
		}
		err = r.client.Delete(ctx, op, client.Preconditions{UID: &op.UID, ResourceVersion: &op.ResourceVersion})
	case said != nil && said.Status == metav1.ConditionTrue:
		err = fleet.ApplyOperationCondition(ctx, r.client, op, "expiry", metav1.Condition{
			Type: said.Type, Status: metav1.ConditionFalse, Reason: "NotTracked", Message: "neither Argo CD nor Flux tracks this object any more",
		})
	default:
		return ctrl.Result{RequeueAfter: left}, nil
	}
	return ctrl.Result{}, fleet.IgnoreStale(err)
}

// childHoldsMedia reports whether the garbage collector would take a record of mounted media along with a parent.
func (r reconciler) childHoldsMedia(ctx context.Context, parent *v1alpha3.MachineOperation) (bool, error) {
	if parent.Spec.MachineSelector == nil || parent.Spec.OperationKind != v1alpha3.OperationHostReplace {
		return false, nil
	}
	var children v1alpha3.MachineOperationList
	err := r.client.List(ctx, &children, client.MatchingLabels{v1alpha3.LabelParentUID: string(parent.UID)}, client.UnsafeDisableDeepCopy)
	return slices.ContainsFunc(children.Items, func(child v1alpha3.MachineOperation) bool { return fleet.HoldsMedia(&child) }), err
}

func whyKept(op *v1alpha3.MachineOperation) string {
	for _, mark := range marks {
		if op.Labels[mark.key] != "" || op.Annotations[mark.key] != "" {
			return fmt.Sprintf("this object stays in spite of ttlSecondsAfterFinished: it is marked %s, so %s would create it again "+
				"and it would run again; remove it from its source instead", mark.key, mark.tool)
		}
	}
	return ""
}

func expires(op *v1alpha3.MachineOperation) time.Time {
	finished := op.CreationTimestamp.Time
	if at := op.Status.CompletedAt; at != nil && at.After(finished) {
		finished = at.Time
	}
	ttl := time.Duration(*op.Spec.TTLSecondsAfterFinished) * time.Second
	if op.Spec.OperationKind == v1alpha3.OperationHostPowerOff && op.Status.Phase == v1alpha3.OperationPhaseComplete {
		ttl = max(ttl, fleet.NoticeSilence) // Until the Node falls silent, it is the only record of why.
	}
	return finished.Add(ttl)
}
