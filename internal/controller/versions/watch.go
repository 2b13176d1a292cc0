package versions

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/fleet"
)

const (
	// gather is the least time for which changes to Machines are collected, so that thousands of them cost a few writes.
	gather = 250 * time.Millisecond
	// workers is high so that configurations that wait for a dead registry hold up no other.
	workers = 64
)

type queue = workqueue.TypedRateLimitingInterface[ctrl.Request]

func requestFor(name string) ctrl.Request {
	return ctrl.Request{NamespacedName: client.ObjectKey{Name: name}}
}

func (r reconciler) watch(mgr ctrl.Manager) *builder.Builder {
	parent := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, v client.Object) []ctrl.Request {
		if name, _ := assign.SplitVersionName(v.GetName()); name != "" {
			return []ctrl.Request{requestFor(name)}
		}
		return nil
	})
	machines := handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, q queue) { r.touch(ctx, q, e.Object) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q queue) { r.touch(ctx, q, e.ObjectOld, e.ObjectNew) },
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q queue) { r.touch(ctx, q, e.Object) },
	}
	return ctrl.NewControllerManagedBy(mgr).Named("versions").WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		For(&v1alpha3.MachineConfiguration{}, builder.WithPredicates(fleet.ChangesIn(ordersIn))).
		// An edit of one configuration can hand its Machines to any other.
		Watches(&v1alpha3.MachineConfiguration{}, handler.EnqueueRequestsFromMapFunc(r.all), builder.WithPredicates(fleet.ChangesIn(revisionOf))).
		Watches(&v1alpha3.MachineConfigurationVersion{}, parent, builder.WithPredicates(fleet.ChangesIn(standingOf))).
		Watches(&v1alpha3.Machine{}, machines, builder.WithPredicates(fleet.ChangesIn(tiesOf)))
}

func (r reconciler) chooser(ctx context.Context) assign.Chooser {
	chooser, err := fleet.Chooser(ctx, r.client)
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "cannot list the configurations")
	}
	return chooser
}

func (r reconciler) all(ctx context.Context, _ client.Object) (requests []ctrl.Request) {
	for _, c := range r.chooser(ctx) {
		requests = append(requests, requestFor(c.Name))
	}
	return requests
}

// touch queues the configurations that Machines have to do with.
func (r reconciler) touch(ctx context.Context, q queue, machines ...client.Object) {
	chooser := r.chooser(ctx)
	for _, o := range machines {
		m := o.(*v1alpha3.Machine)
		if c := chooser.For(m); c != nil {
			q.AddAfter(requestFor(c.Name), r.pace.Pause())
		}
		for _, ref := range []*v1alpha3.MachineConfigurationRefStatus{m.Status.Configuration, m.Status.DesiredConfiguration} {
			if ref != nil {
				q.AddAfter(requestFor(ref.Name), r.pace.Pause())
			}
		}
	}
}

// These are the parts of each kind that bear on versions.
type (
	revision struct {
		uid        types.UID
		generation int64
	}
	standing struct {
		revision
		labels           map[string]string
		owners           []metav1.OwnerReference
		deployed, failed bool
	}
	ties struct {
		labels           map[string]string
		ref              *v1alpha3.MachineConfigurationRef
		running, desired *v1alpha3.MachineConfigurationRefStatus
		host, joined     bool
	}
)

func revisionOf(o client.Object) revision { return revision{o.GetUID(), o.GetGeneration()} }

func ordersIn(c *v1alpha3.MachineConfiguration) v1alpha3.MachineConfigurationStatus {
	return v1alpha3.MachineConfigurationStatus{LatestVersion: c.Status.LatestVersion, TargetVersion: c.Status.TargetVersion, Control: c.Status.Control}
}

func standingOf(v *v1alpha3.MachineConfigurationVersion) standing {
	return standing{revisionOf(v), v.Labels, v.OwnerReferences, v.Status.Deployed, assign.Failed(v)}
}

func tiesOf(m *v1alpha3.Machine) ties {
	return ties{m.Labels, m.Spec.ConfigurationRef, m.Status.Configuration, m.Status.DesiredConfiguration, assign.HasHost(m), assign.HasJoined(m)}
}
