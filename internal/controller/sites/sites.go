// Package sites puts Machines in their Sites, gives their Nodes pod ranges, and publishes the nodes of each pod
// network to the agents. It looks at the whole fleet at once, since any two nodes can claim the same thing.
package sites

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/site"
)

const (
	// writesPerPass keeps a pass short, so that a long queue of statuses holds up no range and no slice.
	writesPerPass = 400
	writers       = 8
)

type reconciler struct {
	client client.Client
	live   client.Reader
	pace   fleet.Pace
}

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager) error {
	r := &reconciler{client: mgr.GetClient(), live: mgr.GetAPIReader(), pace: fleet.Pace{Least: 5 * time.Millisecond}}
	all := r.pace.Gather(fleet.Whole)
	return ctrl.NewControllerManagedBy(mgr).Named("sites").
		Watches(&v1alpha3.Site{}, all).
		Watches(&v1alpha3.SiteNodeSlice{}, all).
		Watches(&v1alpha3.Machine{}, all, builder.WithPredicates(fleet.ChangesIn(machineHost))).
		Watches(&corev1.Node{}, all, builder.WithPredicates(fleet.ChangesIn(nodeHost))).
		Complete(r)
}

func (r *reconciler) Reconcile(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
	v, err := look(ctx, r.client)
	if err != nil {
		return ctrl.Result{}, err
	}
	r.pace.Count(len(v.hosts))
	plan := site.Decide(v.atlas, v.hosts, v.slices)
	var writes []write
	if wantsRanges(plan) {
		// Only now is the ledger needed, and it may rule out what was planned.
		if plan, writes, err = r.reserve(ctx, v); err != nil {
			return r.outcome(err)
		}
	}
	writes = append(writes, r.sliceWrites(v, plan)...)
	writes = append(writes, r.siteWrites(v, plan)...)
	writes = append(writes, r.machineWrites(v, plan)...)

	var group errgroup.Group
	group.SetLimit(writers)
	var overtaken atomic.Bool
	for _, w := range writes[:min(len(writes), writesPerPass)] {
		group.Go(func() error {
			if err := w(ctx); !stale(err) {
				return err
			}
			overtaken.Store(true)
			return nil
		})
	}
	if err = group.Wait(); err == nil && (overtaken.Load() || len(writes) > writesPerPass) {
		err = errUnfinished
	}
	return r.outcome(err)
}

type write func(context.Context) error

var errUnfinished = errors.New("there is more to write")

func stale(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
}

// outcome comes back by itself after a stale write, since the change that overtook it may be none that is watched.
func (r *reconciler) outcome(err error) (ctrl.Result, error) {
	if stale(err) || errors.Is(err, errUnfinished) {
		return ctrl.Result{RequeueAfter: 50*time.Millisecond + r.pace.Pause()}, nil
	}
	return ctrl.Result{}, err
}
