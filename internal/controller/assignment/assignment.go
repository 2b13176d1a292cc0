// Package assignment tells each Machine which version it should run, or why there is none. It gives out only versions
// that are locked.
package assignment

import (
	"context"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/fleet"
)

type reconciler struct {
	client client.Client
	live   client.Reader
}

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager) error {
	r := reconciler{mgr.GetClient(), mgr.GetAPIReader()}
	everyone := handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, q queue) {
			if !e.IsInInitialList { // At the start each Machine is queued anyway.
				r.queueAll(ctx, q)
			}
		},
		UpdateFunc: func(ctx context.Context, _ event.UpdateEvent, q queue) { r.queueAll(ctx, q) },
		DeleteFunc: func(ctx context.Context, _ event.DeleteEvent, q queue) { r.queueAll(ctx, q) },
	}
	return ctrl.NewControllerManagedBy(mgr).Named("assignment").For(&v1alpha3.Machine{}).
		Watches(&v1alpha3.MachineConfiguration{}, everyone, builder.WithPredicates(fleet.ChangesIn(offerOf))).
		Watches(&v1alpha3.MachineConfigurationVersion{}, everyone, builder.WithPredicates(fleet.ChangesIn(fitnessOf))).
		Complete(reconcile.AsReconciler(r.client, r))
}

// offer and fitness are what bears on a choice. They leave out the counts, which change all through a rollout.
type (
	offer struct {
		uid             types.UID
		generation      int64
		current, target int32
		paused          bool
		accepted        *metav1.Condition
	}
	fitness struct {
		uid              types.UID
		generation       int64
		deployed, failed bool
	}
)

func offerOf(c *v1alpha3.MachineConfiguration) offer {
	return offer{c.UID, c.Generation, c.Status.CurrentVersion, c.Status.TargetVersion, assign.Paused(c),
		meta.FindStatusCondition(c.Status.Conditions, v1alpha3.ConfigurationConditionAccepted)}
}

func fitnessOf(v *v1alpha3.MachineConfigurationVersion) fitness {
	return fitness{v.UID, v.Generation, v.Status.Deployed, assign.Failed(v)}
}

type queue = workqueue.TypedRateLimitingInterface[ctrl.Request]

// queueAll puts joining hosts first, so that none waits for thousands of others to be given the next version.
func (r reconciler) queueAll(ctx context.Context, q queue) {
	var machines v1alpha3.MachineList
	if err := r.client.List(ctx, &machines, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "cannot list the Machines")
	}
	for i := range machines.Items {
		m := &machines.Items[i]
		request := ctrl.Request{NamespacedName: client.ObjectKeyFromObject(m)}
		if ranked, ok := q.(priorityqueue.PriorityQueue[ctrl.Request]); ok && (assign.HasJoined(m) || !assign.HasHost(m)) {
			ranked.AddWithOpts(priorityqueue.AddOpts{Priority: new(handler.LowPriority)}, request)
		} else {
			q.Add(request)
		}
	}
}

func (r reconciler) Reconcile(ctx context.Context, m *v1alpha3.Machine) (ctrl.Result, error) {
	if wait := fleet.Newborn(m); wait > 0 && !fleet.OwnsNode(m) {
		return ctrl.Result{RequeueAfter: wait}, nil
	}
	choice, err := r.choose(ctx, m)
	if err != nil {
		return ctrl.Result{}, err
	}
	status, changed := statusFor(m, choice)
	if !changed {
		return ctrl.Result{}, nil
	}
	// A join takes this as leave to start on the defaults, so it must not come from a cache that lags.
	if choice.Reason == v1alpha3.ReasonNoneSelected && !assign.HasJoined(m) {
		if fresh, err := fleet.Chooser(ctx, r.live); err != nil || fresh.For(m) != nil {
			return ctrl.Result{}, err
		}
	}
	return ctrl.Result{}, fleet.IgnoreStale(fleet.ApplyStatus(ctx, r.client, m, "assignment", status))
}

func (r reconciler) choose(ctx context.Context, m *v1alpha3.Machine) (assign.Choice, error) {
	chooser, err := fleet.Chooser(ctx, r.client)
	c := chooser.For(m)
	if c == nil {
		return assign.VersionFor(m, nil, nil), err
	}
	versions, err := fleet.VersionsNamedAfter(ctx, r.client, c.Name)
	return assign.VersionFor(m, c, assign.HistoryOf(c, versions)), err
}

// statusFor returns the fields that this package owns, and whether the Machine has them otherwise.
func statusFor(m *v1alpha3.Machine, choice assign.Choice) (status v1alpha3.MachineStatus, changed bool) {
	pending := metav1.Condition{
		Type: v1alpha3.MachineConditionConfigurationPending, Status: metav1.ConditionTrue,
		Reason: choice.Reason, Message: brief.Clip(choice.Message, 1000), ObservedGeneration: m.Generation,
	}
	if v := choice.Version; v != nil {
		pending.Status = metav1.ConditionFalse
		name, number := assign.SplitVersionName(v.Name)
		status.DesiredConfiguration = &v1alpha3.MachineConfigurationRefStatus{Name: name, Version: number, VersionName: v.Name, UID: v.UID}
	}
	changed = fleet.Stamp(&pending, m.Status.Conditions)
	status.Conditions = []metav1.Condition{pending}
	return status, changed || !equality.Semantic.DeepEqual(status.DesiredConfiguration, m.Status.DesiredConfiguration)
}
