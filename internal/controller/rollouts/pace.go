package rollouts

import (
	"context"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
)

// pace gathers a burst of events into one pass, and for longer where a pass costs more.
type pace struct{ lastPass atomic.Int64 }

func (p *pace) took(d time.Duration) { p.lastPass.Store(int64(d)) }

// pause keeps planning to about a tenth of one core.
func (p *pace) pause() time.Duration {
	const least, most = 200 * time.Millisecond, 3 * time.Second
	return min(max(10*time.Duration(p.lastPass.Load()), least), most)
}

func (p *pace) watch(mgr ctrl.Manager) *builder.Builder {
	type queue = workqueue.TypedRateLimitingInterface[ctrl.Request]
	soon := func(q queue) { q.AddAfter(ctrl.Request{}, p.pause()) }
	changes := handler.Funcs{
		CreateFunc: func(_ context.Context, _ event.CreateEvent, q queue) { soon(q) },
		UpdateFunc: func(_ context.Context, _ event.UpdateEvent, q queue) { soon(q) },
		DeleteFunc: func(_ context.Context, _ event.DeleteEvent, q queue) { soon(q) },
	}
	readiness := func(n *corev1.Node) corev1.ConditionStatus { return fleet.Readiness(n).Status }
	return ctrl.NewControllerManagedBy(mgr).Named("rollouts").
		Watches(&v1alpha3.MachineConfiguration{}, changes).
		Watches(&v1alpha3.MachineConfigurationVersion{}, changes).
		Watches(&v1alpha3.Machine{}, changes).
		Watches(&v1alpha3.MachineOperation{}, changes).
		Watches(&corev1.Node{}, changes, builder.WithPredicates(fleet.ChangesIn(readiness)))
}
