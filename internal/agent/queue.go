package agent

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
)

// takeNext enters the next operation in the journal, or tells the cluster why it will not run now or ever. again says
// that the answer has to be given once more.
func (r *runner) takeNext(ctx context.Context) (begun, again bool) {
	r.liftStrayCordon(ctx)
	op, blockedBy := operation.Next(r.link.Operations())
	m := r.link.Machine()
	if op == nil || m == nil {
		return false, false
	}
	if op = r.latest(op); op.Status.IsTerminal() {
		return false, false // The watch is about to say so, and to wake the loop.
	}
	e, answer := r.admit(ctx, op, blockedBy)
	if e != nil {
		e.Progress.Generation = m.Generation
		err := r.save(journal{Current: e, Finished: r.journal.Finished})
		if err == nil {
			return true, false
		}
		answer = pending("the host cannot write its journal: %v", err)
	}
	return false, r.write(ctx, op, answer) != nil || !answer.Over()
}

// admit returns the entry for an operation that may start, and otherwise what its status should say.
func (r *runner) admit(ctx context.Context, op *v1alpha3.MachineOperation, blockedBy string) (*entry, operation.Progress) {
	now := r.link.Now()
	refuse := func(reason, format string, args ...any) (*entry, operation.Progress) {
		return nil, operation.Progress{
			Phase: v1alpha3.OperationPhaseFailed, Reason: reason, Message: clip(fmt.Sprintf(format, args...)), Ended: now,
		}
	}
	// A restore of the cluster's data can bring back an operation as it was before it ran.
	if result, done := r.journal.result(op); done {
		return nil, result
	}
	parameters, err := operation.Parse(op.Spec.OperationKind, op.Spec.Parameters)
	switch c := r.machine.committed; {
	case err == nil && c != nil && c.Update != nil && c.Update.Operation == op.UID:
		return resumed(op, parameters), operation.Progress{}
	case op.Status.Phase == v1alpha3.OperationPhaseInProgress:
		return refuse(reasonNoRecord, "it was started, but this installation of the agent has no record of it; its effect is unknown")
	case op.CreationTimestamp.Time.Before(r.link.Credential().Admitted.Truncate(time.Second)):
		return refuse(reasonNoRecord, "it is older than this installation of the agent, and may already have run; create another")
	case err != nil:
		return refuse(operation.ReasonInvalidParameters, "%v", err)
	case now.After(operation.StartDeadline(op)):
		return refuse(operation.ReasonNotStarted, "the host could not start it before its deadline, and did nothing")
	case blockedBy != "":
		return nil, pending("waiting for the out-of-band operation %s to end", blockedBy)
	case r.machine.updating():
		return nil, pending("waiting for the verdict on %s", r.machine.committed.Update.Name)
	case op.Spec.OperationKind == v1alpha3.OperationNodeRepave && !r.machine.served():
		return refuse(reasonNotJoined, "the Node has never been Ready, and until it has, new settings apply by themselves")
	case op.Spec.OperationKind == v1alpha3.OperationAgentUpgrade && r.chores == nil:
		return refuse(operation.ReasonNoExecutor, "this is a hollow machine, which has no program to replace")
	case op.Spec.OperationKind == v1alpha3.OperationNodeReboot && r.machine.committed == nil:
		return refuse(reasonNotJoined, "the host has no machine to restart, because its join has not got that far")
	}
	boot, err := r.host.BootID()
	machineBoot, findErr := r.machine.bootID(ctx)
	if err = cmp.Or(err, findErr); err != nil {
		return nil, pending("%v", err)
	}
	e := &entry{UID: op.UID, Name: op.Name, Kind: op.Spec.OperationKind, Parameters: parameters, Progress: operation.Progress{
		Phase: v1alpha3.OperationPhaseInProgress, Reason: v1alpha3.ReasonInProgress, Step: operation.Claim, Started: now, BootID: boot,
	}}
	e.MachineBoot = machineBoot
	return e, operation.Progress{}
}

// resumed is the entry of a NodeRepave that the journal has lost and the commit has not, so that its verdict is told.
func resumed(op *v1alpha3.MachineOperation, parameters operation.Parameters) *entry {
	p := operation.Progress{Phase: v1alpha3.OperationPhaseInProgress, Reason: v1alpha3.ReasonInProgress, Step: operation.ConfirmNode}
	if began := op.Status.StartedAt; began != nil && len(op.Status.Targets) == 1 {
		p.Started, p.BootID, p.Version = began.Time, op.Status.Targets[0].BootID, op.Status.Targets[0].VersionName
	}
	return &entry{UID: op.UID, Name: op.Name, Kind: op.Spec.OperationKind, Parameters: parameters, Progress: p}
}

func pending(format string, args ...any) operation.Progress {
	return operation.Progress{Phase: v1alpha3.OperationPhasePending, Reason: operation.ReasonPending, Message: clip(fmt.Sprintf(format, args...))}
}
