// Package departure removes the Node of a host that was reset. A completed AgentReset is the operator's order, and is
// followed once. An agent's bare claim is no order: it removes only a Node whose loss frees the host of nothing.
package departure

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/fleet"
)

// remover reads a Node before its Machine, and deletes only the version that it read. So a host that joins again, or
// a cordon that comes in between, is always noticed.
type remover struct {
	client client.Client
	live   client.Reader
}

type (
	claims struct{ remover }
	orders struct {
		remover
		// failingSince is kept here, since an operation's own times are its agent's word. There is one worker.
		failingSince map[types.UID]time.Time
	}
)

// A removal that keeps failing is given up, since a parent and a TTL wait for its outcome.
const (
	patience = 3 * time.Minute
	retry    = 5 * time.Second
)

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager) error {
	r := remover{mgr.GetClient(), mgr.GetAPIReader()}
	return errors.Join(
		fleet.ReconcileWithNode(mgr, "departure-claims", claims{r}),
		ctrl.NewControllerManagedBy(mgr).Named("departure-orders").For(&v1alpha3.MachineOperation{}).
			Complete(reconcile.AsReconciler(r.client, orders{r, map[types.UID]time.Time{}})),
	)
}

func (r remover) remove(ctx context.Context, n *corev1.Node) error {
	if err := r.client.Delete(ctx, n, client.Preconditions{UID: &n.UID, ResourceVersion: &n.ResourceVersion}); err != nil {
		return client.IgnoreNotFound(err)
	}
	ctrl.LoggerFrom(ctx).Info("removed the Node of a host that was reset", "node", n.Name)
	return nil
}

func (r claims) Reconcile(ctx context.Context, m *v1alpha3.Machine) (ctrl.Result, error) {
	n, err := fleet.NodeOf(ctx, r.client, m)
	if n == nil || !mayGo(m, n) {
		return ctrl.Result{}, err
	}
	if m, err = fleet.MachineNamed(ctx, r.live, m.Name); m == nil || !mayGo(m, n) {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, fleet.IgnoreStale(r.remove(ctx, n))
}

func mayGo(m *v1alpha3.Machine, n *corev1.Node) bool {
	return m.WasReset() && m.HasMarked(n) && n.DeletionTimestamp == nil && len(fleet.Restraints(m, n)) == 0
}

// Reconcile marks every finished AgentReset, also a failed one, so that an agent cannot revive the order later.
func (r orders) Reconcile(ctx context.Context, op *v1alpha3.MachineOperation) (ctrl.Result, error) {
	if !fleet.AwaitsNodeRemoval(op) {
		delete(r.failingSince, op.UID)
		return ctrl.Result{}, nil
	}
	outcome, err := r.follow(ctx, op)
	if apierrors.IsConflict(err) {
		return ctrl.Result{}, err
	} else if err != nil {
		if !r.givesUp(op.UID, time.Now()) {
			ctrl.LoggerFrom(ctx).Error(err, "cannot remove the Node of a host that was reset", "machine", op.Spec.MachineRef)
			return ctrl.Result{RequeueAfter: retry}, nil
		}
		outcome = kept("RemovalRefused", brief.Clip(fmt.Sprintf("gave up after %s, so delete the Node yourself: %v", patience, err), 1000))
	}
	outcome.Type = v1alpha3.MachineOperationConditionNodeRemoved
	return ctrl.Result{}, fleet.IgnoreStale(fleet.ApplyOperationCondition(ctx, r.client, op, "departure", outcome))
}

// givesUp notes a failure, and reports whether they have gone on for too long.
func (r orders) givesUp(op types.UID, now time.Time) bool {
	if _, failing := r.failingSince[op]; !failing {
		r.failingSince[op] = now
	}
	return now.Sub(r.failingSince[op]) >= patience
}

func kept(reason, message string) metav1.Condition {
	return metav1.Condition{Status: metav1.ConditionFalse, Reason: reason, Message: message}
}

func (r orders) follow(ctx context.Context, op *v1alpha3.MachineOperation) (outcome metav1.Condition, err error) {
	if op.Status.Phase != v1alpha3.OperationPhaseComplete {
		return kept("ResetFailed", "a reset that failed does not remove the Node"), nil
	}
	m, err := fleet.MachineNamed(ctx, r.live, op.Spec.MachineRef)
	if err != nil {
		return outcome, err
	}
	name := op.Spec.MachineRef
	if m != nil {
		name = fleet.NodeName(m)
	}
	removed := metav1.Condition{Status: metav1.ConditionTrue, Reason: v1alpha3.ReasonSucceeded, Message: "there is no Node " + name + " any more"}
	var n corev1.Node
	if err := r.live.Get(ctx, client.ObjectKey{Name: name}, &n); err != nil {
		return removed, client.IgnoreNotFound(err)
	}
	if m, err = fleet.MachineNamed(ctx, r.live, op.Spec.MachineRef); err != nil {
		return outcome, err
	}
	if m != nil && fleet.OwnsNode(m) {
		if rejoined(m, op) {
			return kept("JoinedAgain", "Node "+name+" stays, since a host has joined under this name after the reset"), nil
		}
		if !m.HasMarked(&n) {
			return kept("ForeignNode", "Node "+name+" stays, since it is not marked with this Machine's key; if it is the Machine's, delete it"), nil
		}
		return removed, r.remove(ctx, &n)
	}
	// The Machine was deleted on the heels of the reset.
	owner, err := fleet.Owner(ctx, r.client, name)
	if err != nil {
		return outcome, err
	}
	if owner != nil && owner.Name != op.Spec.MachineRef || n.Annotations[v1alpha3.AnnotationKeyHash] == "" || op.CreationTimestamp.Before(&n.CreationTimestamp) {
		return kept("MachineDeleted", "the Machine is gone, and Node "+name+" is not known to be its Node; if it is, delete it"), nil
	}
	return removed, r.remove(ctx, &n)
}

// rejoined goes by the API server's times alone, which no agent can write.
func rejoined(m *v1alpha3.Machine, op *v1alpha3.MachineOperation) bool {
	return !m.WasReset() && !m.Status.Bootstrap.IssuedAt.Before(&op.CreationTimestamp)
}
