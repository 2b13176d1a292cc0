package agent

import (
	"context"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/berth-project/berth/internal/controllerlink"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/status"
)

// step is one named piece of work. It is safe to repeat, and quick when its work is already done.
type step struct {
	name string
	// title is for people. A step without one is routine, and is mentioned only if it fails.
	title string
	// reason is given to a failure that has no more exact one.
	reason string
	run    func(context.Context) error
}

// attempt is how the last run of steps went, and when the next is due.
type attempt struct {
	// running is the title of the step under way.
	running string
	// problem stands until its step passes, so that retries do not make the Machine's status flicker.
	problem    *status.Problem
	failedStep string
	pause      time.Duration
	retryAt    time.Time
	// seen is what the attempt started from. An edit is worth trying at once.
	seen revision
	// free is the disk's free space after the failure.
	free uint64
}

// revision changes with each edit of the Machine or of the cluster's defaults, and with the version that it is given.
type revision struct {
	uid        types.UID
	generation int64
	settings   string
	version    types.UID
	unassigned string
}

// revision is zero while the Machine is not known.
func (d *daemon) revision() revision {
	m := d.link.Machine()
	if m == nil {
		return revision{}
	}
	return revision{m.UID, m.Generation, d.link.SettingsRevision(), desiredUID(m), unassigned(m)}
}

func (a *attempt) due(asked bool, now revision, free uint64) bool {
	if asked || a.problem == nil || (now != revision{} && a.seen != now) {
		a.seen, a.pause = now, 0
		return true
	}
	if a.problem.Reason == reasonDiskFull && free < a.free+fullBelow {
		// The same try would fill the owner's disk again, and end the same way.
		return time.Since(a.retryAt) > time.Hour
	}
	return !time.Now().Before(a.retryAt)
}

func (a *attempt) fail(stepName string, p *status.Problem, free uint64) {
	longest := 2 * time.Minute
	if p.Reason == reasonImageCorrupt || p.Reason == reasonChecksumMismatch {
		longest = 30 * time.Minute // Each try downloads the whole file again.
	}
	if p.Reason == string(enroll.ReasonAwaitingApproval) {
		longest = 20 * time.Second // Somebody may be standing by.
	}
	a.problem, a.failedStep, a.free = p, stepName, free
	a.pause = min(max(a.pause*3/2, time.Second), longest)
	a.retryAt = time.Now().Add(wait.Jitter(a.pause, 0.5))
}

// try runs steps in order until one fails.
func (d *daemon) try(ctx context.Context, steps []step) {
	a := &d.attempt
	defer func() { a.running = "" }()
	for _, s := range steps {
		started := time.Now()
		if s.title != "" {
			a.running = s.title
			d.board.beginStep(s.name, s.title)
			d.report()
		}
		err := s.run(ctx)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			a.fail(s.name, classify(err, s.reason), freeSpace(d.state))
			if wait := controllerlink.Appointment(err); wait > 0 {
				a.retryAt = time.Now().Add(wait)
			}
			return
		}
		if s.title != "" {
			d.board.endStep()
			d.tally.stepDone("Join", s.name, time.Since(started))
			// Steps that only lead up to the one that keeps failing would fill the log.
			if a.problem == nil || a.failedStep == s.name {
				slog.Info("step done", "step", s.name, "took", time.Since(started).Round(time.Millisecond))
			}
		}
		if a.failedStep == s.name {
			a.problem, a.failedStep = nil, ""
		}
	}
	a.problem, a.failedStep = nil, ""
}
