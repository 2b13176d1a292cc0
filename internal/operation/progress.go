package operation

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
)

// Reasons of the Completed condition that both the agent and the controller give.
const (
	ReasonPending           = "Pending"
	ReasonInvalidParameters = "InvalidParameters"
	ReasonNotStarted        = "StartDeadlineExceeded"
)

// Progress is where an operation on one Machine stands. It is stored on hosts.
type Progress struct {
	Phase   v1alpha3.OperationPhase `json:"phase"`
	Reason  string                  `json:"reason"`
	Message string                  `json:"message"`
	Step    Step                    `json:"step,omitempty"`
	// Started and Ended are by the cluster's clock.
	Started time.Time `json:"started,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`
	// Generation is the Machine's, and BootID the host's, when the operation started.
	Generation int64  `json:"generation,omitempty"`
	BootID     string `json:"bootID,omitempty"`
	// Version is the one that a NodeRepave moves the host to, if that is not the one that it runs.
	Version string `json:"version,omitempty"`
}

// Over reports whether the phase is final.
func (p Progress) Over() bool {
	return p.Phase == v1alpha3.OperationPhaseComplete || p.Phase == v1alpha3.OperationPhaseFailed
}

// Status is the whole status of an operation that has come this far. The same progress gives the same status.
func (p Progress) Status(op *v1alpha3.MachineOperation) v1alpha3.MachineOperationStatus {
	completed := metav1.Condition{
		Type: v1alpha3.MachineOperationConditionCompleted, Status: metav1.ConditionFalse,
		Reason: p.Reason, Message: p.Message, LastTransitionTime: op.CreationTimestamp,
	}
	if p.Over() {
		completed.Status, completed.LastTransitionTime = metav1.ConditionTrue, *stamp(p.Ended)
	}
	return v1alpha3.MachineOperationStatus{
		Phase: p.Phase, Message: p.Message, StartedAt: stamp(p.Started), CompletedAt: stamp(p.Ended),
		ObservedMachineGeneration: p.Generation,
		Conditions:                []metav1.Condition{completed},
		Targets: []v1alpha3.MachineOperationTargetStatus{{
			MachineRef: op.Spec.MachineRef, Phase: p.Phase, Stage: v1alpha3.OperationStage(p.Step), Message: p.Message,
			StartedAt: stamp(p.Started), CompletedAt: stamp(p.Ended), ObservedGeneration: p.Generation, BootID: p.BootID,
			VersionName: p.Version,
		}},
	}
}

func stamp(t time.Time) *metav1.Time {
	if t.IsZero() {
		return nil
	}
	return new(metav1.NewTime(t.Truncate(time.Second)))
}
