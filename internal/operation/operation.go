// Package operation decides about MachineOperations: who carries out a kind, with which parameters and steps, which
// comes next, and what its status says. The agent, the controller and the plugin share it. It does nothing itself.
package operation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
)

// Step is a part of an in-host operation. Its name is stored on hosts and shown as the target's stage.
type Step string

// The steps. Each is safe to repeat.
const (
	Claim          Step = "Claim"
	Stage          Step = "Stage"
	CheckBudgets   Step = "CheckBudgets"
	Cordon         Step = "Cordon"
	Drain          Step = "Drain"
	RestartMachine Step = "RestartMachine"
	RebootHost     Step = "RebootHost"
	AwaitNode      Step = "WaitingNode"
	SwitchNode     Step = "SwitchNode"
	ConfirmNode    Step = "ConfirmNode"
	Download       Step = "Download"
	TryAgent       Step = "TryAgent"
	SwitchAgent    Step = "SwitchAgent"
	StopMachine    Step = "StopMachine"
	UndoHost       Step = "UndoHost"
	SendBundle     Step = "SendBundle"
	// Uncordon and Report end every operation, also one that has failed or was cancelled.
	Uncordon Step = "Uncordon"
	Report   Step = "Report"
)

// work holds the steps of each kind that the agent carries out.
var work = map[v1alpha3.OperationKind][]Step{
	v1alpha3.OperationNodeReboot:     {RestartMachine, AwaitNode},
	v1alpha3.OperationNodeRepave:     {SwitchNode, ConfirmNode},
	v1alpha3.OperationHostSoftReboot: {RebootHost, AwaitNode},
	v1alpha3.OperationAgentUpgrade:   {Download, TryAgent, SwitchAgent},
	v1alpha3.OperationAgentReset:     {StopMachine, UndoHost},
	v1alpha3.OperationSupportBundle:  {SendBundle},
}

// Steps lists the steps of an in-host operation in order.
func Steps(kind v1alpha3.OperationKind, p Parameters) []Step {
	steps := []Step{Claim}
	if kind == v1alpha3.OperationNodeRepave {
		steps = append(steps, Stage)
	}
	if !p.Drain {
		return slices.Concat(steps, work[kind], []Step{Report})
	}
	// A rollout has other Machines to go on with, and need not wait for a pod that may not leave.
	if p.UpTo != "" && !p.Force {
		steps = append(steps, CheckBudgets)
	}
	return slices.Concat(steps, []Step{Cordon, Drain}, work[kind], []Step{Uncordon, Report})
}

// InHost reports whether the agent carries out a kind.
func InHost(kind v1alpha3.OperationKind) bool { return work[kind] != nil }

// OutOfBand reports whether a kind acts on a host from outside, through its BMC or provider.
func OutOfBand(kind v1alpha3.OperationKind) bool {
	return slices.Contains([]v1alpha3.OperationKind{
		v1alpha3.OperationHostHardReboot, v1alpha3.OperationHostPowerOff, v1alpha3.OperationHostPowerOn, v1alpha3.OperationHostReplace,
	}, kind)
}

// Disrupts reports whether a kind takes the node down.
func Disrupts(kind v1alpha3.OperationKind) bool {
	return kind != v1alpha3.OperationAgentUpgrade && kind != v1alpha3.OperationHostPowerOn && kind != v1alpha3.OperationSupportBundle
}

// CheckExecutor says why nothing can carry out a kind.
func CheckExecutor(kind v1alpha3.OperationKind) error {
	if InHost(kind) || OutOfBand(kind) {
		return nil
	}
	return fmt.Errorf("this version of Berth cannot carry out %s", kind)
}

const defaultStartDeadline = time.Hour

// StartDeadline is when an operation that nobody has started fails, by the cluster's clock.
func StartDeadline(op *v1alpha3.MachineOperation) time.Time {
	if s := op.Spec.StartDeadlineSeconds; s != nil {
		return op.CreationTimestamp.Add(time.Duration(*s) * time.Second)
	}
	return op.CreationTimestamp.Add(defaultStartDeadline)
}

// RunLimit is how long after its start the controller gives up on an operation whose host has fallen silent. It is
// longer than all of the agent's own deadlines together.
func RunLimit(p Parameters) time.Duration {
	if p.Metal.BMC > 0 {
		return p.Metal.runLimit()
	}
	if p.Settle > 0 {
		return p.DrainTimeout + time.Hour + StageLimit + OutageLimit + p.Settle + 2*p.HealthTimeout
	}
	return p.DrainTimeout + time.Hour
}

// Next returns the oldest in-host operation of one Machine that is not over, or nil. If that one has to wait for an
// out-of-band operation, blockedBy names it.
func Next(ops []*v1alpha3.MachineOperation) (next *v1alpha3.MachineOperation, blockedBy string) {
	ops = slices.SortedFunc(slices.Values(ops), func(a, b *v1alpha3.MachineOperation) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	i := slices.IndexFunc(ops, func(op *v1alpha3.MachineOperation) bool {
		return InHost(op.Spec.OperationKind) && !op.Status.IsTerminal() && op.DeletionTimestamp == nil
	})
	if i < 0 {
		return nil, ""
	}
	if next = ops[i]; next.Spec.OperationKind == v1alpha3.OperationHostSoftReboot {
		for _, op := range ops {
			if OutOfBand(op.Spec.OperationKind) && (!op.Status.IsTerminal() ||
				slices.ContainsFunc(op.Status.Targets, v1alpha3.MachineOperationTargetStatus.HasOutstandingBootMedia)) {
				return next, op.Name
			}
		}
	}
	return next, ""
}
