package controllerlink

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/tools/cache"
)

func named(name string) fields.Selector { return fields.OneTermEqualSelector("metadata.name", name) }

// follow calls seen with all the objects that match, once they are first known and after each change. It reconnects
// by itself, and calls seen no more once stop has returned.
func follow[T any, PT object[T], PL runtime.Object](
	ctx context.Context, client *gentype.ClientWithList[PT, PL], match fields.Selector, seen func([]PT),
) (stop func()) {
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			opts.FieldSelector = match.String()
			return client.List(ctx, opts)
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			opts.FieldSelector = match.String()
			return client.Watch(ctx, opts)
		},
	}
	store := cache.NewUndeltaStore(func(items []any) {
		objects := make([]PT, len(items))
		for i, item := range items {
			objects[i] = item.(PT)
		}
		seen(objects)
	}, cache.MetaNamespaceKeyFunc)

	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { cache.NewReflector(source, PT(new(T)), store, 0).RunWithContext(ctx) })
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
