package phase

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/vitals"
)

// underMetal puts an out-of-band operation in the place of its symptoms: the one that runs, or else the last that ran.
func (v verdict) underMetal(m *v1alpha3.Machine, n *corev1.Node, ops []v1alpha3.MachineOperation) verdict {
	var last *v1alpha3.MachineOperation
	for i := range ops {
		switch op := &ops[i]; {
		case op.Status.Phase == v1alpha3.OperationPhaseInProgress:
			return v.duringMetal(op)
		case op.Status.StartedAt == nil || op.Status.CompletedAt == nil:
		case last == nil || last.Status.CompletedAt.Before(op.Status.CompletedAt):
			last = op
		}
	}
	// A power-off is remembered after its operation has gone, until the host is heard or is given another order.
	if v.reason == v1alpha3.ReasonHostSilent && vitals.ReadyReason(m) == v1alpha3.ReasonPoweredOff &&
		(last == nil || last.Status.CompletedAt.Before(new(vitals.Readiness(n).LastTransitionTime))) {
		return verdict{v.phase, v1alpha3.ReasonPoweredOff, m.Status.Message}
	}
	if last == nil {
		return v
	}
	// A host that fell silent much later has been up in between.
	silenced := v.reason == v1alpha3.ReasonHostSilent && vitals.Readiness(n).LastTransitionTime.Time.Before(last.Status.CompletedAt.Add(fleet.NoticeSilence))
	switch kind, failed := last.Spec.OperationKind, last.Status.Phase == v1alpha3.OperationPhaseFailed; {
	case kind == v1alpha3.OperationHostPowerOff && !failed && silenced:
		v.reason = v1alpha3.ReasonPoweredOff
		v.message = fmt.Sprintf("the host was powered off by operation %s; start it with `kubectl berth power-on %s`", last.Name, last.Spec.MachineRef)
	case kind == v1alpha3.OperationHostReplace && failed && (silenced || v.reason == v1alpha3.ReasonNoHost):
		v.message = fmt.Sprintf("HostReplace %s failed: %s", last.Name, last.Status.Message)
	}
	return v
}

func (v verdict) duringMetal(op *v1alpha3.MachineOperation) verdict {
	kind, stage := op.Spec.OperationKind, v1alpha3.OperationStage("")
	if len(op.Status.Targets) > 0 {
		stage = op.Status.Targets[0].Stage
	}
	// Neither of these touches a host that runs.
	if v.phase == v1alpha3.MachinePhaseReady && (kind == v1alpha3.OperationHostPowerOn || stage == v1alpha3.OperationStageRepaveRequested) {
		return v
	}
	// Once the new OS is up, its agent knows best why it cannot go on.
	if v.reason == v1alpha3.ReasonBootstrapFailed && stage == v1alpha3.OperationStageWaitingNode {
		return v
	}
	switch wasReady := vitals.FollowsReady(v.reason); {
	case kind == v1alpha3.OperationHostReplace && wasReady:
		v.phase, v.reason = v1alpha3.MachinePhaseProvisioning, v1alpha3.ReasonReplacing
	case kind == v1alpha3.OperationHostReplace:
		v.phase, v.reason = v1alpha3.MachinePhaseProvisioning, v1alpha3.ReasonProvisioning
	case wasReady:
		v.phase, v.reason = v1alpha3.MachinePhaseRebooting, v1alpha3.ReasonRebooting
	}
	v.message = inProgress(op)
	return v
}
