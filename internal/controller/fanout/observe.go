package fanout

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/operation"
	rules "github.com/berth-project/berth/internal/rollout"
	"github.com/berth-project/berth/internal/vitals"
)

// byFamily indexes children by their parent's UID, and the parents that are not over under openParents.
const (
	byFamily    = "family"
	openParents = "open parents"
	// strays is the family of a child that has lost its label. No parent has this UID, so it is released.
	strays = "strays"
)

// family is the UID of the parent that an operation is or belongs to, or "".
func family(op *v1alpha3.MachineOperation) string {
	switch label := op.Labels[v1alpha3.LabelParentUID]; {
	case op.Spec.MachineSelector != nil:
		return string(op.UID)
	case label == "" && slices.Contains(op.Finalizers, finalizer):
		return strays
	default:
		return label
	}
}

func indexFamily(o client.Object) []string {
	switch op := o.(*v1alpha3.MachineOperation); {
	case op.Spec.MachineSelector == nil:
		return []string{family(op)}
	case !op.Status.IsTerminal() && op.DeletionTimestamp == nil:
		return []string{openParents}
	}
	return nil
}

// indexed returns the cache's own objects, which must not be changed.
func (r *reconciler) indexed(ctx context.Context, key string) ([]v1alpha3.MachineOperation, error) {
	var list v1alpha3.MachineOperationList
	err := r.client.List(ctx, &list, client.MatchingFields{byFamily: key}, client.UnsafeDisableDeepCopy)
	return list.Items, err
}

// observe joins a parent's record with its children and the present state of its Machines.
func (r *reconciler) observe(ctx context.Context, parent *v1alpha3.MachineOperation) (rollout, error) {
	s, err := r.snapshotOf(ctx, parent)
	if err != nil {
		return rollout{}, err
	}
	turns, err := decodeTurns(parent.Status.Turns, len(s.Names))
	if err != nil {
		return rollout{}, err
	}
	busy, err := r.busyMachines(ctx)
	if err != nil {
		return rollout{}, err
	}
	children, err := r.indexed(ctx, string(parent.UID))
	if err != nil {
		return rollout{}, err
	}
	members := make([]member, len(s.Names))
	for i := range children {
		child := &children[i]
		if at, found := slices.BinarySearch(s.Names, child.Spec.MachineRef); found && child.Name == childName(parent, s.UIDs[at]) {
			members[at].child = child
		}
	}
	for i, name := range s.Names {
		m := &members[i]
		m.name, m.uid, m.busy = name, s.UIDs[i], busy.Has(name)
		if turns[i] == running && m.child == nil {
			var child v1alpha3.MachineOperation
			if err := r.live.Get(ctx, client.ObjectKey{Name: childName(parent, m.uid)}, &child); err == nil {
				m.child = &child
			} else if client.IgnoreNotFound(err) != nil {
				return rollout{}, err
			}
		}
		m.turn = advance(turns[i], m.child)
		if m.host, err = r.hostOf(ctx, r.client, *m, parent.Spec.OperationKind); err != nil {
			return rollout{}, err
		}
	}
	return rollout{parent, members}, nil
}

func (r *reconciler) busyMachines(ctx context.Context) (sets.Set[string], error) {
	ops, err := fleet.AllOpenOperations(ctx, r.client)
	busy, now := sets.New[string](), time.Now()
	for i := range ops {
		op := &ops[i]
		// The repave for a deleted Node may wait for weeks. Its Machine counts as down, a wait that has a limit.
		dormant := op.Spec.OperationKind == v1alpha3.OperationNodeRepave && family(op) == "" && rules.Dormant(op, now)
		if mayDisrupt(op, now) && !dormant {
			busy.Insert(op.Spec.MachineRef)
		}
	}
	return busy, err
}

func (r *reconciler) hostOf(ctx context.Context, from client.Reader, of member, kind v1alpha3.OperationKind) (host, error) {
	m, err := fleet.MachineNamed(ctx, from, of.name, client.UnsafeDisableDeepCopy)
	if m == nil || m.UID != of.uid || m.DeletionTimestamp != nil {
		return absent, err
	}
	if fleet.KeyHash(m) == "" || m.WasReset() {
		if operation.OutOfBand(kind) && operation.BareMetal(m) {
			return blank, nil
		}
		return absent, nil
	}
	n, err := fleet.NodeOf(ctx, from, m)
	if n == nil || !vitals.IsReady(n) || meta.IsStatusConditionFalse(m.Status.Conditions, v1alpha3.MachineConditionNodeHealthy) {
		return down, err
	}
	if !operation.BareMetal(m) {
		return up, nil
	}
	ops, err := fleet.OutOfBandOperations(ctx, r.client, m)
	if now := time.Now(); slices.ContainsFunc(ops, func(op v1alpha3.MachineOperation) bool { return outdates(&op, vitals.Readiness(n), now) }) {
		return down, err
	}
	return up, err
}

// outdates reports whether an operation has cut the power since the kubelet said Ready. It ends within seconds, long
// before Kubernetes notices, and one Machine after another would go down on the strength of that last word.
func outdates(op *v1alpha3.MachineOperation, ready corev1.NodeCondition, now time.Time) bool {
	kind, ended := op.Spec.OperationKind, op.Status.CompletedAt
	if kind != v1alpha3.OperationHostHardReboot && kind != v1alpha3.OperationHostPowerOff ||
		op.Status.Phase != v1alpha3.OperationPhaseComplete || ended == nil || now.After(ended.Add(fleet.NoticeSilence)) {
		return false
	}
	// The heartbeat is by the host's clock, so one that lies ahead proves nothing.
	return !ended.Before(&ready.LastHeartbeatTime) || ready.LastHeartbeatTime.After(now)
}

// neighbours observes the parents that share a budget with this one: both take Machines down, and they have one in common.
func (r *reconciler) neighbours(ctx context.Context, parent *v1alpha3.MachineOperation, parents []v1alpha3.MachineOperation) (found []rollout, err error) {
	if !operation.Disrupts(parent.Spec.OperationKind) {
		return nil, nil
	}
	for i := range parents {
		other := &parents[i]
		if other.UID == parent.UID || other.Status.Machines == nil || !operation.Disrupts(other.Spec.OperationKind) {
			continue
		}
		s, err := r.snapshotOf(ctx, other)
		if err == nil && s.overlaps(r.snapshots[parent.UID]) {
			var neighbour rollout
			if neighbour, err = r.observe(ctx, other); err == nil {
				found = append(found, neighbour)
			}
		}
		if err != nil && !errors.Is(err, errRecordLost) {
			return nil, err
		}
	}
	return found, nil
}

// current reports whether the API server has these parents as they were observed. A parent is written after its
// children are made and before they can go, so this shows that the cache lacks nothing that an earlier leader recorded.
func (r *reconciler) current(ctx context.Context, observed []rollout) (bool, error) {
	for _, o := range observed {
		var now v1alpha3.MachineOperation
		if err := r.live.Get(ctx, client.ObjectKeyFromObject(o.op), &now); err != nil || now.ResourceVersion != o.op.ResourceVersion {
			return false, client.IgnoreNotFound(err)
		}
	}
	return true, nil
}
