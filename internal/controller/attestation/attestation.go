// Package attestation shows what TrustPolicies make of the evidence that enrolment has recorded: as a Machine's
// condition, as its Node's labels and taint, and as each policy's counts.
package attestation

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/trust"
)

type reconciler struct{ client client.Client }

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager) error {
	r := reconciler{mgr.GetClient()}
	edits := source.Kind(mgr.GetCache(), &v1alpha3.TrustPolicy{}, handler.TypedEnqueueRequestsFromMapFunc(r.selectedBy),
		predicate.TypedGenerationChangedPredicate[*v1alpha3.TrustPolicy]{})
	return errors.Join(fleet.ReconcileWithNode(mgr, "attestation", r, edits), addCounts(mgr), addOrphans(mgr))
}

// selectedBy is called for both sides of an edit.
func (r reconciler) selectedBy(ctx context.Context, p *v1alpha3.TrustPolicy) (requests []ctrl.Request) {
	var machines v1alpha3.MachineList
	if err := r.client.List(ctx, &machines, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "cannot find the Machines of a TrustPolicy", "policy", p.Name)
	}
	for i := range machines.Items {
		if m := &machines.Items[i]; trust.Selects(p, m) {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKey{Name: m.Name}})
		}
	}
	return requests
}

func (r reconciler) Reconcile(ctx context.Context, m *v1alpha3.Machine) (result ctrl.Result, err error) {
	var policies v1alpha3.TrustPolicyList
	if err := r.client.List(ctx, &policies, client.UnsafeDisableDeepCopy); err != nil {
		return result, err
	}
	v := judge(policies.Items, m, time.Now())
	if proved := m.Status.TPM; v.condition != nil && proved != nil && proved.AttestedAt != nil {
		result.RequeueAfter = max(time.Until(proved.AttestedAt.Add(shelfLife)), 0)
	}
	// The Node comes first, since that is what keeps pods away.
	if err := errors.Join(r.mark(ctx, m, v), r.report(ctx, m, v)); err != nil {
		return ctrl.Result{}, err
	}
	return result, nil
}

func (r reconciler) report(ctx context.Context, m *v1alpha3.Machine, v verdict) error {
	var status v1alpha3.MachineStatus
	changed := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionAttested) != nil
	if c := v.condition; c != nil {
		changed = fleet.Stamp(c, m.Status.Conditions)
		status.Conditions = []metav1.Condition{*c}
	}
	if !changed {
		return nil
	}
	return fleet.IgnoreStale(fleet.ApplyStatus(ctx, r.client, m, "attestation", status))
}

// mark goes further than fleet.NodeOf: it also reaches the Node of a host that has lost its pin, and that of one which
// claims a reset and then registers anyway.
func (r reconciler) mark(ctx context.Context, m *v1alpha3.Machine, v verdict) error {
	before := &corev1.Node{}
	if err := r.client.Get(ctx, client.ObjectKey{Name: fleet.NodeName(m)}, before); err != nil {
		return client.IgnoreNotFound(err)
	}
	marked := m.HostKey() != "" && before.Annotations[v1alpha3.AnnotationKeyHash] == m.HostKey()
	if !marked && !fleet.OwnsNode(m) {
		return nil
	}
	n := before.DeepCopy()
	dropLabels(n)
	for _, name := range v.passed {
		metav1.SetMetaDataLabel(&n.ObjectMeta, v1alpha3.LabelPolicyPrefix+name, "true")
	}
	if v.condition != nil && v.condition.Status == metav1.ConditionTrue {
		metav1.SetMetaDataLabel(&n.ObjectMeta, v1alpha3.LabelAttested, "true")
	}
	taint := corev1.Taint{Key: v1alpha3.TaintUntrusted, Effect: corev1.TaintEffectNoSchedule}
	isTaint := func(t corev1.Taint) bool { return t.MatchTaint(&taint) }
	if untrusted := v.untrusted || v.enforced && m.WasReset() && !marked; !untrusted {
		n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, isTaint)
	} else if !slices.ContainsFunc(n.Spec.Taints, isTaint) {
		n.Spec.Taints = append(n.Spec.Taints, taint)
	}
	if equality.Semantic.DeepEqual(before, n) {
		return nil
	}
	return fleet.IgnoreStale(r.client.Patch(ctx, n, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})))
}
