// Package versions keeps a MachineConfiguration's numbered versions: it makes them, pins their images, locks them for
// the Machines that need them, and deletes the old ones.
package versions

import (
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/fleet"
)

const writer = "versions"

type reconciler struct {
	client client.Client
	live   client.Reader
	server discovery.DiscoveryInterface
	// asked holds, by configuration, the time at which a registry last failed to answer for it.
	asked *sync.Map
	pace  *fleet.Pace
}

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager) error {
	server, err := discovery.NewDiscoveryClientForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	r := reconciler{mgr.GetClient(), mgr.GetAPIReader(), server, new(sync.Map), &fleet.Pace{Least: gather}}
	return r.watch(mgr).Complete(r)
}

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	again, err := r.reconcile(ctx, request.Name)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return ctrl.Result{RequeueAfter: gather}, nil // Not every change that overtakes a write is watched.
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: again}, nil
}

func (r reconciler) reconcile(ctx context.Context, name string) (again time.Duration, err error) {
	s, err := r.read(ctx, name, false)
	// Counting can do with the cache. Making, locking or deleting a version cannot.
	if s != nil && (s.outdated() || r.repinDue(s) || len(s.toLock()) > 0 || len(s.surplus()) > 0) {
		s, err = r.read(ctx, name, true)
	}
	if s == nil {
		r.asked.Delete(name)
		return 0, err
	}
	if s.outdated() || r.repinDue(s) {
		if err = r.write(ctx, s); err != nil {
			if apierrors.IsConflict(err) {
				return 0, err
			}
			s.refusal = err
		}
	}
	// The lock comes before the target, so that no Machine is led to a version that could still change.
	for _, step := range []func(context.Context, *state) error{r.tendVersions, r.report, r.prune} {
		if err := step(ctx, s); err != nil {
			return 0, errors.Join(s.refusal, err)
		}
	}
	if wait, unpinned := r.untilRepin(s); unpinned {
		again = max(wait, gather)
	}
	return again, s.refusal
}

// read returns nil if the configuration is gone or going.
func (r reconciler) read(ctx context.Context, name string, fresh bool) (*state, error) {
	var (
		c        v1alpha3.MachineConfiguration
		versions v1alpha3.MachineConfigurationVersionList
		machines v1alpha3.MachineList
		err      error
	)
	if fresh {
		err = errors.Join(r.live.Get(ctx, client.ObjectKey{Name: name}, &c), r.live.List(ctx, &versions))
	} else if err = r.client.Get(ctx, client.ObjectKey{Name: name}, &c); err == nil {
		versions.Items, err = fleet.VersionsNamedAfter(ctx, r.client, name)
	}
	if err != nil || c.DeletionTimestamp != nil {
		return nil, client.IgnoreNotFound(err)
	}
	chooser, err := fleet.Chooser(ctx, r.client)
	if err = errors.Join(err, r.client.List(ctx, &machines, client.UnsafeDisableDeepCopy)); err != nil {
		return nil, err
	}
	r.pace.Count(len(machines.Items))
	return newState(&c, versions.Items, usageOf(name, chooser, machines.Items)), nil
}

// tendVersions adopts each version, locks it if a Machine needs it, and keeps its status.
func (r reconciler) tendVersions(ctx context.Context, s *state) error {
	for i, known := range s.history {
		v := known.DeepCopy()
		if claim(v, s.config) {
			if err := r.client.Update(ctx, v); err != nil {
				return err
			}
		}
		if status, changed := s.statusOf(known); changed {
			if err := fleet.ApplyVersionStatus(ctx, r.client, v, writer, status); err != nil {
				return err
			}
			if status.Deployed != known.Status.Deployed {
				ctrl.LoggerFrom(ctx).Info("locked a version", "version", v.Name)
			}
		}
		s.history[i] = v
	}
	return nil
}

func (r reconciler) report(ctx context.Context, s *state) error {
	status, changed := s.status()
	if !changed {
		return nil
	}
	return fleet.ApplyConfigurationStatus(ctx, r.client, s.config, writer, status)
}

func (r reconciler) prune(ctx context.Context, s *state) error {
	for _, v := range s.surplus() {
		if err := r.client.Delete(ctx, v, client.Preconditions{UID: &v.UID, ResourceVersion: &v.ResourceVersion}); err != nil {
			return err
		}
		ctrl.LoggerFrom(ctx).Info("deleted a version beyond the history limit", "version", v.Name)
	}
	return nil
}

// untilRepin tells when to ask the registry again for a draft that is not pinned. The waits double, up to a limit.
func (r reconciler) untilRepin(s *state) (wait time.Duration, unpinned bool) {
	const soonest, latest = 2 * time.Second, 5 * time.Minute
	draft := assign.Draft(s.config, s.history)
	if draft == nil || draft.Spec.ImageDigest != "" || assign.ImageOf(draft.Spec.Template) == "" || len(s.faults) > 0 {
		return 0, false
	}
	last, known := r.asked.Load(s.config.Name)
	if !known {
		return 0, true
	}
	asked, pause := last.(time.Time), soonest
	if !s.needed(draft) { // Otherwise this is the last chance.
		pause = min(max(asked.Sub(draft.CreationTimestamp.Time), soonest), latest)
	}
	return time.Until(asked.Add(pause)), true
}

func (r reconciler) repinDue(s *state) bool {
	wait, unpinned := r.untilRepin(s)
	return unpinned && wait <= 0
}
