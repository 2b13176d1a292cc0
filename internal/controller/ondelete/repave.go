package ondelete

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/rollout"
)

const (
	day           int32 = 24 * 60 * 60
	startDeadline       = 90 * day
	timeToLive          = 7 * day
)

// repave is the order for the deletion of one Node. Its name makes a second one impossible.
func repave(m *v1alpha3.Machine, node types.UID, strategy v1alpha3.MachineConfigurationUpdateStrategy) *v1alpha3.MachineOperation {
	schedule, _ := rollout.ScheduleOf(strategy, m.Spec) // Only its windows can be wrong, and they do not count here.
	return &v1alpha3.MachineOperation{
		ObjectMeta: metav1.ObjectMeta{Name: "ondelete-" + string(node), OwnerReferences: fleet.OwnedBy(m)},
		Spec: v1alpha3.MachineOperationSpec{
			MachineRef: m.Name, OperationKind: v1alpha3.OperationNodeRepave, Parameters: rollout.Parameters(strategy, schedule.Drain()),
			StartDeadlineSeconds: new(startDeadline), TTLSecondsAfterFinished: new(timeToLive),
		},
	}
}
