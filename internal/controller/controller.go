// Package controller assembles berth-controller from its concerns, each a package below this one.
package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/controller/account"
	"github.com/berth-project/berth/internal/controller/announce"
	"github.com/berth-project/berth/internal/controller/assignment"
	"github.com/berth-project/berth/internal/controller/attestation"
	"github.com/berth-project/berth/internal/controller/authority"
	"github.com/berth-project/berth/internal/controller/certificates"
	"github.com/berth-project/berth/internal/controller/deadlines"
	"github.com/berth-project/berth/internal/controller/departure"
	"github.com/berth-project/berth/internal/controller/enrolment"
	"github.com/berth-project/berth/internal/controller/expiry"
	"github.com/berth-project/berth/internal/controller/fanout"
	"github.com/berth-project/berth/internal/controller/gauges"
	"github.com/berth-project/berth/internal/controller/heartbeats"
	"github.com/berth-project/berth/internal/controller/history"
	"github.com/berth-project/berth/internal/controller/nodelabels"
	"github.com/berth-project/berth/internal/controller/ondelete"
	"github.com/berth-project/berth/internal/controller/phase"
	"github.com/berth-project/berth/internal/controller/repairs"
	"github.com/berth-project/berth/internal/controller/requestsweep"
	"github.com/berth-project/berth/internal/controller/revocation"
	"github.com/berth-project/berth/internal/controller/rollouts"
	"github.com/berth-project/berth/internal/controller/sitemetal"
	"github.com/berth-project/berth/internal/controller/sites"
	"github.com/berth-project/berth/internal/controller/sitetoken"
	"github.com/berth-project/berth/internal/controller/tokensweep"
	"github.com/berth-project/berth/internal/controller/versions"
	"github.com/berth-project/berth/internal/dispatch"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/health"
	"github.com/berth-project/berth/internal/telemetry"
)

// Listen holds the addresses to serve on. An empty Metrics serves none.
type Listen struct {
	Enrolment       enrolment.Port
	Health, Metrics string
}

// Run runs one replica until ctx ends. Every replica enrols hosts and serves the agents; the leader does the rest.
func Run(ctx context.Context, cluster *rest.Config, listen Listen, agents enrolment.Agents) error {
	mgr, err := newManager(cluster, listen)
	if err == nil {
		err = fleet.Index(ctx, mgr.GetFieldIndexer())
	}
	if meta.IsNoMatchError(err) {
		return errors.New("this cluster does not serve Berth's kinds; run `kubectl berth install` first")
	} else if err != nil {
		return fmt.Errorf("connect to %s: %w", cluster.Host, err)
	}
	keeper, err := authority.Add(mgr)
	if err != nil {
		return err
	}
	ready, err := enrolment.Add(mgr, listen.Enrolment, agents, keeper.Current)
	if err != nil {
		return err
	}
	desk := dispatch.NewDesk(mgr)
	if err := errors.Join(
		health.Add(mgr, listen.Health, ready),
		account.Add(mgr),
		announce.Add(mgr),
		assignment.Add(mgr),
		attestation.Add(mgr),
		certificates.Add(ctx, mgr),
		deadlines.Add(mgr),
		departure.Add(mgr),
		expiry.Add(mgr),
		fanout.Add(ctx, mgr, desk),
		gauges.Add(mgr, keeper.Current),
		heartbeats.Add(mgr),
		history.Add(mgr),
		nodelabels.Add(mgr),
		ondelete.Add(mgr),
		phase.Add(mgr),
		repairs.Add(mgr, desk),
		requestsweep.Add(mgr),
		revocation.Add(ctx, mgr),
		rollouts.Add(mgr, desk),
		sitemetal.Add(mgr),
		sites.Add(mgr),
		sitetoken.Add(mgr),
		tokensweep.Add(mgr),
		versions.Add(mgr),
	); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func newManager(cluster *rest.Config, listen Listen) (ctrl.Manager, error) {
	kinds := runtime.NewScheme()
	if err := errors.Join(scheme.AddToScheme(kinds), v1alpha3.AddToScheme(kinds)); err != nil {
		return nil, err
	}
	cluster = rest.CopyConfig(cluster)
	cluster.QPS = -1 // Workers and enrolments are bounded in number, and the API server has its own fairness.
	cluster.Wrap(telemetry.Follow)
	return ctrl.NewManager(cluster, ctrl.Options{
		Scheme:                        kinds,
		Cache:                         cacheOptions(),
		Controller:                    config.Controller{MaxConcurrentReconciles: 4, ReconciliationTimeout: time.Minute},
		Metrics:                       metrics.Options{BindAddress: cmp.Or(listen.Metrics, "0")},
		LeaderElection:                true,
		LeaderElectionID:              clusterconfig.ControllerAccount,
		LeaderElectionNamespace:       clusterconfig.Namespace,
		LeaderElectionReleaseOnCancel: true,
	})
}
