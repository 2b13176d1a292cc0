package metal

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/metal/order"
	"github.com/berth-project/berth/internal/operation"
)

// The cache's indexes. Those of operations hold only the ones that are open.
const (
	byMark    = "mark"
	byKey     = "key"
	byMachine = "machine"
	byUID     = "uid"
)

func index(ctx context.Context, cache client.FieldIndexer) error {
	ifOpen := func(value func(*v1alpha3.MachineOperation) string) client.IndexerFunc {
		return func(o client.Object) []string {
			if op := o.(*v1alpha3.MachineOperation); open(op) {
				return []string{value(op)}
			}
			return nil
		}
	}
	return errors.Join(
		cache.IndexField(ctx, &v1alpha3.Machine{}, byMark, func(o client.Object) []string { return marks(o.(*v1alpha3.Machine).Spec.Netboot()) }),
		cache.IndexField(ctx, &v1alpha3.Machine{}, byKey, func(o client.Object) []string { return order.Keys(o.(*v1alpha3.Machine)) }),
		cache.IndexField(ctx, &v1alpha3.MachineOperation{}, byMachine, ifOpen(func(op *v1alpha3.MachineOperation) string { return op.Spec.MachineRef })),
		cache.IndexField(ctx, &v1alpha3.MachineOperation{}, byUID, ifOpen(func(op *v1alpha3.MachineOperation) string { return string(op.UID) })),
	)
}

// open reports whether an operation has, or may come to have, work for a metal controller.
func open(op *v1alpha3.MachineOperation) bool {
	return operation.OutOfBand(op.Spec.OperationKind) && op.Spec.MachineRef != "" &&
		(!op.Status.IsTerminal() && op.DeletionTimestamp == nil || held(op))
}

func held(op *v1alpha3.MachineOperation) bool {
	return controllerutil.ContainsFinalizer(op, v1alpha3.FinalizerBootMedia)
}

func macs(n *v1alpha3.PXESpec) (all []string) {
	if n == nil {
		return nil
	}
	for _, lease := range n.DHCPLeases {
		if mac, err := order.MAC(lease.MAC); err == nil {
			all = append(all, mac)
		}
	}
	return all
}

// machinesBy returns the cache's own Machines, which must not be changed.
func (s *site) machinesBy(ctx context.Context, index, value string) ([]v1alpha3.Machine, error) {
	var list v1alpha3.MachineList
	err := s.client.List(ctx, &list, client.MatchingFields{index: value}, client.UnsafeDisableDeepCopy)
	return list.Items, err
}

func (s *site) operationsBy(ctx context.Context, index, value string) ([]v1alpha3.MachineOperation, error) {
	var list v1alpha3.MachineOperationList
	err := s.client.List(ctx, &list, client.MatchingFields{index: value})
	return list.Items, err
}

// trim keeps no more of the whole cluster's Machines and operations than is read.
func trim(object any) (any, error) {
	if o, ok := object.(metav1.Object); ok {
		o.SetManagedFields(nil)
		o.SetAnnotations(nil)
	}
	switch o := object.(type) {
	case *v1alpha3.Machine:
		var kept []metav1.Condition
		if c := meta.FindStatusCondition(o.Status.Conditions, v1alpha3.MachineConditionAgentBootstrapped); c != nil {
			kept = append(kept, *c)
		}
		o.Status.Agent, o.Status.TPM, o.Status.Conditions = nil, nil, kept
	case *v1alpha3.MachineOperation:
		if !open(o) {
			o.Status = v1alpha3.MachineOperationStatus{Phase: o.Status.Phase}
		}
	}
	return object, nil
}
