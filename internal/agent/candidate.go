package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/fetch"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/operation"
)

// A new build becomes the agent in the same way whether an AgentUpgrade or a package brought it: it is put beside the
// agent as the candidate, passes a trial, and takes the agent's place. The two differ only in where they save the record.

// maxTrials bounds the trials of an agent that takes its supervisor, or the whole host, down with it.
const maxTrials = 3

// upgrade is the record of how far a candidate has come.
type upgrade struct {
	// SHA256 is that of the new program.
	SHA256 string `json:"sha256,omitempty"`
	Trials int    `json:"trials,omitempty"`
	// Switches counts the times that the agent has exited for the new one to start.
	Switches int `json:"switches,omitempty"`
	// Verdict is that of the last trial, if it came to an end.
	Verdict *verdict `json:"verdict,omitempty"`
}

func (u upgrade) passed() bool { return u.Verdict != nil && u.Verdict.Passed }

// rejection is the error that ends a candidate's chances. fault completes the sentence "the new agent …".
type rejection struct{ reason, fault string }

func (r *rejection) Error() string { return "the new agent " + r.fault }

// tryCandidate is for one that has not passed. Unless it fails, it has set the handover to a trial.
func (d *daemon) tryCandidate(ctx context.Context, u upgrade, save func(upgrade) error) error {
	if _, err := d.link.GetMachine(ctx); err != nil {
		if u.Verdict != nil && u.Verdict.CutOff {
			// Nobody can reach the cluster, so that says nothing about the new agent.
			err = errors.Join(err, save(upgrade{SHA256: u.SHA256}))
		}
		return fmt.Errorf("waiting for the cluster, without which the new agent cannot be judged: %w", err)
	}
	switch {
	case u.Verdict != nil:
		return &rejection{operation.ReasonRolledBack, u.Verdict.Fault}
	case u.Trials >= maxTrials:
		return &rejection{operation.ReasonRolledBack, fmt.Sprintf("had its trial cut short %d times", u.Trials)}
	}
	u.Trials++
	if err := save(u); err != nil {
		return err
	}
	// The new agent must be able to renew its token, if the old one can.
	mode := trialPlain
	if d.link.Renew(ctx) == nil {
		mode = trialRenew
	}
	d.handover = func(ctx context.Context) error {
		slog.Info("handing the host to the new agent, for a trial")
		u.Verdict = new(runTrial(ctx, d.state, mode))
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		lock, err := lockHost(ctx)
		if err != nil {
			return err
		}
		defer lock.Close()
		return save(u)
	}
	return nil
}

// switchToCandidate is for one that has passed and does not run yet. Unless it fails, it has set the handover to exit.
func (d *daemon) switchToCandidate(u upgrade, save func(upgrade) error) error {
	if installed, _ := fetch.Sum(d.state.Binary()); installed != u.SHA256 {
		if candidate, _ := fetch.Sum(d.state.Candidate()); candidate != u.SHA256 {
			return &rejection{operation.ReasonRolledBack, "had its file changed after its trial"}
		}
		if err := durable.Rename(d.state.Candidate(), d.state.Binary()); err != nil {
			return err
		}
	}
	if u.Switches >= maxTrials {
		return &rejection{reasonSwitchFailed, "is installed, but " + hostpath.AgentUnit + " runs another program"}
	}
	u.Switches++
	if err := save(u); err != nil {
		return err
	}
	d.handover = func(context.Context) error { return errExit }
	return nil
}
