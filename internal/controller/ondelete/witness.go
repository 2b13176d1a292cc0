package ondelete

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
)

// cordoned reports whether someone other than Berth has cordoned a Node.
func cordoned(n *corev1.Node) bool {
	return n.Spec.Unschedulable && n.Annotations[v1alpha3.AnnotationCordonedFor] == ""
}

type deletion struct {
	node     types.UID
	cordoned bool
}

// witness handles the events of Nodes. It keeps how each one ended, which the cache forgets.
type witness struct {
	cache client.Reader

	mu      sync.Mutex
	present map[types.UID]bool
	// seen holds, by Machine, the deletions that are yet to be acted on.
	seen map[string][]deletion
}

type queue = workqueue.TypedRateLimitingInterface[ctrl.Request]

func newWitness(cache client.Reader) *witness {
	return &witness{cache: cache, present: map[types.UID]bool{}, seen: map[string][]deletion{}}
}

func (w *witness) Generic(context.Context, event.GenericEvent, queue) {}

func (w *witness) Create(ctx context.Context, e event.CreateEvent, q queue) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.present[e.Object.GetUID()] = true
	w.queueOwner(ctx, e.Object, q)
}

func (w *witness) Update(ctx context.Context, e event.UpdateEvent, q queue) {
	switch before, after := e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node); {
	case before.UID != after.UID: // The watch was broken while the Node was deleted and registered again.
		w.Delete(ctx, event.DeleteEvent{Object: before}, q)
		w.Create(ctx, event.CreateEvent{Object: after}, q)
	case cordoned(before) != cordoned(after):
		w.queueOwner(ctx, after, q)
	}
}

func (w *witness) Delete(ctx context.Context, e event.DeleteEvent, q queue) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := e.Object.(*corev1.Node)
	delete(w.present, n.UID)
	if m := w.queueOwner(ctx, n, q); m != nil {
		w.seen[m.Name] = append(w.seen[m.Name], deletion{n.UID, cordoned(n) && !m.WasReset()})
	}
}

func (w *witness) queueOwner(ctx context.Context, n client.Object, q queue) *v1alpha3.Machine {
	m, err := fleet.Owner(ctx, w.cache, n.GetName())
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "cannot find the Machine of a Node", "node", n.GetName())
	}
	if m != nil {
		q.Add(ctrl.Request{NamespacedName: client.ObjectKeyFromObject(m)})
	}
	return m
}

// deletions returns those of a Machine's Nodes. A Node that was noted as cordoned and went unseen counts as cordoned.
func (w *witness) deletions(machine string, noted types.UID) []deletion {
	w.mu.Lock()
	defer w.mu.Unlock()
	all := slices.Clone(w.seen[machine])
	if noted != "" && !w.present[noted] && !slices.ContainsFunc(all, func(d deletion) bool { return d.node == noted }) {
		all = append(all, deletion{noted, true})
	}
	return all
}

func (w *witness) forget(machine string, done []deletion) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.seen[machine] = slices.DeleteFunc(w.seen[machine], func(d deletion) bool { return slices.Contains(done, d) }); len(w.seen[machine]) == 0 {
		delete(w.seen, machine)
	}
}
