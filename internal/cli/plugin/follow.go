package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/berth-project/berth/api/v1alpha3"
)

const (
	// watchSeconds has the server end a watch before requestTimeout does, which is left to catch dead connections.
	watchSeconds = 25
	retryPause   = 500 * time.Millisecond
)

// errGoesOn marks a wait that ended before its operation did.
var errGoesOn = errors.New("the operation goes on")

// follower keeps up with one operation.
type follower struct {
	cluster  *cluster
	progress *progress
	// op is the last state seen, and version the point from which a watch misses nothing.
	op      *v1alpha3.MachineOperation
	version string
	// deleted means that op is the state in which it was deleted, and vanished that this state cannot be known.
	deleted, vanished bool
	// watched is set once a watch was allowed. After that a refusal may be that of an API server that is starting.
	watched bool
}

// follow shows an operation's progress to its end. It returns the last state seen, and an error unless that is Complete.
func (o *order) follow(ctx context.Context, c *cluster, op *v1alpha3.MachineOperation) (*v1alpha3.MachineOperation, error) {
	f := follower{cluster: c, progress: newProgress(o.cmd.ErrOrStderr()), op: op, version: op.ResourceVersion}
	err := f.run(ctx)
	f.progress.erase()

	switch op = f.op; {
	case op.Status.Phase == v1alpha3.OperationPhaseComplete:
		return op, nil
	case op.Status.Phase == v1alpha3.OperationPhaseFailed:
		reason := ""
		if completed := meta.FindStatusCondition(op.Status.Conditions, v1alpha3.MachineOperationConditionCompleted); completed != nil {
			reason = " (" + completed.Reason + ")"
		}
		return op, fmt.Errorf("%s failed%s: %s", title(op), reason, summary(op))
	case f.cleansUp() && !f.over():
		return op, fmt.Errorf("%s was cancelled, and the BMC is still being put in order. To wait for that:\n  %s",
			title(op), o.kubectl("wait", "--for", "delete", "--timeout", "1h", operationRef(op)))
	case f.deleted || f.cleansUp():
		return op, fmt.Errorf("%s was cancelled: somebody deleted %s. Work that has begun stops at its next safe step", title(op), operationRef(op))
	case f.vanished:
		return op, fmt.Errorf("%s was deleted while the cluster was out of reach, so its result is unknown. Its events may tell:\n  %s",
			operationRef(op), o.kubectl("get", "events", "-A", "--field-selector", "involvedObject.name="+op.Name))
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		err = fmt.Errorf("stopped waiting after %s (--timeout)", o.timeout)
	case ctx.Err() != nil:
		err = errors.New("stopped waiting")
	}
	return op, fmt.Errorf("%w; %w\nTo follow it:\n  %s\nTo cancel it:\n  %s", err, errGoesOn,
		o.kubectl("get", operationRef(op), "--watch"), o.kubectl("delete", operationRef(op)))
}

func (f *follower) over() bool { return f.op.Status.IsTerminal() || f.deleted || f.vanished }

// cleansUp reports whether the operation was deleted, and stays until its media is ejected.
func (f *follower) cleansUp() bool {
	return f.op.DeletionTimestamp != nil && slices.Contains(f.op.Finalizers, v1alpha3.FinalizerBootMedia)
}

func (f *follower) run(ctx context.Context) error {
	for {
		err := f.round(ctx)
		switch {
		case f.over() || ctx.Err() != nil:
			return nil
		case apierrors.IsForbidden(err) && !f.watched:
			return err
		case err != nil && !isExpired(err):
			f.progress.outage(err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(retryPause):
		}
	}
}

// round reads the operation, then watches it for as long as one watch lasts.
func (f *follower) round(ctx context.Context) error {
	options := metav1.ListOptions{FieldSelector: "metadata.name=" + f.op.Name}
	list, err := listAs[v1alpha3.MachineOperationList](ctx, f.cluster.operations(), options)
	if err != nil {
		return err
	}
	exists := len(list.Items) == 1 && list.Items[0].UID == f.op.UID
	if exists {
		f.version = list.ResourceVersion
		if f.see(&list.Items[0]); f.over() {
			return nil
		}
	}
	// If it is gone, as it soon is with a TTL of 0, a watch from the last version seen replays how it ended.
	options.ResourceVersion, options.AllowWatchBookmarks, options.TimeoutSeconds = f.version, true, new(int64(watchSeconds))
	w, err := f.cluster.operations().Watch(ctx, options)
	if err == nil {
		defer w.Stop()
		f.watched = true
		err = f.receive(w)
	}
	f.vanished = !exists && ctx.Err() == nil && (err == nil || isExpired(err))
	return err
}

func (f *follower) receive(w watch.Interface) error {
	clock := time.NewTicker(time.Second)
	defer clock.Stop()
	for !f.over() {
		select {
		case <-clock.C:
			f.progress.draw()
		case event, open := <-w.ResultChan():
			if !open {
				return nil
			}
			u, ok := event.Object.(*unstructured.Unstructured)
			if !ok || event.Type == watch.Error {
				return apierrors.FromObject(event.Object)
			}
			op, err := decode[v1alpha3.MachineOperation](u)
			if err != nil {
				return err
			}
			if f.version = op.ResourceVersion; op.UID == f.op.UID {
				f.see(op)
				f.deleted = f.deleted || event.Type == watch.Deleted
			}
		}
	}
	return nil
}

func (f *follower) see(op *v1alpha3.MachineOperation) {
	known := f.cleansUp()
	f.op = op
	f.deleted = op.DeletionTimestamp != nil && !f.cleansUp()
	if f.cleansUp() && !known && !op.Status.IsTerminal() {
		f.progress.keep("Somebody deleted " + operationRef(op) + ". It stays until the media is ejected and the host boots from its disk.")
	}
	f.progress.show(op)
}

func isExpired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }
