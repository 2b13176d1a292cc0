// Package rollouts carries out the plans of package rollout: it makes and cancels NodeRepave operations, marks the
// versions that have failed, and reports on each configuration.
package rollouts

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/dispatch"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/rollout"
	"github.com/berth-project/berth/internal/vitals"
)

const (
	writer     = "rollouts"
	maxMessage = 4000
	// retry is fixed, since one configuration whose writes are refused must not slow the clock of the others.
	retry = 5 * time.Second
)

type reconciler struct {
	client   client.Client
	live     client.Reader
	desk     *dispatch.Desk
	pace     *fleet.Pace
	reporter *reporter
}

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager, desk *dispatch.Desk) error {
	r := reconciler{mgr.GetClient(), mgr.GetAPIReader(), desk, &fleet.Pace{Least: 200 * time.Millisecond}, newReporter(mgr)}
	changes := r.pace.Gather(fleet.Whole)
	readiness := func(n *corev1.Node) corev1.ConditionStatus { return vitals.Readiness(n).Status }
	return ctrl.NewControllerManagedBy(mgr).Named("rollouts").
		Watches(&v1alpha3.MachineConfiguration{}, changes).
		Watches(&v1alpha3.MachineConfigurationVersion{}, changes).
		Watches(&v1alpha3.Machine{}, changes).
		Watches(&v1alpha3.MachineOperation{}, changes).
		Watches(&corev1.Node{}, changes, builder.WithPredicates(fleet.ChangesIn(readiness))).
		Complete(desk.Seat(r))
}

// Reconcile plans for all configurations at once, which reads each Machine once however many there are.
func (r reconciler) Reconcile(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
	now := time.Now()
	f, err := fleet.Read(ctx, r.client)
	if err != nil {
		return ctrl.Result{}, err
	}
	plans := rollout.Decide(f, now)
	r.pace.Count(len(f.Machines))
	r.reporter.keepOnly(f.Configurations)

	var result ctrl.Result
	comeBack := func(at time.Time) {
		if wait := max(time.Until(at), r.pace.Pause()); !at.IsZero() && (result.RequeueAfter == 0 || wait < result.RequeueAfter) {
			result.RequeueAfter = wait
		}
	}
	for _, p := range plans {
		comeBack(p.Again)
		err := errors.Join(r.mark(ctx, p.Marks), r.tidy(ctx, p))
		if p.Configuration != nil {
			refusal := r.start(ctx, p)
			if refusal != nil && p.Counts.Updating == 0 {
				p.Reason, p.Message = v1alpha3.RolloutWaiting, refusal.Error()
			}
			due, unreported := r.reporter.report(ctx, p)
			comeBack(due)
			err = errors.Join(err, refusal, unreported)
		}
		if err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "cannot carry out all of a rollout's plan")
			comeBack(time.Now().Add(retry))
		}
	}
	return result, nil
}

func (r reconciler) mark(ctx context.Context, marks []rollout.Mark) (err error) {
	for _, m := range marks {
		m.Condition.Message = brief.Clip(m.Condition.Message, maxMessage)
		status := v1alpha3.MachineConfigurationVersionStatus{Conditions: []metav1.Condition{m.Condition}}
		err = errors.Join(err, fleet.IgnoreStale(fleet.ApplyVersionStatus(ctx, r.client, m.Version.DeepCopy(), writer, status)))
	}
	return err
}

// tidy deletes an operation only as it was seen, so never one that has switched since. Each write brings the reconciler
// back for the next batch.
func (r reconciler) tidy(ctx context.Context, p rollout.Plan) (err error) {
	for _, op := range batchOf(p.Release) {
		err = errors.Join(err, r.desk.Release(ctx, op, rollout.Finalizer))
	}
	for _, op := range batchOf(p.Delete) {
		err = errors.Join(err, fleet.IgnoreStale(r.client.Delete(ctx, op.DeepCopy(), client.Preconditions{UID: &op.UID, ResourceVersion: &op.ResourceVersion})))
	}
	return err
}

func batchOf[T any](all []T) []T { return all[:min(len(all), dispatch.Batch)] }

// start asks the API server first, since a pause or a halt must not wait for the cache. If that is behind, its news
// brings the reconciler back.
func (r reconciler) start(ctx context.Context, p rollout.Plan) error {
	for _, s := range batchOf(p.Start) {
		if ok, err := unchanged(ctx, r.live, p.Configuration, ordersIn); !ok {
			return err
		}
		if ok, err := unchanged(ctx, r.live, s.Version, failureOf); !ok {
			return err
		}
		if ok, err := unchanged(ctx, r.live, s.Machine, needsOf); !ok {
			return err
		}
		if err := r.desk.Create(ctx, s.Operation); err != nil {
			return fmt.Errorf("cannot create the operation for %s: %w", s.Machine.Name, err)
		}
	}
	return nil
}

// unchanged reports whether the API server has an object as it was seen, in the part that view returns.
func unchanged[Kind, View any, Object interface {
	*Kind
	client.Object
}](ctx context.Context, live client.Reader, seen Object, view func(Object) View) (bool, error) {
	stored := Object(new(Kind))
	if err := live.Get(ctx, client.ObjectKeyFromObject(seen), stored); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	return stored.GetUID() == seen.GetUID() && equality.Semantic.DeepEqual(view(stored), view(seen)), nil
}

type orders struct {
	Generation int64
	Target     int32
	Control    *v1alpha3.RolloutControl
}

func ordersIn(c *v1alpha3.MachineConfiguration) orders {
	return orders{c.Generation, c.Status.TargetVersion, c.Status.Control}
}

func failureOf(v *v1alpha3.MachineConfigurationVersion) *metav1.Condition {
	return meta.FindStatusCondition(v.Status.Conditions, v1alpha3.VersionConditionFailed)
}

func needsOf(m *v1alpha3.Machine) v1alpha3.Machine {
	return v1alpha3.Machine{
		ObjectMeta: metav1.ObjectMeta{Generation: m.Generation, Labels: m.Labels},
		Status:     v1alpha3.MachineStatus{Agent: m.Status.Agent, Configuration: m.Status.Configuration, DesiredConfiguration: m.Status.DesiredConfiguration},
	}
}
