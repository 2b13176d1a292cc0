package lab

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Watch calls see with all the objects that match, as they are now and after every change, until stop returns. Unlike
// a poll it misses no state. list is an empty list of T's kind.
func Watch[T client.Object](t testing.TB, c *Cluster, list client.ObjectList, match client.ListOption, see func([]T)) (stop func()) {
	t.Helper()
	watcher, err := client.NewWithWatch(c.Config, client.Options{Scheme: c.Client.Scheme()})
	must(t, err)
	must(t, watcher.List(t.Context(), list, match))
	all := map[client.ObjectKey]T{}
	must(t, meta.EachListItem(list, func(item runtime.Object) error {
		all[client.ObjectKeyFromObject(item.(T))] = item.(T)
		return nil
	}))
	see(slices.Collect(maps.Values(all)))

	ctx, cancel := context.WithCancel(t.Context())
	events, err := watcher.Watch(ctx, list, match, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.GetResourceVersion()}})
	var running sync.WaitGroup
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	must(t, err)
	running.Go(func() {
		defer events.Stop()
		for event := range events.ResultChan() {
			object, ok := event.Object.(T)
			if !ok {
				break
			}
			key := client.ObjectKeyFromObject(object)
			if all[key] = object; event.Type == watch.Deleted {
				delete(all, key)
			}
			see(slices.Collect(maps.Values(all)))
		}
		if ctx.Err() == nil {
			t.Errorf("lab: the watch of a %T ended early", list)
		}
	})
	return stop
}
