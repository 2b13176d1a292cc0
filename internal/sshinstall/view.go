package sshinstall

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"github.com/berth-project/berth/api/v1alpha3"
)

// view keeps up with the chosen Machines by one watch, however many hosts are waited for.
type view struct {
	source   *cache.ListWatch
	informer cache.SharedInformer
}

func newView(requests, watches dynamic.ResourceInterface, o Options) *view {
	narrow := func(options metav1.ListOptions) metav1.ListOptions {
		if options.LabelSelector = o.Selector; len(o.Names) == 1 {
			options.FieldSelector = "metadata.name=" + o.Names[0]
		}
		return options
	}
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return requests.List(ctx, narrow(options))
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return watches.Watch(ctx, narrow(options))
		},
	}
	return &view{source: source, informer: cache.NewSharedInformer(source, &unstructured.Unstructured{}, 0)}
}

// start returns once the view is complete. It is kept so until ctx ends; warn hears of each outage.
func (v *view) start(ctx context.Context, warn func(error)) error {
	// The informer would try for ever what is forbidden.
	if _, err := v.source.ListWithContext(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		return fmt.Errorf("list the Machines: %w", err)
	}
	probe, err := v.source.WatchWithContext(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("watch the Machines: %w", err)
	}
	probe.Stop()

	if err := v.informer.SetTransform(func(o any) (any, error) {
		u, ok := o.(*unstructured.Unstructured)
		if !ok {
			return o, nil
		}
		u.SetManagedFields(nil)
		return decode(u)
	}); err != nil {
		return err
	}
	if err := v.informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) {
		if ctx.Err() == nil {
			warn(fmt.Errorf("cannot follow the Machines just now: %w", err))
		}
	}); err != nil {
		return err
	}
	go v.informer.RunWithContext(ctx)
	cache.WaitForCacheSync(ctx.Done(), v.informer.HasSynced)
	return context.Cause(ctx)
}

// get returns nil if there is no such Machine. The result must not be changed.
func (v *view) get(name string) *v1alpha3.Machine {
	o, _, _ := v.informer.GetStore().GetByKey(name)
	m, _ := o.(*v1alpha3.Machine)
	return m
}

// await waits until a Machine passes a check, and returns the last state seen.
func (v *view) await(ctx context.Context, m *v1alpha3.Machine, check func(*v1alpha3.Machine) bool) (*v1alpha3.Machine, error) {
	for {
		now := v.get(m.Name)
		if now == nil || now.UID != m.UID {
			return m, errGone
		}
		if m = now; check(m) {
			return m, nil
		}
		select {
		case <-ctx.Done():
			return m, context.Cause(ctx)
		case <-time.After(200 * time.Millisecond):
		}
	}
}
