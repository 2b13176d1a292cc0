package plugin

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth-project/berth/api/v1alpha3"
)

// refuseSecondErasure keeps one HostReplace from being queued behind another, as running the command again after
// Ctrl-C would, or naming a Machine that still waits for its turn in a selector.
func (o *order) refuseSecondErasure(c *cluster, machines []v1alpha3.Machine) error {
	ctx := o.cmd.Context()
	// Parents come first, so that a child which is made meanwhile is seen in one list or the other.
	parents, err := listAll(ctx, c, operationsResource, metav1.ListOptions{FieldSelector: "spec.machineRef="}, isLiveReplace)
	if err != nil {
		return err
	}
	replaces, err := c.replacesOf(ctx, machines)
	if err != nil {
		return err
	}
	var others []string
	for _, parent := range parents {
		if slices.ContainsFunc(machines, awaitedBy(&parent, replaces)) {
			others = append(others, operationRef(&parent))
		}
	}
	if others = append(others, liveReplaces(replaces)...); len(others) == 0 {
		return nil
	}
	return fmt.Errorf("nothing was done, since a HostReplace is under way or waits for its turn (%s), and another would erase the disk again\n"+
		"To follow it:\n  %s\nTo cancel it, for all of its Machines:\n  %s",
		some(others), o.kubectl("get", others[0], "--watch"), o.kubectl("delete", others[0]))
}

// replacesOf returns the HostReplaces that name one of the Machines, finished ones too.
func (c *cluster) replacesOf(ctx context.Context, machines []v1alpha3.Machine) ([]v1alpha3.MachineOperation, error) {
	metal := map[string]bool{}
	for _, m := range machines {
		if m.Spec.Netboot() != nil {
			metal[m.Name] = true
		}
	}
	if len(metal) == 0 {
		return nil, nil
	}
	var options metav1.ListOptions
	if len(machines) == 1 {
		options.FieldSelector = "spec.machineRef=" + machines[0].Name
	}
	return listAll(ctx, c, operationsResource, options, func(op *v1alpha3.MachineOperation) bool {
		return op.Spec.OperationKind == v1alpha3.OperationHostReplace && metal[op.Spec.MachineRef]
	})
}

func isLiveReplace(op *v1alpha3.MachineOperation) bool {
	return op.Spec.OperationKind == v1alpha3.OperationHostReplace && !op.Status.IsTerminal() && op.DeletionTimestamp == nil
}

func liveReplaces(ops []v1alpha3.MachineOperation) (refs []string) {
	for _, op := range ops {
		if isLiveReplace(&op) {
			refs = append(refs, operationRef(&op))
		}
	}
	return refs
}

// awaitedBy tells which Machines a parent has yet to make a child for. A large parent does not list those, and then
// its selector has to do: the exact record is in a ConfigMap that an operator need not be allowed to read.
func awaitedBy(parent *v1alpha3.MachineOperation, replaces []v1alpha3.MachineOperation) func(v1alpha3.Machine) bool {
	s, known := parent.Status, map[string]bool{}
	for _, t := range s.Targets {
		known[t.MachineRef] = t.Phase == v1alpha3.OperationPhasePending || t.Phase == v1alpha3.OperationPhaseInProgress
	}
	for _, op := range replaces {
		if op.Labels[v1alpha3.LabelParentUID] == string(parent.UID) {
			known[op.Spec.MachineRef] = false
		}
	}
	selector, err := metav1.LabelSelectorAsSelector(parent.Spec.MachineSelector)
	if n := s.Machines; err != nil || n != nil && (n.Waiting == 0 || int(n.Total) == len(s.Targets)) {
		selector = labels.Nothing()
	}
	return func(m v1alpha3.Machine) bool {
		if s.StartedAt.Before(&m.CreationTimestamp) {
			return false
		}
		if waits, ok := known[m.Name]; ok {
			return waits
		}
		return selector.Matches(labels.Set(m.Labels))
	}
}
