// Package ondelete orders one NodeRepave when a Node that its operator has cordoned is deleted. The leader sees most
// deletions. For those that it misses, the Machine's status names the Node for as long as that is cordoned.
package ondelete

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/fleet"
)

type reconciler struct {
	client client.Client
	live   client.Reader
	nodes  *witness
}

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager) error {
	r := reconciler{mgr.GetClient(), mgr.GetAPIReader(), newWitness(mgr.GetClient())}
	return ctrl.NewControllerManagedBy(mgr).Named("ondelete").For(&v1alpha3.Machine{}).Watches(&corev1.Node{}, r.nodes).Complete(r)
}

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	m, err := fleet.MachineNamed(ctx, r.client, request.Name)
	if err != nil {
		return ctrl.Result{}, err
	}
	gone := r.nodes.deletions(request.Name, noted(m))
	if len(gone) > 0 {
		// The cache may have missed a reset, or show a note that has been acted on.
		if m, err = fleet.MachineNamed(ctx, r.live, request.Name); err != nil {
			return ctrl.Result{}, err
		}
		gone = r.nodes.deletions(request.Name, noted(m))
	}
	if m != nil {
		if err := r.follow(ctx, m, gone); err != nil {
			return ctrl.Result{}, fleet.IgnoreStale(err)
		}
	}
	r.nodes.forget(request.Name, gone)
	return ctrl.Result{}, nil
}

func noted(m *v1alpha3.Machine) types.UID {
	if m == nil {
		return ""
	}
	return m.Status.CordonedNode
}

// follow makes the order before it drops the note, so that an interruption loses neither.
func (r reconciler) follow(ctx context.Context, m *v1alpha3.Machine, gone []deletion) error {
	n, err := fleet.NodeOf(ctx, r.client, m)
	if err != nil {
		return err
	}
	vanished := func(node types.UID) bool { return node != "" && (n == nil || n.UID != node) }
	hosted := assign.HasHost(m) && m.DeletionTimestamp == nil
	for _, d := range gone {
		if hosted && d.cordoned && vanished(d.node) {
			if err := r.order(ctx, m, d.node); err != nil {
				return err
			}
		}
	}
	var note types.UID
	if hosted && n != nil && cordoned(n) {
		note = n.UID
	}
	old := m.Status.CordonedNode
	if note == old {
		return nil
	}
	// The cache drops a Node before the witness is told, which then brings this back.
	if hosted && vanished(old) && !slices.ContainsFunc(gone, func(d deletion) bool { return d.node == old }) {
		return nil
	}
	return fleet.ApplyStatus(ctx, r.client, m, "ondelete", v1alpha3.MachineStatus{CordonedNode: note})
}

func (r reconciler) order(ctx context.Context, m *v1alpha3.Machine, node types.UID) error {
	chooser, err := fleet.Chooser(ctx, r.client)
	if err != nil {
		return err
	}
	var strategy v1alpha3.MachineConfigurationUpdateStrategy
	if c := chooser.For(m); c != nil {
		strategy = c.Spec.UpdateStrategy
	}
	op := repave(m, node, strategy)
	if err := r.client.Create(ctx, op); err != nil {
		return client.IgnoreAlreadyExists(err)
	}
	ctrl.LoggerFrom(ctx).Info("ordered a repave, since the cordoned Node was deleted", "operation", op.Name)
	return nil
}
