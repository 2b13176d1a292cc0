package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/checkpoint"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/operation"
)

const (
	// liveSettle caps the settling time of a change that restarts nothing.
	liveSettle = 5 * time.Second
	// startGrace is how long a node that has just started may take to show that it is well.
	startGrace = time.Minute
)

// repave is what a NodeRepave has found out, step by step.
type repave struct {
	// Next is set once all that it needs is on disk.
	Next       *commit             `json:"next,omitempty"`
	Disruption v1alpha3.Disruption `json:"disruption,omitempty"`
	// WasWell and HadDNS are how the node was before. What was already wrong is not held against the new settings.
	WasWell bool `json:"wasWell,omitempty"`
	HadDNS  bool `json:"hadDNS,omitempty"`
	// Begun says that the node may have been disturbed, so that those two are not to be looked at again.
	Begun bool `json:"begun,omitempty"`
}

// checkBudgets asks for each eviction as a dry run, so that a node that cannot be emptied is not emptied by half.
func (r *runner) checkBudgets(ctx context.Context) error {
	if err := r.checkWindow(); err != nil || !r.hasNode() {
		return err
	}
	pods, err := r.machine.node.Pods(ctx)
	if err != nil {
		return err
	}
	now := r.link.Now()
	for _, pod := range podsToDrain(pods, r.machine.ready(), now, now) {
		if err := r.machine.node.TryEvict(ctx, &pod); err != nil && !apierrors.IsConflict(err) {
			return fmt.Errorf("pod %s/%s cannot be evicted: %s", pod.Namespace, pod.Name, evictionRefusal(err))
		}
	}
	return nil
}

// switching reports whether the machine may have been stopped for a switch that is about to go on.
func (r *runner) switching() bool {
	e := r.journal.Current
	return e != nil && e.Progress.Step == operation.SwitchNode && e.Repave.Begun && r.machine.committed != nil && !r.machine.updating()
}

// switchNode commits what was staged, together with the way back. The machine is stopped first, so that the slot that
// runs is always the committed one.
func (r *runner) switchNode(ctx context.Context) error {
	m := &r.machine
	if u := m.committed.Update; u != nil && u.Operation == r.journal.Current.UID {
		return nil
	}
	if err := r.beginSwitch(ctx); err != nil {
		return err
	}
	e := r.journal.Current
	next, previous := *e.Repave.Next, *m.committed
	previous.Update = nil
	next.Update = &update{
		Operation: e.UID, Phase: onProbation, Name: next.Configuration.String(), Disruption: e.Repave.Disruption, Previous: &previous,
		Settle: e.Parameters.Settle, HealthTimeout: e.Parameters.HealthTimeout, WasWell: e.Repave.WasWell, HadDNS: e.Repave.HadDNS,
	}
	var err error
	switch e.Repave.Disruption {
	case v1alpha3.DisruptionRepave:
		if err = m.stop(ctx); err == nil {
			err = checkpoint.Save(r.state.Root(), r.state.Checkpoint())
		}
		if err == nil {
			err = checkpoint.ClearKubelet(r.state.Root())
		}
	case v1alpha3.DisruptionRestart:
		err = checkpoint.SaveKubelet(r.state.Root(), r.state.Checkpoint())
	default:
		next.Update.Settle = min(next.Update.Settle, liveSettle)
	}
	if err == nil {
		next.Update.Began = time.Now()
		err = m.replace(ctx, next)
	}
	if err != nil && ctx.Err() == nil {
		// Trying again would stop the node again. The loop starts it as it was.
		r.changed()
		return failed(reasonSwitchFailed, "the machine keeps its settings: %v", err)
	}
	r.gate = gate{}
	return err
}

func (r *runner) beginSwitch(ctx context.Context) error {
	e := r.journal.Current
	if e.Repave.Begun {
		return nil
	}
	if err := r.checkWindow(); err != nil && !e.Parameters.Drain {
		return err
	}
	m := &r.machine
	answers := m.alive() && m.silentSince.IsZero() && m.upkeepErr == nil
	// A Node that has been deleted to order this repave is not Ready either.
	well := answers && (m.ready() || (m.node.Known() && m.node.Latest() == nil))
	justStarted := m.starting() || !m.node.Known() || (answers && time.Since(m.running.Started(node.KubeletUnit)) < startGrace)
	if !well && justStarted && time.Since(r.stepSince) < startGrace {
		return errors.New("waiting for the node to finish starting, to see how it is before the switch")
	}
	well = well && m.lacks == nil && m.running.TrySandbox(ctx, m.committed.Spec) == nil
	// The drain may have taken the cluster's only DNS pod away, which the local cache would hide for a while.
	uncached := m.committed.Spec
	uncached.LocalDNS = nil
	hadDNS := m.alive() && m.running.AskDNS(ctx, uncached) == nil && m.running.AskDNS(ctx, m.committed.Spec) == nil
	if err := r.announceSwitch(ctx); err != nil {
		return err
	}
	return r.update(func(e *entry) { e.Repave.Begun, e.Repave.HadDNS, e.Repave.WasWell = true, hadDNS, well })
}

// announceSwitch settles, by compare-and-swap, the race with a cancellation. So the controller knows of an operation at
// an earlier step that its node has not been stopped.
func (r *runner) announceSwitch(ctx context.Context) error {
	op, err := r.standingOrder(ctx)
	if err != nil {
		return err
	}
	p := r.journal.Current.Progress
	p.Message = r.activity
	return r.write(ctx, op, p)
}

// confirmNode only waits. The verdict is the loop's, which needs neither the journal nor the cluster for it.
func (r *runner) confirmNode(context.Context) error {
	switch u := r.machine.committed.Update; {
	case u == nil || u.Operation != r.journal.Current.UID:
		return failed(reasonNoRecord, "the host has no record of the switch")
	case u.Phase == over:
		return u.Outcome
	case u.Phase == onProbation && r.gate.waiting == "":
		return errors.New("trying " + u.Name)
	case u.Phase == onProbation:
		return fmt.Errorf("trying %s: %s", u.Name, r.gate.waiting)
	default:
		return errors.New("going back, because " + u.Outcome.Message)
	}
}
