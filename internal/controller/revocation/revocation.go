// Package revocation gives a RevokedKey its effect on the cluster: it bars the host's names from writing, marks its
// Machine and deletes its Node. Enrolment refuses the key by itself, and other concerns follow the Machine's mark.
package revocation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/fleet"
)

// recheck is how long a finished revocation goes without a look at whether the policy is still in force.
const recheck = 10 * time.Minute

type reconciler struct{ client client.Client }

// Add runs this concern on the leader.
func Add(ctx context.Context, mgr ctrl.Manager) error {
	r := reconciler{mgr.GetClient()}
	concerned := handler.EnqueueRequestsFromMapFunc(r.keysOf)
	return errors.Join(
		index(ctx, mgr.GetFieldIndexer()),
		addMarks(mgr),
		// All RevokedKeys share one list of names, so there is one worker.
		ctrl.NewControllerManagedBy(mgr).Named("revocation").WithOptions(controller.Options{MaxConcurrentReconciles: 1}).
			For(&v1alpha3.RevokedKey{}).Watches(&v1alpha3.Machine{}, concerned).Watches(&corev1.Node{}, concerned).
			// No RevokedKey has the namespace's name, so this only restores the list.
			Watches(&corev1.Namespace{}, &handler.EnqueueRequestForObject{}).
			Complete(r),
	)
}

func (r reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var k v1alpha3.RevokedKey
	if err := r.client.Get(ctx, req.NamespacedName, &k); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	} else if err != nil {
		return ctrl.Result{}, r.publish(ctx)
	}
	found, err := r.trace(ctx, &k)
	if err != nil {
		return ctrl.Result{}, err
	}
	status := *k.Status.DeepCopy()
	status.BarredNodes, status.BarredAgents = found.nodes, found.agents
	// The names are stored before anything that led to them is deleted. That write brings the reconciler back.
	if !slices.Equal(status.BarredNodes, k.Status.BarredNodes) || !slices.Equal(status.BarredAgents, k.Status.BarredAgents) {
		for _, kind := range []string{v1alpha3.RevokedKeyConditionInForce, v1alpha3.RevokedKeyConditionRemoved} {
			meta.SetStatusCondition(&status.Conditions, outcome(&k, kind, errors.New("the barred names have just changed"), ""))
		}
		return ctrl.Result{}, fleet.IgnoreStale(fleet.ApplyRevokedKeyStatus(ctx, r.client, &k, status))
	}

	inForce := r.enforce(ctx, &k)
	// A kubelet that can still write would only register again.
	removed := errors.New("the names must be barred first")
	if inForce == nil {
		removed = r.remove(ctx, &k)
	}
	unfinished := removed != nil
	if found.contested != nil {
		inForce = errors.Join(inForce, found.contested)
	}
	meta.SetStatusCondition(&status.Conditions, outcome(&k, v1alpha3.RevokedKeyConditionInForce, inForce, "the key is refused, and the barred names can write nothing"))
	meta.SetStatusCondition(&status.Conditions, outcome(&k, v1alpha3.RevokedKeyConditionRemoved, removed, "no barred Node or agent's account is left"))
	if !equality.Semantic.DeepEqual(status, k.Status) {
		if err := fleet.ApplyRevokedKeyStatus(ctx, r.client, &k, status); err != nil {
			return ctrl.Result{}, fleet.IgnoreStale(err)
		}
	}
	if unfinished {
		return ctrl.Result{RequeueAfter: pause(status.Conditions)}, nil
	}
	return ctrl.Result{RequeueAfter: recheck}, nil
}

// pause grows with the wait so far: an API server takes a moment to see the list, and a person much longer to mend a policy.
func pause(conditions []metav1.Condition) time.Duration {
	since := meta.FindStatusCondition(conditions, v1alpha3.RevokedKeyConditionRemoved).LastTransitionTime
	return min(max(time.Since(since.Time)/4, 200*time.Millisecond), 30*time.Second)
}

func outcome(k *v1alpha3.RevokedKey, kind string, obstacle error, success string) metav1.Condition {
	c := metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: v1alpha3.ReasonSucceeded, Message: success, ObservedGeneration: k.Generation}
	if obstacle != nil {
		c.Status, c.Reason, c.Message = metav1.ConditionFalse, "Waiting", brief.Clip(strings.ReplaceAll(obstacle.Error(), "\n", "; "), 2000)
	}
	return c
}

// remove deletes the barred Nodes, and returns what is still there. Kubernetes then deletes their pods, which the
// controller may not even read.
func (r reconciler) remove(ctx context.Context, k *v1alpha3.RevokedKey) error {
	var left []error
	for _, name := range k.Status.BarredNodes {
		left = append(left, r.removeNode(ctx, name))
	}
	for _, name := range k.Status.BarredAgents {
		var account corev1.ServiceAccount
		err := r.client.Get(ctx, client.ObjectKey{Namespace: clusterconfig.MachineNamespace, Name: name}, &account)
		if err == nil && account.Annotations[v1alpha3.AnnotationKeyHash] == keyOf(k) {
			err = fmt.Errorf("ServiceAccount %s/%s is still there", account.Namespace, name)
		}
		left = append(left, client.IgnoreNotFound(err))
	}
	return errors.Join(left...)
}

func (r reconciler) removeNode(ctx context.Context, name string) error {
	var n corev1.Node
	err := r.client.Get(ctx, client.ObjectKey{Name: name}, &n)
	switch {
	case err != nil:
		return client.IgnoreNotFound(err)
	case n.DeletionTimestamp == nil:
		ctrl.LoggerFrom(ctx).Info("deleting the Node of a revoked host", "node", name)
		err = r.client.Delete(ctx, &n, client.Preconditions{UID: &n.UID})
	default:
		// A kubelet can put finalizers on its Node, and pods are kept for as long as the Node is.
		freed := n.DeepCopy()
		freed.Finalizers = nil
		err = r.client.Patch(ctx, freed, client.MergeFromWithOptions(&n, client.MergeFromWithOptimisticLock{}))
	}
	if err := fleet.IgnoreStale(err); err != nil {
		return fmt.Errorf("delete Node %s: %w", name, err)
	}
	return fmt.Errorf("the deletion of Node %s is under way", name)
}
