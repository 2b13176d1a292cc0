package fleet

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
)

// pausePerMachine makes a pass over any fleet take the same share of a core: ten times the work comes a tenth as often.
const pausePerMachine = 500 * time.Microsecond

// Pace gathers a burst of events into one pass of a reconciler that looks at the whole fleet.
type Pace struct {
	Least    time.Duration
	machines atomic.Int64
}

// Count notes how many Machines a pass has looked at.
func (p *Pace) Count(machines int) { p.machines.Store(int64(machines)) }

// Pause is the time from an event to the pass that follows it.
func (p *Pace) Pause() time.Duration {
	return max(p.Least, time.Duration(p.machines.Load())*pausePerMachine)
}

// Gather queues, after the pause, the requests that an object gives rise to.
func (p *Pace) Gather(requests func(client.Object) []ctrl.Request) handler.EventHandler {
	type queue = workqueue.TypedRateLimitingInterface[ctrl.Request]
	soon := func(o client.Object, q queue) {
		for _, request := range requests(o) {
			q.AddAfter(request, p.Pause())
		}
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) { soon(e.Object, q) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) { soon(e.ObjectNew, q) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) { soon(e.Object, q) },
	}
}

// Whole is for Gather, where one pass serves all objects.
func Whole(client.Object) []ctrl.Request { return []ctrl.Request{{}} }
