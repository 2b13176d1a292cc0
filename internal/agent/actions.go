package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/bootstrap"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/operation"
)

// The reasons for which an operation fails on the host. docs/troubleshooting.md explains each.
const (
	reasonCancelled      = "Cancelled"
	reasonDownloadFailed = "DownloadFailed"
	reasonDrainFailed    = "DrainFailed"
	reasonNotJoined      = "NotJoined"
	reasonNoRecord       = "NoRecord"
	reasonNotRebooted    = "NotRebooted"
	reasonResetFailed    = "ResetFailed"
	reasonSwitchFailed   = "SwitchFailed"
	reasonUnknownStep    = "UnknownStep"
	reasonUploadFailed   = "UploadFailed"
)

func (r *runner) actions() map[operation.Step]action {
	const cancellable = true
	return map[operation.Step]action{
		operation.Claim:          {"starting", r.claim, 0, "", cancellable},
		operation.Stage:          {"building the new node", r.stageNode, operation.StageLimit, operation.ReasonStagingFailed, cancellable},
		operation.CheckBudgets:   {"asking whether the pods may leave", r.checkBudgets, 10 * time.Second, operation.ReasonBlocked, cancellable},
		operation.Cordon:         {"cordoning the Node", r.cordon, 2 * time.Minute, reasonDrainFailed, cancellable},
		operation.Drain:          {"evicting pods", r.drain, 0, "", cancellable},
		operation.RestartMachine: {"stopping pods and restarting the machine", r.restartMachine, 15 * time.Minute, reasonMachineFailed, false},
		operation.RebootHost:     {"rebooting the host", r.rebootHost, 30 * time.Minute, reasonNotRebooted, false},
		operation.AwaitNode:      {"waiting for the Node to be Ready", r.awaitNode, 10 * time.Minute, reasonNodeNotReady, cancellable},
		operation.SwitchNode:     {"switching to the new node", r.switchNode, 2 * time.Minute, reasonSwitchFailed, false},
		operation.ConfirmNode:    {"trying the new node", r.confirmNode, 0, "", false},
		operation.Download:       {"downloading the new agent", r.download, 2 * time.Minute, reasonDownloadFailed, cancellable},
		operation.TryAgent:       {"trying the new agent", r.tryAgent, 10 * time.Minute, operation.ReasonRolledBack, cancellable},
		operation.SwitchAgent:    {"switching to the new agent", r.switchAgent, 2 * time.Minute, reasonSwitchFailed, false},
		operation.StopMachine:    {"stopping pods and the machine", r.machine.stop, 15 * time.Minute, reasonResetFailed, false},
		operation.UndoHost:       {"undoing Berth's changes to the host", r.undoHost, 2 * time.Minute, reasonResetFailed, false},
		operation.SendBundle:     {"collecting logs and state", r.sendSupportBundle, time.Minute, reasonUploadFailed, cancellable},
		operation.Uncordon:       {"lifting the cordon", r.uncordon, 0, "", false},
		operation.Report:         {"reporting the result", r.reportResult, 0, "", false},
	}
}

// leaving reports whether the host is being reset, and is past the point of return.
func (r *runner) leaving() bool {
	e := r.journal.Current
	return e != nil && e.Kind == v1alpha3.OperationAgentReset &&
		(e.Progress.Step == operation.StopMachine || e.Progress.Step == operation.UndoHost || (e.Outcome != nil && e.Outcome.Succeeded))
}

// holdsMachine reports whether the machine is meant to be down.
func (r *runner) holdsMachine() bool {
	return r.leaving() || (r.journal.Current != nil && r.journal.Current.Progress.Step == operation.RebootHost)
}

// claim settles, by compare-and-swap, the race with a deletion and with the controller's start deadline.
func (r *runner) claim(ctx context.Context) error {
	op := r.watched()
	if !wanted(op) {
		return errors.New("waiting to see the operation in the cluster")
	}
	if op.Status.Phase != v1alpha3.OperationPhaseInProgress && r.link.Now().After(operation.StartDeadline(op)) {
		return failed(operation.ReasonNotStarted, "the host could not start it before its deadline, and did nothing")
	}
	p := r.journal.Current.Progress
	p.Message = "starting"
	return r.write(ctx, op, p)
}

// restartMachine stops only the boot that it found. The daemon's loop starts the next.
func (r *runner) restartMachine(ctx context.Context) error {
	m := &r.machine
	boot, err := m.bootID(ctx)
	if err != nil {
		return err
	}
	if boot != "" && boot == r.journal.Current.MachineBoot {
		if err := m.stop(ctx); err != nil {
			return err
		}
	}
	m.keep(ctx)
	return nil
}

// rebootHost asks again and again within the boot that it found, which is harmless, and never in another.
func (r *runner) rebootHost(ctx context.Context) error {
	boot, err := r.host.BootID()
	if err != nil || boot != r.journal.Current.Progress.BootID {
		r.changed() // The machine is no longer held down.
		return err
	}
	if err := r.host.Reboot(ctx); err != nil {
		return err
	}
	return errors.New("the host is shutting down")
}

func (r *runner) awaitNode(ctx context.Context) error {
	m := &r.machine
	if m.observe(ctx); m.ready() && m.running.ID() != r.journal.Current.MachineBoot {
		return succeeded("Node %s is Ready again", m.committed.Spec.Name)
	}
	if problems := r.view().problems(); len(problems) > 0 && problems[0].Reason != reasonStarting {
		return fmt.Errorf("waiting for the Node to be Ready: %s", problems[0].Message)
	}
	return errors.New("waiting for the Node to be Ready")
}

func (r *runner) undoHost(ctx context.Context) error {
	// After a power cut, the host has started the machine again.
	if err := r.machine.stop(ctx); err != nil {
		return err
	}
	left, err := r.host.Undo(ctx, r.journal.Current.Parameters.Purge)
	// If it got part of the way and the operation fails, the agent joins anew.
	if committed, loadErr := commitFile(r.state).Load(); loadErr == nil && committed == nil {
		r.machine.forget()
	}
	if err != nil {
		return err
	}
	return succeeded("%s", strings.Join(append([]string{"The host was reset."}, left...), " "))
}

// reportResult ends only once the cluster has the result, or can never be given it.
func (r *runner) reportResult(ctx context.Context) error {
	e := r.journal.Current
	if err := dropCandidate(r.state); err != nil {
		return err
	}
	if err := r.deliver(ctx); err != nil && !r.disowned(err) {
		return fmt.Errorf("reporting the result: %w", err)
	}
	if !r.leaving() {
		return nil
	}
	if err := bootstrap.BeginReset(r.state, e.Parameters.Purge); err != nil {
		return err
	}
	r.handover = func(context.Context) error { return nil } // Run finds the mark.
	return errors.New("leaving the host")
}

func (r *runner) deliver(ctx context.Context) error {
	if r.leaving() {
		// The step goes first. By it the controller tells this reset from one that someone ran on the host meanwhile.
		p := r.journal.Current.Progress
		p.Message = "reporting the result"
		if err := r.writeIfOpen(ctx, p); err != nil {
			return err
		}
		if err := r.link.ReportReset(ctx); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return r.writeIfOpen(ctx, r.journal.Current.result())
}

func (r *runner) writeIfOpen(ctx context.Context, p operation.Progress) error {
	op, err := r.fetch(ctx)
	if err != nil || op == nil || op.Status.IsTerminal() {
		return err
	}
	return r.write(ctx, op, p)
}

// disowned reports whether a request failed because the cluster no longer knows this host.
func (r *runner) disowned(err error) bool {
	renewal, _ := r.link.Trouble()
	refusal, refused := errors.AsType[*enroll.Refusal](renewal)
	return apierrors.IsUnauthorized(err) && refused && !refusal.Reason.Passing()
}
