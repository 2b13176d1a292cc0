package fleet

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/rollout"
)

// Read returns all that bears on rollouts and repairs. The objects are the cache's own, and must not be changed.
func Read(ctx context.Context, cache client.Reader) (rollout.Fleet, error) {
	var (
		configurations v1alpha3.MachineConfigurationList
		versions       v1alpha3.MachineConfigurationVersionList
		machines       v1alpha3.MachineList
		nodes          corev1.NodeList
		operations     v1alpha3.MachineOperationList
	)
	for _, list := range []client.ObjectList{&operations, &configurations, &versions, &machines, &nodes} {
		if err := cache.List(ctx, list, client.UnsafeDisableDeepCopy); err != nil {
			return rollout.Fleet{}, err
		}
	}
	return rollout.Fleet{
		Configurations: configurations.Items, Versions: versions.Items, Machines: machines.Items, Nodes: nodes.Items, Operations: operations.Items,
	}, nil
}
