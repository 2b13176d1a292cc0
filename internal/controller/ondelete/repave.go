package ondelete

import (
	"fmt"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/operation"
)

const (
	day           int32 = 24 * 60 * 60
	startDeadline       = 90 * day
	timeToLive          = 7 * day
)

// repave is the order for the deletion of one Node. Its name makes a second one impossible.
func repave(m *v1alpha3.Machine, node types.UID, strategy v1alpha3.MachineConfigurationUpdateStrategy) *v1alpha3.MachineOperation {
	drain := true
	for _, maintenance := range []*v1alpha3.Maintenance{strategy.Maintenance, m.Spec.Maintenance} {
		if maintenance != nil && maintenance.Drain != nil {
			drain = *maintenance.Drain
		}
	}
	parameters := map[string]string{operation.ParamDrain: strconv.FormatBool(drain)}
	limit := func(key string, seconds *int32) {
		if seconds != nil {
			parameters[key] = fmt.Sprintf("%ds", *seconds)
		}
	}
	limit(operation.ParamSettle, strategy.SettleSeconds)
	limit(operation.ParamHealthTimeout, strategy.HealthTimeoutSeconds)
	if drain {
		limit(operation.ParamDrainTimeout, strategy.DrainTimeoutSeconds)
	}
	return &v1alpha3.MachineOperation{
		ObjectMeta: metav1.ObjectMeta{Name: "ondelete-" + string(node), OwnerReferences: fleet.OwnedBy(m)},
		Spec: v1alpha3.MachineOperationSpec{
			MachineRef: m.Name, OperationKind: v1alpha3.OperationNodeRepave, Parameters: parameters,
			StartDeadlineSeconds: new(startDeadline), TTLSecondsAfterFinished: new(timeToLive),
		},
	}
}
