package attestation

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/fleet"
)

const (
	failingShown = 20
	// gather lets one count cover all the Machines that change together.
	gather = time.Second
)

type counts struct{ client client.Client }

func addCounts(mgr ctrl.Manager) error {
	r := counts{mgr.GetClient()}
	type queue = workqueue.TypedRateLimitingInterface[ctrl.Request]
	recount := func(ctx context.Context, q queue) {
		var policies v1alpha3.TrustPolicyList
		if err := r.client.List(ctx, &policies, client.UnsafeDisableDeepCopy); err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "cannot list the TrustPolicies")
		}
		for _, p := range policies.Items {
			q.AddAfter(ctrl.Request{NamespacedName: client.ObjectKey{Name: p.Name}}, gather)
		}
	}
	attested := func(m client.Object) *metav1.Condition {
		return meta.FindStatusCondition(m.(*v1alpha3.Machine).Status.Conditions, v1alpha3.MachineConditionAttested)
	}
	return ctrl.NewControllerManagedBy(mgr).Named("attestation-counts").For(&v1alpha3.TrustPolicy{}).
		Watches(&v1alpha3.Machine{}, handler.Funcs{
			UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q queue) {
				if !equality.Semantic.DeepEqual(attested(e.ObjectOld), attested(e.ObjectNew)) || !labels.Equals(e.ObjectOld.GetLabels(), e.ObjectNew.GetLabels()) {
					recount(ctx, q)
				}
			},
			DeleteFunc: func(ctx context.Context, _ event.DeleteEvent, q queue) { recount(ctx, q) },
		}).
		Complete(reconcile.AsReconciler(r.client, r))
}

func (r counts) Reconcile(ctx context.Context, p *v1alpha3.TrustPolicy) (ctrl.Result, error) {
	accepted := metav1.Condition{Type: v1alpha3.TrustPolicyConditionAccepted, Status: metav1.ConditionTrue, Reason: "Valid", ObservedGeneration: p.Generation}
	var machines v1alpha3.MachineList
	if selector, err := metav1.LabelSelectorAsSelector(&p.Spec.MachineSelector); err != nil {
		accepted.Status, accepted.Reason, accepted.Message = metav1.ConditionFalse, "InvalidSelector", brief.Clip("it selects nothing: "+err.Error(), 2000)
	} else if err := r.client.List(ctx, &machines, client.MatchingLabelsSelector{Selector: selector}, client.UnsafeDisableDeepCopy); err != nil {
		return ctrl.Result{}, err
	}
	fleet.Stamp(&accepted, p.Status.Conditions)
	status, now := v1alpha3.TrustPolicyStatus{Conditions: []metav1.Condition{accepted}}, time.Now()
	for i := range machines.Items {
		switch m := &machines.Items[i]; {
		case lacking(m, now) != "" || m.WasReset():
			status.Unknown++
		case check(p, m) == nil:
			status.Passing++
		default:
			status.Failing, status.FailingMachines = status.Failing+1, append(status.FailingMachines, m.Name)
		}
	}
	slices.Sort(status.FailingMachines)
	status.FailingMachines = status.FailingMachines[:min(len(status.FailingMachines), failingShown)]
	if equality.Semantic.DeepEqual(status, p.Status) {
		return ctrl.Result{}, nil
	}
	return ctrl.Result{}, fleet.IgnoreStale(fleet.ApplyTrustPolicyStatus(ctx, r.client, p, status))
}
