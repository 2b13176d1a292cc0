// Package heartbeats gives a Machine the condition AgentSilent while its agent's Lease is overdue.
package heartbeats

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/fleet"
)

type reconciler struct {
	client client.Client
	// leadingSince tells when this replica took the lead. Before that, the cluster itself may have been out of reach.
	leadingSince func() time.Time
}

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager) error {
	machineOf := func(_ context.Context, lease client.Object) []ctrl.Request {
		if name, isBeat := strings.CutPrefix(lease.GetName(), clusterconfig.HeartbeatPrefix); isBeat {
			return []ctrl.Request{{NamespacedName: client.ObjectKey{Name: name}}}
		}
		return nil
	}
	return ctrl.NewControllerManagedBy(mgr).Named("heartbeats").For(&v1alpha3.Machine{}).
		Watches(&coordinationv1.Lease{}, handler.EnqueueRequestsFromMapFunc(machineOf)).
		Complete(reconcile.AsReconciler(mgr.GetClient(), reconciler{mgr.GetClient(), sync.OnceValue(time.Now)}))
}

func (r reconciler) Reconcile(ctx context.Context, m *v1alpha3.Machine) (result ctrl.Result, err error) {
	var lease coordinationv1.Lease
	key := client.ObjectKey{Namespace: clusterconfig.MachineNamespace, Name: clusterconfig.HeartbeatPrefix + m.Name}
	if err := r.client.Get(ctx, key, &lease); client.IgnoreNotFound(err) != nil {
		return result, err
	}
	var status v1alpha3.MachineStatus
	said, since := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionAgentSilent), r.leadingSince()
	changed := said != nil
	if beat, lasts := lease.Spec.RenewTime, lease.Spec.LeaseDurationSeconds; beat != nil && lasts != nil && fleet.KeyHash(m) != "" && !m.WasReset() {
		if said != nil || beat.After(since) {
			since = beat.Time
		}
		if result.RequeueAfter = max(time.Until(since.Add(time.Duration(*lasts)*time.Second)), 0); result.RequeueAfter == 0 {
			c := fleet.Condition(v1alpha3.MachineConditionAgentSilent, true, "HeartbeatOverdue",
				fmt.Sprintf("its agent has not been heard since %s", beat.UTC().Format(time.RFC3339)))
			changed = fleet.Stamp(&c, m.Status.Conditions)
			status.Conditions = []metav1.Condition{c}
		}
	}
	if changed {
		err = fleet.IgnoreStale(fleet.ApplyStatus(ctx, r.client, m, "heartbeats", status))
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	return result, nil
}
