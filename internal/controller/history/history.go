// Package history records the start and end of each operation as Events, log lines, metrics and traces. It goes
// by the changes that the leader sees, so it also catches an operation that is deleted the moment it ends.
package history

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/clusterconfig"
)

type entry struct{ kind, reason, note string }

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager) error {
	events, log := mgr.GetEventRecorder(clusterconfig.ControllerAccount), mgr.GetLogger().WithName("history")
	running := timings{}
	forget := func(gone any) {
		if unknown, ok := gone.(toolscache.DeletedFinalStateUnknown); ok {
			gone = unknown.Obj
		}
		delete(running, gone.(*v1alpha3.MachineOperation).UID)
	}
	record := func(before, after any) {
		op := after.(*v1alpha3.MachineOperation)
		running.see(before.(*v1alpha3.MachineOperation), op)
		for _, e := range entries(before.(*v1alpha3.MachineOperation), op) {
			note := brief.Clip(e.note, 1000)
			events.Eventf(op, nil, e.kind, e.reason, string(op.Spec.OperationKind), "%s", note)
			log.Info(note, "operation", op.Name)
		}
	}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		informer, err := mgr.GetCache().GetInformer(ctx, &v1alpha3.MachineOperation{})
		if err == nil {
			_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{UpdateFunc: record, DeleteFunc: forget})
		}
		return err
	}))
}

func entries(before, op *v1alpha3.MachineOperation) (all []entry) {
	if before.Status.Phase == op.Status.Phase {
		return nil
	}
	what := fmt.Sprintf("%s of Machine %s", op.Spec.OperationKind, op.Spec.MachineRef)
	if op.Spec.MachineRef == "" {
		what = fmt.Sprintf("%s of the selected Machines", op.Spec.OperationKind)
	}
	if started(op) && !started(before) {
		all = append(all, entry{corev1.EventTypeNormal, "Started", what + " started"})
	}
	switch op.Status.Phase {
	case v1alpha3.OperationPhaseComplete:
		all = append(all, entry{corev1.EventTypeNormal, "Completed", what + " completed: " + op.Status.Message})
	case v1alpha3.OperationPhaseFailed:
		all = append(all, entry{corev1.EventTypeWarning, "Failed", what + " failed: " + op.Status.Message})
	}
	return all
}

func started(op *v1alpha3.MachineOperation) bool {
	return op.Status.Phase == v1alpha3.OperationPhaseInProgress || op.Status.StartedAt != nil
}
