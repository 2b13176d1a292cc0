package fanout

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/operation"
	rules "github.com/berth-project/berth/internal/rollout"
)

// finalizer keeps a child until its parent has recorded how it ended. Without it, a missing child could be one that
// was never made or one that has run, and the controller would have to risk either losing it or repeating it.
const finalizer = fleet.AnnotationPrefix + "record-result"

func partOf(parent *v1alpha3.MachineOperation, name client.ObjectKey) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: name.Namespace, Name: name.Name, Labels: map[string]string{v1alpha3.LabelParentUID: string(parent.UID)},
		OwnerReferences: []metav1.OwnerReference{{
			APIVersion: v1alpha3.GroupVersion.String(), Kind: "MachineOperation", Name: parent.Name, UID: parent.UID, Controller: new(true),
		}},
	}
}

func childName(parent *v1alpha3.MachineOperation, machine types.UID) string {
	sum := sha256.Sum256([]byte(parent.UID + "/" + machine))
	return fmt.Sprintf("%s-%x", strings.TrimRight(fmt.Sprintf("%.46s", parent.Name), ".-"), sum[:8])
}

// newChild has no TTL, since it goes with its parent, and none of the parent's labels, by which a GitOps tool would
// take it for its own.
func newChild(parent *v1alpha3.MachineOperation, m member) *v1alpha3.MachineOperation {
	spec := parent.Spec.DeepCopy()
	child := &v1alpha3.MachineOperation{
		ObjectMeta: partOf(parent, client.ObjectKey{Name: childName(parent, m.uid)}),
		Spec: v1alpha3.MachineOperationSpec{
			MachineRef: m.name, OperationKind: spec.OperationKind, Parameters: spec.Parameters, StartDeadlineSeconds: spec.StartDeadlineSeconds,
		},
	}
	child.Finalizers = []string{finalizer}
	return child
}

// removingNode reports whether a child is a completed AgentReset that has yet to take effect on the Node.
func removingNode(child *v1alpha3.MachineOperation) bool {
	return child.Status.Phase == v1alpha3.OperationPhaseComplete && fleet.AwaitsNodeRemoval(child)
}

// aborted reports whether a child is a HostReplace that will fail once it has cleaned up, which may take minutes.
func aborted(child *v1alpha3.MachineOperation) bool {
	return child != nil && len(child.Status.Targets) > 0 &&
		meta.IsStatusConditionTrue(child.Status.Targets[0].Conditions, v1alpha3.MachineOperationTargetConditionAborted)
}

// mayDisrupt reports whether a child has to stay for the budgets of other parents. That includes one that is not
// deleted, since the garbage collector comes to it only after its parent has gone.
func mayDisrupt(child *v1alpha3.MachineOperation, now time.Time) bool {
	return operation.Disrupts(child.Spec.OperationKind) && rules.Unfinished(child, now)
}

// release lifts the finalizer from the children, except those that are still needed. Each write brings the
// reconciler back for the next batch.
func (r *reconciler) release(ctx context.Context, children []v1alpha3.MachineOperation, needed func(machine string) bool) error {
	left := batch
	for i := range children {
		child := &children[i]
		if left == 0 || !slices.Contains(child.Finalizers, finalizer) || removingNode(child) || mayDisrupt(child, time.Now()) || needed(child.Spec.MachineRef) {
			continue
		}
		left--
		if err := r.desk.Release(ctx, child, finalizer); err != nil {
			return err
		}
	}
	return nil
}
