// Package repairs carries out the plans of package repair.
package repairs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/dispatch"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/repair"
	"github.com/berth-project/berth/internal/rollout"
	"github.com/berth-project/berth/internal/vitals"
)

type reconciler struct {
	client client.Client
	live   client.Reader
	desk   *dispatch.Desk
	events events.EventRecorder
	pace   fleet.Pace
	// idle says that the last pass left no Machine with the condition.
	idle bool
}

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager, desk *dispatch.Desk) error {
	r := &reconciler{
		client: mgr.GetClient(), live: mgr.GetAPIReader(), desk: desk,
		events: mgr.GetEventRecorder(clusterconfig.ControllerAccount), pace: fleet.Pace{Least: 500 * time.Millisecond},
	}
	changes := r.pace.Gather(fleet.Whole)
	standing := func(n *corev1.Node) string { return fmt.Sprint(vitals.Readiness(n).Status, n.Spec.Unschedulable) }
	return ctrl.NewControllerManagedBy(mgr).Named("repairs").
		Watches(&v1alpha3.MachineConfiguration{}, changes).
		Watches(&v1alpha3.Machine{}, changes).
		Watches(&v1alpha3.MachineOperation{}, changes).
		Watches(&corev1.Node{}, changes, builder.WithPredicates(fleet.ChangesIn(standing))).
		Complete(desk.Seat(r))
}

func (r *reconciler) Reconcile(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
	var configurations v1alpha3.MachineConfigurationList
	if err := r.client.List(ctx, &configurations, client.UnsafeDisableDeepCopy); err != nil {
		return ctrl.Result{}, err
	}
	if r.idle && !slices.ContainsFunc(configurations.Items, func(c v1alpha3.MachineConfiguration) bool { return repair.Enabled(&c) }) {
		return ctrl.Result{}, nil
	}
	f, err := fleet.Read(ctx, r.client)
	if err != nil {
		return ctrl.Result{}, err
	}
	r.pace.Count(len(f.Machines))
	plan := repair.Decide(f, time.Now())
	for _, op := range plan.Start[:min(len(plan.Start), dispatch.Batch)] {
		if failure := r.start(ctx, op); failure != nil {
			err = errors.Join(err, failure)
			plan.Conditions[op.Spec.MachineRef] = fleet.Condition(v1alpha3.MachineConditionRepairing, false, v1alpha3.ReasonWaiting, failure.Error())
		}
	}
	if err = errors.Join(err, r.report(ctx, f, plan)); err != nil || plan.Again.IsZero() {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: max(time.Until(plan.Again), r.pace.Pause())}, nil
}

// start asks the API server first, since a cache that lags must not get a sound node rebooted.
func (r *reconciler) start(ctx context.Context, op *v1alpha3.MachineOperation) error {
	m, err := fleet.MachineNamed(ctx, r.live, op.Spec.MachineRef)
	if m == nil {
		return err
	}
	n, err := fleet.NodeOf(ctx, r.live, m)
	if n == nil || vitals.IsReady(n) {
		return err
	}
	if err := r.desk.Create(ctx, op); err != nil {
		return fmt.Errorf("its %s cannot be created: %w", op.Spec.OperationKind, err)
	}
	r.events.Eventf(m, op, corev1.EventTypeWarning, "Repairing", "Repair", "ordered %s, because Node %s stays NotReady", op.Spec.OperationKind, n.Name)
	return nil
}

// report writes one batch. Each write brings the reconciler back for the next.
func (r *reconciler) report(ctx context.Context, f rollout.Fleet, plan repair.Plan) (err error) {
	written := 0
	for i := 0; i < len(f.Machines) && written < dispatch.Batch; i++ {
		m := &f.Machines[i]
		var status v1alpha3.MachineStatus
		changed := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionRepairing) != nil
		if c, wanted := plan.Conditions[m.Name]; wanted {
			changed = fleet.Stamp(&c, m.Status.Conditions)
			status.Conditions = []metav1.Condition{c}
		}
		if changed {
			written++
			err = errors.Join(err, fleet.IgnoreStale(fleet.ApplyStatus(ctx, r.client, m.DeepCopy(), "repairs", status)))
		}
	}
	r.idle = written == 0 && len(plan.Conditions) == 0
	return err
}
