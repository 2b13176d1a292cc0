package controllerlink

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"
)

func named(name string) fields.Selector { return fields.OneTermEqualSelector("metadata.name", name) }

// follow calls seen with all the objects that match, once they are first known and after each change. It reconnects
// by itself, and calls seen no more once stop has returned.
func (r resource[T]) follow(ctx context.Context, match fields.Selector, seen func([]*T)) (stop func()) {
	store := cache.NewUndeltaStore(func(items []any) {
		objects := make([]*T, len(items))
		for i, item := range items {
			objects[i] = item.(*T)
		}
		seen(objects)
	}, cache.MetaNamespaceKeyFunc)
	reflector := cache.NewReflector(cache.NewListWatchFromClient(r.client, r.name, r.namespace, match), new(T), store, 0)

	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { reflector.RunWithContext(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// only returns the one object that a name selects, or nil.
func only[T any](objects []*T) *T {
	if len(objects) == 0 {
		return nil
	}
	return objects[0]
}

func stopAll(stops ...func()) func() {
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}
