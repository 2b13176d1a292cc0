package metal

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/operation"
)

const (
	// workers is how many BMCs are talked to at once. A dead one holds a worker until the connection times out.
	workers = 256
	// poll is the time between two looks at a BMC, a Node or a deadline.
	poll = 2 * time.Second
)

// addReconciler reconciles by the Machine's name, which gives each Machine one operation at a time.
func (s *site) addReconciler(mgr ctrl.Manager) error {
	machineOf := func(_ context.Context, o client.Object) []ctrl.Request {
		op := o.(*v1alpha3.MachineOperation)
		if !operation.OutOfBand(op.Spec.OperationKind) || op.Spec.MachineRef == "" {
			return nil
		}
		return []ctrl.Request{{NamespacedName: client.ObjectKey{Name: op.Spec.MachineRef}}}
	}
	return ctrl.NewControllerManagedBy(mgr).Named("metal").For(&v1alpha3.Machine{}).
		Watches(&v1alpha3.MachineOperation{}, handler.EnqueueRequestsFromMapFunc(machineOf)).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: workers,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](poll/2, 15*time.Second),
		}).Complete(s)
}

func (s *site) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	select {
	case <-s.serving:
	case <-ctx.Done():
		return ctrl.Result{}, nil
	}
	ops, err := s.operationsBy(ctx, byMachine, request.Name)
	if err != nil {
		return ctrl.Result{}, err
	}
	j := s.jobs.of(request.Name)
	if j != nil && !slices.ContainsFunc(ops, j.isFor) {
		s.dismiss(ctx, j)
		j = nil
	}
	if ops = queue(ops, j, time.Now()); len(ops) == 0 {
		return ctrl.Result{}, nil
	}
	m, err := fleet.MachineNamed(ctx, s.client, request.Name)
	if err != nil {
		return ctrl.Result{}, err
	}
	op := &ops[0]
	if j == nil {
		if !s.serves(op, m) {
			return ctrl.Result{}, nil
		}
		j = s.jobs.add(op)
	}
	if j.hasSeenNewerThan(op) {
		return ctrl.Result{RequeueAfter: poll}, nil
	}
	p := &pass{site: s, record: newRecord(op), job: j, machine: m}
	err = p.run(ctx)
	j.version = op.ResourceVersion
	for i := 1; i < len(ops) && err == nil && open(op); i++ {
		err = s.keepWaiting(ctx, &ops[i], fmt.Sprintf("the %s %s to end; delete that one to cancel it", op.Spec.OperationKind, op.Name))
	}
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && ctx.Err() == nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: poll}, nil
}

// queue puts first the operation that has started, and then the oldest. It drops those that may no longer start.
func queue(ops []v1alpha3.MachineOperation, j *job, now time.Time) []v1alpha3.MachineOperation {
	rank := func(op v1alpha3.MachineOperation) int {
		switch {
		case j != nil && j.isFor(op): // The cache may not show yet that it has started.
			return 0
		case started(&op):
			return 1
		}
		return 2
	}
	ops = slices.DeleteFunc(ops, func(op v1alpha3.MachineOperation) bool {
		return rank(op) == 2 && !held(&op) && now.After(operation.StartDeadline(&op))
	})
	slices.SortFunc(ops, func(a, b v1alpha3.MachineOperation) int {
		return cmp.Or(rank(a)-rank(b), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return ops
}

// serves reports whether an operation is this site's. It stays with the site that has started it.
func (s *site) serves(op *v1alpha3.MachineOperation, m *v1alpha3.Machine) bool {
	switch {
	case started(op):
		return op.Status.Targets[0].Input.Site == s.Site
	case op.Status.IsTerminal() || op.DeletionTimestamp != nil: // Only a finalizer is left, which any site may lift.
		return true
	}
	return m != nil && m.Spec.Netboot() != nil && m.Labels[v1alpha3.MachineSiteLabelKey] == s.Site
}

func (s *site) keepWaiting(ctx context.Context, op *v1alpha3.MachineOperation, what string) error {
	if started(op) || op.Status.IsTerminal() {
		return nil
	}
	r := newRecord(op)
	r.Phase, r.reason, r.Message = v1alpha3.OperationPhasePending, operation.ReasonPending, waitFor(what).Error()
	return r.save(ctx, s.client)
}
