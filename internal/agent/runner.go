package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
)

// action carries out one step of an operation. It is safe to repeat, and returns:
//
//   - nil, when the step is done;
//   - an *outcome, to end the operation's work;
//   - any other error, which says what it is waiting for, to be run again until its deadline.
type action struct {
	title string
	run   func(context.Context) error
	// limit is the step's deadline, after which the operation fails for this reason. Zero leaves that to run.
	limit  time.Duration
	reason string
	// cancellable says that nothing is left half done if the operation is called off here.
	cancellable bool
}

// outcome is how an operation's work ended.
type outcome struct {
	Succeeded bool      `json:"succeeded"`
	Reason    string    `json:"reason"`
	Message   string    `json:"message"`
	At        time.Time `json:"at"`
}

func (o *outcome) Error() string { return o.Message }

func succeeded(format string, args ...any) *outcome {
	return &outcome{Succeeded: true, Reason: v1alpha3.ReasonSucceeded, Message: clip(fmt.Sprintf(format, args...))}
}

func failed(reason, format string, args ...any) *outcome {
	return &outcome{Reason: reason, Message: clip(fmt.Sprintf(format, args...))}
}

// runner takes the Machine's operations one at a time, and owns their journal, deadlines and log. It never sleeps:
// each pass of the daemon's loop takes the operation as far as it can go.
type runner struct {
	*daemon
	journal journal
	// stepSince is when the step's deadline began to count. It starts again with the agent, and while the API server
	// cannot be reached, so that an outage fails nothing.
	stepSince time.Time
	// activity is what the step is doing or waiting for.
	activity  string
	shownStep operation.Step
	shownAt   time.Time
	// preparing is set while the step Stage waits for a pull. failingSince is when that step first failed.
	preparing    *preparation
	failingSince time.Time
	// written is the operation as the last write left it, until the watch has caught up.
	written, writtenOver *v1alpha3.MachineOperation
}

func (r *runner) save(j journal) error {
	if err := withReserve(r.state, func() error { return journalFile(r.state).Save(&j) }); err != nil {
		return err
	}
	r.journal = j
	return nil
}

// update changes the current entry, on disk first.
func (r *runner) update(change func(*entry)) error {
	e := *r.journal.Current
	change(&e)
	return r.save(journal{Current: &e, Finished: r.journal.Finished})
}

// advance returns whether there is more to do soon.
func (r *runner) advance(ctx context.Context) bool {
	for ctx.Err() == nil && r.handover == nil {
		if r.journal.Current == nil {
			if begun, again := r.takeNext(ctx); !begun {
				return again
			}
		}
		if err := r.runStep(ctx); err != nil {
			if ctx.Err() == nil {
				r.show(ctx, err.Error())
			}
			return true
		}
	}
	return true
}

// runStep returns nil if the journal has moved on, and otherwise what it is waiting for.
func (r *runner) runStep(ctx context.Context) error {
	e := r.journal.Current
	step := e.Progress.Step
	act, known := r.actions()[step]
	if !known {
		return r.moveOn(failed(reasonUnknownStep, "this agent does not know the step %s, at which another left off", step))
	}
	if act.cancellable && r.calledOff(ctx) {
		return r.moveOn(cancelled(step))
	}
	if _, outage := r.link.Trouble(); r.stepSince.IsZero() || outage != nil {
		r.stepSince = time.Now()
	}
	if r.activity == "" {
		r.show(ctx, act.title)
	}

	err := act.run(ctx)
	if err == nil && act.cancellable && step != operation.Claim {
		err = r.confirmOrder(ctx)
	}
	end, ended := errors.AsType[*outcome](err)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err == nil || ended:
		return r.moveOn(end)
	case act.limit > 0 && time.Since(r.stepSince) > act.limit:
		return r.moveOn(failed(act.reason, "gave up after %s: %v", act.limit, err))
	}
	return err
}

// confirmOrder asks the cluster before a step that cannot be taken back. A drain goes on with the kubelet's
// credential, so it may have outlasted the agent's own view of the operation.
func (r *runner) confirmOrder(ctx context.Context) error {
	e := r.journal.Current
	steps := operation.Steps(e.Kind, e.Parameters)
	if r.actions()[steps[slices.Index(steps, e.Progress.Step)+1]].cancellable {
		return nil
	}
	_, err := r.standingOrder(ctx)
	return err
}

// standingOrder returns the current operation if the cluster still wants it.
func (r *runner) standingOrder(ctx context.Context) (*v1alpha3.MachineOperation, error) {
	op, err := r.fetch(ctx)
	switch {
	case err != nil && !r.disowned(err):
		return nil, fmt.Errorf("asking the cluster whether the operation still stands: %w", err)
	case err != nil || !wanted(op):
		return nil, cancelled(r.journal.Current.Progress.Step)
	}
	return op, nil
}

func cancelled(at operation.Step) *outcome {
	return failed(reasonCancelled, "the operation was cancelled at step %s", at)
}

// moveOn journals the next step. After an outcome, that is the first of those that end every operation.
func (r *runner) moveOn(end *outcome) error {
	e := r.journal.Current
	steps := operation.Steps(e.Kind, e.Parameters)
	next := slices.Index(steps, e.Progress.Step) + 1
	if end != nil {
		end.At = r.link.Now()
		next = max(next, slices.IndexFunc(steps, func(s operation.Step) bool { return s == operation.Uncordon || s == operation.Report }))
	}
	var after journal
	if next == len(steps) {
		after = r.journal.finish(e.result())
	} else {
		moved := *e
		moved.Progress.Step, moved.StepBegan, moved.Outcome = steps[next], r.link.Now(), cmp.Or(end, e.Outcome)
		after = journal{Current: &moved, Finished: r.journal.Finished}
	}
	if err := r.save(after); err != nil {
		if after.Current != nil && after.Current.Outcome == nil {
			return fmt.Errorf("cannot write the journal: %w", err)
		}
		// Only lifting the cordon and reporting are left, and a restart that repeats them does no harm.
		r.journal = after
	}
	took := max(r.link.Now().Sub(cmp.Or(e.StepBegan, e.Progress.Started, r.link.Now())), 0)
	if r.tally.stepDone(string(e.Kind), string(e.Progress.Step), took); after.Current == nil {
		r.tally.operationDone(string(e.Kind), e.Outcome.Reason)
	}
	log := slog.With("operation", e.Name, "step", e.Progress.Step, "took", took.Round(time.Millisecond))
	if end != nil {
		log = log.With("outcome", end.Reason, "message", end.Message)
	}
	log.Info("step done")
	r.endPreparation()
	if r.journal.Current == nil && e.Kind == v1alpha3.OperationNodeRepave {
		r.collected = false
		r.changed()
	}
	r.stepSince, r.failingSince, r.activity = time.Time{}, time.Time{}, ""
	return nil
}

// result is the final progress of an entry that has its outcome.
func (e *entry) result() operation.Progress {
	p := e.Progress
	p.Phase, p.Step, p.Reason, p.Message, p.Ended = v1alpha3.OperationPhaseFailed, "", e.Outcome.Reason, e.Outcome.Message, e.Outcome.At
	if e.Outcome.Succeeded {
		p.Phase = v1alpha3.OperationPhaseComplete
	}
	return p
}

// watched returns the current operation as last seen, or nil.
func (r *runner) watched() *v1alpha3.MachineOperation {
	for _, op := range r.link.Operations() {
		if op.UID == r.journal.Current.UID {
			return r.latest(op)
		}
	}
	return nil
}

func (r *runner) latest(watched *v1alpha3.MachineOperation) *v1alpha3.MachineOperation {
	if watched == r.writtenOver {
		return r.written
	}
	return watched
}

// fetch reads the current operation from the API server. It returns nil if that is gone.
func (r *runner) fetch(ctx context.Context) (*v1alpha3.MachineOperation, error) {
	e := r.journal.Current
	op, err := r.link.GetOperation(ctx, e.Name)
	if apierrors.IsNotFound(err) || (err == nil && op.UID != e.UID) {
		return nil, nil
	}
	return op, err
}

func wanted(op *v1alpha3.MachineOperation) bool {
	return op != nil && op.DeletionTimestamp == nil && !op.Status.IsTerminal()
}

// calledOff reports whether the operation was deleted, or ended by the controller. The watch alone is no proof.
func (r *runner) calledOff(ctx context.Context) bool {
	if wanted(r.watched()) && r.link.Machine() != nil {
		return false
	}
	op, err := r.fetch(ctx)
	return (err == nil && !wanted(op)) || r.disowned(err)
}

// write sets an operation's status, unless it already says that.
func (r *runner) write(ctx context.Context, op *v1alpha3.MachineOperation, p operation.Progress) error {
	status, have := p.Status(op), op.Status
	have.Conditions = slices.DeleteFunc(slices.Clone(have.Conditions), func(c metav1.Condition) bool {
		return c.Type != v1alpha3.MachineOperationConditionCompleted
	})
	if equality.Semantic.DeepEqual(have, status) {
		return nil
	}
	written, err := r.link.WriteOperation(ctx, op, status)
	if err == nil {
		if op != r.written {
			r.writtenOver = op
		}
		r.written = written
	}
	return err
}

// show says what the operation is doing, to the host and, if that is easy, to the cluster.
func (r *runner) show(ctx context.Context, activity string) {
	r.activity = clip(activity)
	r.report()
	p := r.journal.Current.Progress
	p.Message = r.activity
	// Only the claim may be the first to say InProgress, and the result needs no herald.
	if _, outage := r.link.Trouble(); outage != nil || p.Step == operation.Claim || p.Step == operation.Report {
		return
	}
	// Each write wakes the loop, so a message that keeps changing must not be written at once.
	if op := r.watched(); wanted(op) && (r.shownStep != p.Step || time.Since(r.shownAt) >= time.Second) {
		r.shownStep, r.shownAt = p.Step, time.Now()
		_ = r.write(ctx, op, p) // The next pass tries again.
	}
}
