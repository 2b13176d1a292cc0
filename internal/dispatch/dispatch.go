// Package dispatch lets the controller's concerns make operations within budgets. They take turns at one desk, so that
// no two spend the same room, and none counts before the cache holds all that was made.
package dispatch

import (
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
)

const (
	// Batch bounds the requests of one kind in one turn, so that nobody holds up the others.
	Batch = 100
	// catchUp is a wait for the cache.
	catchUp = 50 * time.Millisecond
)

// Desk is shared by all that count operations before they make one.
type Desk struct {
	client client.Client
	live   client.Reader

	turn sync.Mutex
	// unseen names the operations that may not be in the cache yet, with their UIDs if known. It is nil until the first turn.
	unseen map[string]types.UID
}

// NewDesk returns the desk of one replica.
func NewDesk(mgr ctrl.Manager) *Desk { return &Desk{client: mgr.GetClient(), live: mgr.GetAPIReader()} }

// Seat makes each run of a reconciler a turn at the desk.
func (d *Desk) Seat(r reconcile.Reconciler) reconcile.Reconciler {
	return reconcile.Func(func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		d.turn.Lock()
		defer d.turn.Unlock()
		if ok, err := d.caughtUp(ctx); err != nil {
			return ctrl.Result{}, err
		} else if !ok {
			return ctrl.Result{RequeueAfter: catchUp}, nil
		}
		return r.Reconcile(ctx, request)
	})
}

// Create makes an operation. It may be called only during a turn.
func (d *Desk) Create(ctx context.Context, op *v1alpha3.MachineOperation) error {
	err := d.client.Create(ctx, op)
	d.unseen[op.Name] = op.UID // Even a request that fails may have gone through.
	return err
}

// Release lifts a finalizer from an operation that is still as it was seen.
func (d *Desk) Release(ctx context.Context, op *v1alpha3.MachineOperation, finalizer string) error {
	freed := op.DeepCopy()
	controllerutil.RemoveFinalizer(freed, finalizer)
	return fleet.IgnoreStale(d.client.Patch(ctx, freed, client.MergeFromWithOptions(op, client.MergeFromWithOptimisticLock{})))
}

func (d *Desk) caughtUp(ctx context.Context) (bool, error) {
	if d.unseen == nil {
		if err := d.takeOver(ctx); err != nil {
			return false, err
		}
	}
	for name, uid := range d.unseen {
		var cached, stored v1alpha3.MachineOperation
		key := client.ObjectKey{Name: name}
		if d.client.Get(ctx, key, &cached, client.UnsafeDisableDeepCopy) != nil || cached.UID != uid {
			if err := d.live.Get(ctx, key, &stored); !apierrors.IsNotFound(err) && (err != nil || cached.UID != stored.UID) {
				return false, err
			}
		}
		delete(d.unseen, name)
	}
	return true, nil
}

// takeOver notes what earlier leaders have made.
func (d *Desk) takeOver(ctx context.Context) error {
	var all metav1.PartialObjectMetadataList
	all.SetGroupVersionKind(v1alpha3.GroupVersion.WithKind("MachineOperationList"))
	if err := d.live.List(ctx, &all); err != nil {
		return err
	}
	d.unseen = map[string]types.UID{}
	for i := range all.Items {
		d.unseen[all.Items[i].Name] = all.Items[i].UID
	}
	return nil
}
