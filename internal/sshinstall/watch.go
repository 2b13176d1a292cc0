package sshinstall

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/berth-project/berth/api/v1alpha3"
)

// The pause after a failure doubles from the first of these to the second.
const (
	firstPause = 5 * time.Second
	lastPause  = 10 * time.Minute
)

type watcher struct {
	*Installer
	log    *slog.Logger
	queue  workqueue.TypedDelayingInterface[string]
	pauses workqueue.TypedRateLimiter[string]
	// running holds the context.CancelCauseFunc of each attempt under way, by the Machine's name.
	running sync.Map
}

// Watch installs each chosen Machine that has never had a host, until ctx ends.
func (in *Installer) Watch(ctx context.Context, log *slog.Logger) error {
	w := &watcher{
		Installer: in, log: log, queue: workqueue.NewTypedDelayingQueue[string](),
		pauses: workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstPause, lastPause),
	}
	defer w.queue.ShutDown()
	_, err := in.view.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(o any) { w.tryNow(o.(*v1alpha3.Machine)) },
		UpdateFunc: func(before, after any) { w.changed(before.(*v1alpha3.Machine), after.(*v1alpha3.Machine)) },
		DeleteFunc: func(o any) {
			name, _ := cache.DeletionHandlingMetaNamespaceKeyFunc(o)
			w.abandon(name)
		},
	})
	if err == nil {
		err = in.view.start(ctx, in.Warn)
	}
	if err != nil {
		return err
	}
	log.Info("watching for Machines with spec.ssh")
	context.AfterFunc(ctx, w.queue.ShutDown)
	var workers sync.WaitGroup
	for range in.Parallel {
		workers.Go(func() {
			for name, over := w.queue.Get(); !over; name, over = w.queue.Get() {
				w.try(ctx, name)
				w.queue.Done(name)
			}
		})
	}
	workers.Wait()
	return nil
}

func (w *watcher) tryNow(m *v1alpha3.Machine) {
	if w.due(m) == nil {
		w.pauses.Forget(m.Name)
		w.queue.Add(m.Name)
	}
}

// changed answers people's edits, and not the status that an attempt writes itself.
func (w *watcher) changed(before, after *v1alpha3.Machine) {
	if before.UID != after.UID || after.DeletionTimestamp != nil {
		w.abandon(after.Name)
	}
	was, is := pinned(before), pinned(after)
	unpinned := was.Host != "" && is.Host == "" || was.Bastion != "" && is.Bastion == ""
	if before.UID != after.UID || before.Generation != after.Generation || unpinned || !maps.Equal(before.Annotations, after.Annotations) {
		w.tryNow(after)
	}
}

func (w *watcher) abandon(name string) {
	w.pauses.Forget(name)
	if cancel, ok := w.running.Load(name); ok {
		cancel.(context.CancelCauseFunc)(errGone)
	}
}

func (w *watcher) try(ctx context.Context, name string) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	w.running.Store(name, cancel)
	defer w.running.Delete(name)
	m := w.view.get(name)
	if ctx.Err() != nil || m == nil || w.due(m) != nil {
		w.pauses.Forget(name)
		return
	}
	log := w.log.With("machine", name)
	switch err := w.install(ctx, m, func(doing string) { log.Info(doing) }); {
	case err == nil:
		log.Info("the host has enrolled")
	case ctx.Err() != nil || errors.Is(err, errGone) || errors.As(err, new(passedOver)):
		log.Info("stopped", "cause", err)
	default:
		pause := wait.Jitter(w.pauses.When(name), 0.2)
		failure := Result{}.failed(err)
		log.Warn("failed", "reason", failure.Reason, "cause", failure.Message, "retryIn", pause.Round(time.Second))
		w.queue.AddAfter(name, pause)
		return
	}
	w.pauses.Forget(name)
}
