// Package fanout carries out an operation with a selector. It records the matching Machines once, gives each a child
// operation when the budget has room, and gathers the results. All that it knows is in the API server, so any leader
// can take over at any point.
package fanout

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/dispatch"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/operation"
)

// recheck is how often a parent looks at the Machines, the other operations and the clock. In a large fleet that is
// less work than a look at each change.
const recheck = 2 * time.Second

type reconciler struct {
	client client.Client
	live   client.Reader
	desk   *dispatch.Desk

	snapshots map[types.UID]snapshot
	pace      fleet.Pace
}

// Add runs this concern on the leader.
func Add(ctx context.Context, mgr ctrl.Manager, desk *dispatch.Desk) error {
	if err := mgr.GetFieldIndexer().IndexField(ctx, &v1alpha3.MachineOperation{}, byFamily, indexFamily); err != nil {
		return err
	}
	r := &reconciler{client: mgr.GetClient(), live: mgr.GetAPIReader(), desk: desk, snapshots: map[types.UID]snapshot{}}
	return ctrl.NewControllerManagedBy(mgr).Named("fanout").WithOptions(controller.Options{MaxConcurrentReconciles: 1}).
		Watches(&v1alpha3.MachineOperation{}, r.pace.Gather(func(o client.Object) []ctrl.Request {
			if uid := family(o.(*v1alpha3.MachineOperation)); uid != "" {
				return []ctrl.Request{{NamespacedName: client.ObjectKey{Name: uid}}}
			}
			return nil
		})).
		Complete(desk.Seat(r))
}

// Reconcile takes a parent's UID for a name, by which its children are found even after it is gone.
func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	// Children are read first, so that the parent of each is in the cache if it still exists.
	children, err := r.indexed(ctx, req.Name)
	if err != nil {
		return ctrl.Result{}, err
	}
	parents, err := r.indexed(ctx, openParents)
	if err != nil {
		return ctrl.Result{}, err
	}
	byUID := map[types.UID]*v1alpha3.MachineOperation{}
	for i := range parents {
		byUID[parents[i].UID] = &parents[i]
	}
	maps.DeleteFunc(r.snapshots, func(uid types.UID, _ snapshot) bool { return byUID[uid] == nil })
	machines := 0
	for _, s := range r.snapshots {
		machines += len(s.Names)
	}
	r.pace.Count(machines)

	switch parent := byUID[types.UID(req.Name)]; {
	case parent == nil:
		err = r.release(ctx, children, func(string) bool { return false })
		// No event marks the end of a deleted child's time to wind down.
		if !slices.ContainsFunc(children, func(c v1alpha3.MachineOperation) bool {
			return c.DeletionTimestamp != nil && slices.Contains(c.Finalizers, finalizer)
		}) {
			return ctrl.Result{}, err
		}
	case parent.Status.Machines == nil:
		err = r.begin(ctx, parent.DeepCopy())
	default:
		if err = r.proceed(ctx, parent.DeepCopy(), children, parents); errors.Is(err, errRecordLost) {
			err = r.fail(ctx, parent.DeepCopy(), reasonRecordLost, err)
		}
	}
	if err := fleet.IgnoreStale(err); err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: recheck}, nil
}

// begin makes no child, so that a parent is known to its neighbours before it takes anything down.
func (r *reconciler) begin(ctx context.Context, parent *v1alpha3.MachineOperation) error {
	if reason, err := fleet.CheckOrder(parent.Spec); err != nil {
		return r.fail(ctx, parent, reason, err)
	}
	selector, err := metav1.LabelSelectorAsSelector(parent.Spec.MachineSelector)
	if err != nil {
		return r.fail(ctx, parent, reasonInvalidSelector, fmt.Errorf("spec.machineSelector: %w", err))
	}
	age := time.Since(parent.CreationTimestamp.Time)
	if age > fleet.SameBreath+recheck && time.Now().After(operation.StartDeadline(parent)) {
		return r.fail(ctx, parent, operation.ReasonNotStarted, errors.New("no controller ran before the start deadline, so nothing was done"))
	}
	switch err := r.takeSnapshot(ctx, parent, selector); {
	case errors.Is(err, errNoMatch) && age < fleet.SameBreath:
		return nil
	case errors.Is(err, errNoMatch):
		return r.fail(ctx, parent, reasonNoTargets, err)
	case errors.Is(err, errTooMany):
		return r.fail(ctx, parent, reasonTooMany, err)
	case err != nil:
		return err
	}
	own, err := r.observe(ctx, parent)
	if err != nil {
		return err
	}
	return r.write(ctx, parent, own.status(obstacle{}, time.Now()))
}

// proceed keeps to this order: make children, record, release.
func (r *reconciler) proceed(ctx context.Context, parent *v1alpha3.MachineOperation, children, parents []v1alpha3.MachineOperation) error {
	own, err := r.observe(ctx, parent)
	if err != nil {
		return err
	}
	if own.whyStopped() != "" {
		own.skipRest()
	}
	var inTheWay obstacle
	if len(own.at(waiting)) > 0 {
		neighbours, err := r.neighbours(ctx, parent, parents)
		if err != nil {
			return err
		}
		d := plan(own, neighbours)
		if len(d.start) > 0 {
			if ok, err := r.current(ctx, append(neighbours, own)); !ok {
				return err
			}
			if now := time.Now(); own.stalled(now) {
				own.skipRest()
				return r.write(ctx, parent, conclude(own.tally(now), v1alpha3.OperationPhaseFailed, operation.ReasonNotStarted,
					"no controller gave the next Machine its turn before the start deadline, so the rest were left alone", now))
			}
		}
		if inTheWay, err = r.carryOut(ctx, own, d); err != nil {
			return err
		}
	}
	if err := r.write(ctx, parent, own.status(inTheWay, time.Now())); err != nil {
		return err
	}
	return r.release(ctx, children, func(machine string) bool {
		at, found := slices.BinarySearch(r.snapshots[parent.UID].Names, machine)
		return found && open(own.members[at].turn)
	})
}

func (r *reconciler) carryOut(ctx context.Context, own rollout, d decision) (obstacle, error) {
	for _, i := range d.skip {
		// Being skipped is for good, so the cache's word is not enough.
		if state, err := r.hostOf(ctx, r.live, own.members[i], own.op.Spec.OperationKind); err != nil {
			return obstacle{}, err
		} else if state == absent {
			own.members[i].turn = skipped
		}
	}
	for _, i := range d.start {
		m := &own.members[i]
		if err := r.desk.Create(ctx, newChild(own.op, *m)); err != nil {
			if len(own.at(running)) > 0 {
				ctrl.LoggerFrom(ctx).Error(err, "cannot create a child operation", "machine", m.name)
				break
			}
			return obstacle{reasonChildRefused, brief.Clip(fmt.Sprintf("cannot create the operation for %s: %v", m.name, err), 1000)}, nil
		}
		m.turn = running
	}
	return d.obstacle, nil
}

func (r *reconciler) fail(ctx context.Context, parent *v1alpha3.MachineOperation, reason string, why error) error {
	return r.write(ctx, parent, conclude(parent.Status, v1alpha3.OperationPhaseFailed, reason, why.Error(), time.Now()))
}

func (r *reconciler) write(ctx context.Context, parent *v1alpha3.MachineOperation, status v1alpha3.MachineOperationStatus) error {
	if equality.Semantic.DeepEqual(parent.Status, status) {
		return nil
	}
	return fleet.ApplyOperationStatus(ctx, r.client, parent, "fanout", status)
}
