// Package phase sums a Machine up for its operator: phase, message and the controller's conditions. Only repair
// acts on one of them, Ready.
package phase

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/fleet"
)

type reconciler struct{ client client.Client }

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager) error {
	operations := source.Kind(mgr.GetCache(), &v1alpha3.MachineOperation{}, handler.TypedEnqueueRequestsFromMapFunc(target))
	return fleet.ReconcileWithNode(mgr, "phase", reconciler{mgr.GetClient()}, operations)
}

func target(_ context.Context, op *v1alpha3.MachineOperation) []ctrl.Request {
	if op.Spec.MachineRef == "" {
		return nil
	}
	return []ctrl.Request{{NamespacedName: client.ObjectKey{Name: op.Spec.MachineRef}}}
}

func (r reconciler) Reconcile(ctx context.Context, m *v1alpha3.Machine) (ctrl.Result, error) {
	if wait := fleet.Newborn(m); wait > 0 && meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionAgentBootstrapped) == nil {
		return ctrl.Result{RequeueAfter: wait}, nil // Until its agent reports, there is little to say.
	}
	n, err := fleet.NodeOf(ctx, r.client, m)
	if err != nil {
		return ctrl.Result{}, err
	}
	ops, err := fleet.OpenOperations(ctx, r.client, m.Name)
	if err != nil {
		return ctrl.Result{}, err
	}
	outOfBand, err := fleet.OutOfBandOperations(ctx, r.client, m)
	if err != nil {
		return ctrl.Result{}, err
	}
	status, changed, err := summarise(m, judge(m, n).during(ops).underMetal(m, n, outOfBand))
	if err != nil || !changed {
		return ctrl.Result{}, err
	}
	before := m.Status.Phase
	if err := fleet.ApplyStatus(ctx, r.client, m, "phase", status); err != nil {
		return ctrl.Result{}, fleet.IgnoreStale(err)
	}
	if status.Phase != before {
		ctrl.LoggerFrom(ctx).Info("phase changed", "phase", status.Phase, "message", status.Message)
	}
	return ctrl.Result{}, nil
}

// summarise returns the fields that this package owns, and whether the Machine has them otherwise.
func summarise(m *v1alpha3.Machine, v verdict) (status v1alpha3.MachineStatus, changed bool, err error) {
	support, err := unsupported(m)
	if err != nil {
		return status, false, err
	}
	status = v1alpha3.MachineStatus{Phase: v.phase, Message: brief.Clip(v.message, fleet.MaxMessage)}
	changed = status.Phase != m.Status.Phase || status.Message != m.Status.Message
	for _, c := range append(v.conditions(m), support) {
		changed = fleet.Stamp(&c, m.Status.Conditions) || changed
		status.Conditions = append(status.Conditions, c)
	}
	return status, changed, nil
}

func condition(m *v1alpha3.Machine, kind string, holds bool, reason, message string) metav1.Condition {
	c := fleet.Condition(kind, holds, reason, message)
	c.ObservedGeneration = m.Generation
	return c
}
