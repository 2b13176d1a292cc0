package deadlines

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
)

func TestStartedOperationEnds(t *testing.T) {
	at := func(minutes int) metav1.Time { return metav1.Unix(int64(1e9+60*minutes), 0) }
	for name, tc := range map[string]struct {
		machineMade, started, now int
		reason                    string
		again                     int
	}{
		"within the limit":          {started: 5, now: 74, again: 75},
		"at the limit":              {started: 5, now: 75, reason: reasonRunLimit},
		"a start in the far future": {started: 9999, now: 1, again: 130},
		"a start in the far past":   {started: -9999, now: 1, again: 70},
		"a Machine made again":      {machineMade: 6, started: 5, now: 7, reason: reasonMachineDeleted},
	} {
		op := &v1alpha3.MachineOperation{
			ObjectMeta: metav1.ObjectMeta{CreationTimestamp: at(0)},
			Spec:       v1alpha3.MachineOperationSpec{MachineRef: "m", OperationKind: v1alpha3.OperationHostSoftReboot},
			Status:     v1alpha3.MachineOperationStatus{Phase: v1alpha3.OperationPhaseInProgress, StartedAt: new(at(tc.started))},
		}
		var again time.Time
		if tc.reason == "" {
			again = at(tc.again).Time
		}
		m := &v1alpha3.Machine{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: at(tc.machineMade)}}
		if got := judge(op, m, clusterconfig.Config{}, at(tc.now).Time); got.reason != tc.reason || !got.again.Equal(again) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestResetOnTheHostEndsAnAgentResetThatIsNotPastItsDrain(t *testing.T) {
	m := &v1alpha3.Machine{Status: v1alpha3.MachineStatus{Conditions: []metav1.Condition{
		{Type: v1alpha3.MachineConditionAgentBootstrapped, Status: metav1.ConditionFalse, Reason: v1alpha3.ReasonReset, LastTransitionTime: metav1.Now()},
	}}}
	for stage, reason := range map[v1alpha3.OperationStage]string{
		"": reasonHostReset, "Claim": reasonHostReset, "Drain": reasonHostReset, "StopMachine": "", "UndoHost": "", "Report": "",
	} {
		op := &v1alpha3.MachineOperation{
			ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.Now()},
			Spec:       v1alpha3.MachineOperationSpec{MachineRef: "m", OperationKind: v1alpha3.OperationAgentReset},
			Status: v1alpha3.MachineOperationStatus{
				Phase: v1alpha3.OperationPhaseInProgress, Targets: []v1alpha3.MachineOperationTargetStatus{{Stage: stage}},
			},
		}
		if got := judge(op, m, clusterconfig.Config{}, time.Now()); got.reason != "" {
			t.Errorf("at %q, the agent has no time for its result: %+v", stage, got)
		}
		if got := judge(op, m, clusterconfig.Config{}, time.Now().Add(lastWord)); got.reason != reason {
			t.Errorf("at %q: got %+v", stage, got)
		}
	}
}
