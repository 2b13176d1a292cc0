package agent

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/internal/platform"
	"github.com/berth-project/berth/internal/resolve"
)

const (
	// fetchRetryLimit is how long a pull or a download that keeps failing is tried again.
	fetchRetryLimit = time.Minute
	// switchRoom is for the checkpoint, and for the new machine's first writes.
	switchRoom = 128 << 20
)

// unfit lists the reasons that lie with what was to be installed, and not with this host or its link.
var unfit = []string{
	reasonInvalidSpec, reasonImageNotFound, reasonImageUnusable, reasonModuleUnusable, reasonVersionSkew,
	reasonDownloadNotFound, reasonDownloadUnusable, reasonChecksumMismatch, reasonChecksumMissing,
}

// preparation is the work of the step Stage. It lives in memory: after an interruption it begins again, and finds in
// the store what it had fetched.
type preparation struct {
	next       commit
	disruption v1alpha3.Disruption
	// fetch is nil if nothing is needed from outside.
	fetch *background
}

// background is a pull and its downloads. They change only the store, so the loop goes on tending the machine.
type background struct {
	began    time.Time
	cancel   func()
	done     chan struct{}
	progress atomic.Pointer[string]
	// contents and err may be read once done is closed.
	contents platform.Contents
	err      error
}

// stageNode gets all ready for the switch, while the node still serves.
func (r *runner) stageNode(ctx context.Context) error {
	if r.journal.Current.Repave.Next != nil {
		return r.checkWindow()
	}
	err := r.checkWindow()
	if err == nil {
		err = r.prepare(ctx)
	}
	if _, ended := errors.AsType[*outcome](err); err == nil || ended || r.preparing != nil {
		return err
	}
	p := classify(err, reasonStagingFailed)
	if r.failingSince.IsZero() {
		r.failingSince = time.Now()
	}
	// The controller has checked the template, so a field that does not resolve is this Machine's or the cluster's.
	_, mistyped := errors.AsType[resolve.Faults](err)
	switch {
	case slices.Contains(unfit, p.Reason) && !mistyped:
		return failed(operation.ReasonRejected, "nothing was changed (%s): %s", p.Reason, p.Message)
	case p.Reason == reasonDiskFull:
		r.dropLeftovers()
		r.collectLayers(ctx)
	case !p.NeedsPerson && time.Since(r.failingSince) < fetchRetryLimit:
		return err
	}
	return failed(operation.ReasonStagingFailed, "nothing was changed (%s): %s", p.Reason, p.Message)
}

// prepare leaves r.preparing set only while it waits for the background.
func (r *runner) prepare(ctx context.Context) (err error) {
	if r.preparing == nil {
		if r.preparing, err = r.beginPreparation(ctx); err != nil {
			return err
		}
	}
	p := r.preparing
	if p.fetch != nil {
		select {
		case <-p.fetch.done:
		default:
			return errors.New("fetching " + *p.fetch.progress.Load())
		}
	}
	defer r.endPreparation()
	switch {
	case p.fetch == nil:
		err = r.machine.checkDNS(ctx, p.next.Spec)
	case p.fetch.err != nil:
		if err = p.fetch.err; time.Since(p.fetch.began) > 2*fetchRetryLimit {
			r.failingSince = time.Time{} // A slow link that breaks now and then gets there in the end.
		}
	case p.disruption == v1alpha3.DisruptionRepave:
		p.next.Slot = idleSlot(r.machine.committed)
		err = r.stage(ctx, &p.next, p.fetch.contents)
	default:
		if p.next.KubernetesVersion, err = r.host.StageKubelet(ctx, &p.next.Spec, p.fetch.contents); err == nil {
			err = r.machine.checkDNS(ctx, p.next.Spec)
		}
	}
	if err != nil {
		return err
	}
	if p.disruption == v1alpha3.DisruptionRepave && freeSpace(r.state) < switchRoom {
		return newProblem(reasonDiskFull, needsPerson, "a switch needs %d MiB free in %s; free some space", switchRoom>>20, r.state)
	}
	return r.update(func(e *entry) {
		e.Repave = repave{Next: &p.next, Disruption: p.disruption}
		e.Parameters.Drain = e.Parameters.Drain && p.disruption == v1alpha3.DisruptionRepave
	})
}

func (r *runner) beginPreparation(ctx context.Context) (*preparation, error) {
	// The watch of the Machine may be behind that of its operations.
	m, err := r.link.GetMachine(ctx)
	if err != nil {
		return nil, err
	}
	now, asked := r.machine.committed, r.journal.Current.Parameters
	if waiting := unassigned(m); waiting != "" {
		return nil, errors.New(waiting)
	}
	if ref := m.Status.DesiredConfiguration; asked.Version != "" && (ref == nil || ref.VersionName != asked.Version) {
		return nil, failed(operation.ReasonSuperseded, "the Machine is no longer meant to run %s; nothing was changed", asked.Version)
	}
	desired, spec, err := r.wanted(ctx, m)
	if err == nil && desired.Ref != now.Configuration.Ref {
		err = r.update(func(e *entry) { e.Progress.Version = desired.Ref.VersionName })
	}
	if err != nil {
		return nil, err
	}
	p := &preparation{next: commit{Spec: spec, Configuration: desired}, disruption: v1alpha3.DisruptionRepave}
	if asked.UpTo != "" {
		p.disruption = disruption(now.diff(spec))
		// Only a repave that someone has asked for by itself follows a tag that has moved.
		if spec.ImageDigest == "" && spec.Image == now.Spec.Image {
			p.next.Spec.ImageDigest = now.Image.Digest
		}
	}
	switch {
	case p.disruption == "":
		return nil, succeeded("the machine already runs %s", desired)
	case asked.UpTo != "" && p.disruption.Exceeds(asked.UpTo):
		return nil, failed(operation.ReasonSuperseded, "the change takes a %s, and upTo allows only %s; nothing was changed", p.disruption, asked.UpTo)
	case p.disruption != v1alpha3.DisruptionRepave:
		if p.next = now.inPlace(desired, spec); !now.Spec.NeedsKubelet(spec, now.KubernetesVersion) {
			return p, nil
		}
	}
	if p.fetch, err = r.startFetch(ctx, p.next, p.disruption); err != nil {
		return nil, err
	}
	return p, nil
}

func (r *runner) startFetch(ctx context.Context, next commit, cost v1alpha3.Disruption) (*background, error) {
	apiServer, err := r.link.ServerVersion(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	b := &background{began: time.Now(), cancel: cancel, done: make(chan struct{})}
	show := func(text string) { b.progress.Store(&text) }
	show(next.Spec.Image)
	order := platform.Order{
		Spec: next.Spec, APIServer: apiServer, KeepModules: cost != v1alpha3.DisruptionRepave, HadModules: r.machine.committed.Spec.KernelModules, Show: show,
	}
	go func() {
		img, err := r.host.Pull(ctx, order)
		if err == nil {
			b.contents, err = r.host.Complete(ctx, order, img)
		}
		if b.err = err; err != nil && !classify(err, "").NeedsPerson {
			// The loop would try again at once.
			select {
			case <-ctx.Done():
			case <-time.After(5*time.Second - time.Since(b.began)):
			}
		}
		close(b.done)
		r.changed()
	}()
	return b, nil
}

// endPreparation returns once nothing is left running.
func (r *runner) endPreparation() {
	if p := r.preparing; p != nil && p.fetch != nil {
		p.fetch.cancel()
		<-p.fetch.done
	}
	r.preparing = nil
}

// checkWindow ends an operation that is too late to begin disturbing the node.
func (r *runner) checkWindow() error {
	if last := r.journal.Current.Parameters.NotAfter; !last.IsZero() && r.link.Now().After(last) {
		return failed(operation.ReasonWindowClosed, "the time for it ran out at %s; nothing was changed", last.UTC().Format(time.RFC3339))
	}
	return nil
}
