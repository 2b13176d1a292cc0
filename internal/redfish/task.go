package redfish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	schema "github.com/stmcginnis/gofish/redfish"
)

const (
	taskTimeout = 5 * time.Minute
	// taskGrace is how long a new task may be missing.
	taskGrace = 15 * time.Second
)

var errStillWaiting = errors.New("the time is up")

// await asks until the answer is yes or a final error, quickly at first. After limit it returns the passing error
// of the last try, or else errStillWaiting.
func await(ctx context.Context, limit time.Duration, done func() (bool, error)) error {
	deadline := time.Now().Add(limit)
	for pause := 25 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		ok, err := done()
		if ok && err == nil || err != nil && !Passing(err) {
			return err
		}
		if time.Now().After(deadline) {
			return cmp.Or(err, errStillWaiting)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return cmp.Or(err, fmt.Errorf("%w: %w", ErrNoAnswer, ctx.Err()))
		}
	}
}

// task is a Task or a Job.
type task struct {
	TaskState  schema.TaskState
	JobState   schema.TaskState
	TaskStatus string
	Messages   []message
}

// finish waits for the task, if answer started one. A task that cannot be found is no error: the caller reads the
// result in any case.
func (s *Session) finish(ctx context.Context, answer *response) error {
	var first task
	_ = answer.decode(&first) // The body is optional.
	link := answer.created()
	if link == "" || answer.status != http.StatusAccepted && first.TaskState == "" {
		return nil
	}
	missingUntil := time.Now().Add(taskGrace)
	var outcome error
	err := await(ctx, taskTimeout, func() (bool, error) {
		answer, err := s.do(ctx, request{method: http.MethodGet, link: link})
		if absent(err) {
			return time.Now().After(missingUntil), nil
		}
		// A task monitor ends by giving the answer that the request would have had. Asking again changes nothing.
		if failed, ok := errors.AsType[*answerError](err); ok && hasStatus(err, http.StatusBadRequest, http.StatusConflict, http.StatusInternalServerError) {
			failed.kind, outcome = kindOf(failed), failed
			return true, nil
		}
		if err != nil {
			return false, err
		}
		missingUntil = time.Time{}
		var t task
		_ = answer.decode(&t)
		switch state := cmp.Or(t.TaskState, t.JobState); {
		case state == "":
			return answer.status != http.StatusAccepted, nil
		case t.failed(state):
			outcome = s.explain("its task ended as "+s.quote(string(state)), 0, t.Messages)
			return true, nil
		default:
			return state == schema.CompletedTaskState, nil
		}
	})
	if errors.Is(err, errStillWaiting) {
		return fmt.Errorf("%w: its task is still running after %v", ErrNoAnswer, taskTimeout)
	}
	return cmp.Or(err, outcome)
}

func (t task) failed(state schema.TaskState) bool {
	switch state {
	case schema.ExceptionTaskState, schema.KilledTaskState, schema.CancelledTaskState, "Failed", "CompletedWithErrors":
		return true
	}
	return state == schema.CompletedTaskState && t.TaskStatus == "Critical"
}
