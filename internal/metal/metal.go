// Package metal is `berth-controller metal`: it carries out the operations that need a host's BMC or its network boot,
// for the Machines of one site.
//
// All that it must not forget is in the operation's status, and is saved there by compare-and-swap before each order
// to a BMC. So a successor goes on from any point, and a replica that has lost the lead gives no order.
package metal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/bootimage"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/health"
	"github.com/berth-project/berth/internal/netboot"
)

// Config is the command line.
type Config struct {
	// Site is empty for the Machines that have no site label.
	Site    string
	Netboot netboot.Config
	// InstallerListen is the address of the installer's protocol. An empty Metrics serves none.
	InstallerListen, Health, Metrics string
	CacheDir                         string
	CacheSize                        int64
	LeaseDuration                    time.Duration
}

// writer is this controller's name among the writers of status.
const (
	writer     = "metal"
	fieldOwner = client.FieldOwner("berth-controller-" + writer)
)

// site is one leader's state.
type site struct {
	Config
	// client reads Machines and operations from the cache. All else is read live, and by name.
	client    client.Client
	live      client.Reader
	events    events.EventRecorder
	log       *slog.Logger
	apiServer string
	bmcs      logins
	jobs      jobs

	// The rest is set before serving is closed.
	serving       chan struct{}
	keys          keys
	images        *bootimage.Cache
	netboot       *netboot.Server
	installerPort int
}

// Run runs one replica until ctx ends. Only the leader listens.
func Run(ctx context.Context, cluster *rest.Config, cfg Config) error {
	mgr, err := newManager(cluster, cfg)
	if err == nil {
		err = index(ctx, mgr.GetFieldIndexer())
	}
	if meta.IsNoMatchError(err) {
		return errors.New("this cluster does not serve Berth's kinds; run `kubectl berth install --metal` first")
	} else if err != nil {
		return fmt.Errorf("connect to %s: %w", cluster.Host, err)
	}
	s := &site{
		Config: cfg, client: mgr.GetClient(), live: mgr.GetAPIReader(), events: mgr.GetEventRecorder(clusterconfig.MetalAccount),
		log: slog.New(logr.ToSlogHandler(mgr.GetLogger())), apiServer: cluster.Host, serving: make(chan struct{}),
	}
	var ready atomic.Bool
	if err := errors.Join(
		health.Add(mgr, cfg.Health, func(*http.Request) error {
			if !ready.Load() {
				return errors.New("this replica does not lead")
			}
			return nil
		}),
		mgr.Add(manager.RunnableFunc(func(ctx context.Context) error { return s.serve(ctx, &ready) })),
		s.addReconciler(mgr),
	); err != nil {
		return err
	}
	defer s.bmcs.closeAll(s.log)
	return mgr.Start(ctx)
}

func newManager(cluster *rest.Config, cfg Config) (ctrl.Manager, error) {
	kinds := runtime.NewScheme()
	if err := errors.Join(scheme.AddToScheme(kinds), v1alpha3.AddToScheme(kinds)); err != nil {
		return nil, err
	}
	cluster = rest.CopyConfig(cluster)
	cluster.QPS = -1 // Workers are bounded in number, and the API server has its own fairness.
	return ctrl.NewManager(cluster, ctrl.Options{
		Scheme:                        kinds,
		Cache:                         cache.Options{DefaultTransform: trim, ReaderFailOnMissingInformer: true},
		Metrics:                       metrics.Options{BindAddress: cmp.Or(cfg.Metrics, "0")},
		LeaderElection:                true,
		LeaderElectionID:              clusterconfig.MetalName(cfg.Site),
		LeaderElectionNamespace:       clusterconfig.MetalNamespace,
		LeaderElectionReleaseOnCancel: true,
		LeaseDuration:                 &cfg.LeaseDuration,
		RenewDeadline:                 new(cfg.LeaseDuration * 2 / 3),
		RetryPeriod:                   new(cfg.LeaseDuration * 2 / 15),
	})
}

// serve runs the servers that hosts talk to.
func (s *site) serve(ctx context.Context, ready *atomic.Bool) (err error) {
	if s.keys, err = loadKeys(ctx, s.client, s.live, s.Site); err != nil {
		return err
	}
	if s.images, err = bootimage.Open(s.CacheDir, s.CacheSize); err != nil {
		return fmt.Errorf("--cache-dir: %w", err)
	}
	listener, err := net.Listen("tcp", s.InstallerListen)
	if err != nil {
		return fmt.Errorf("--installer-listen: %w", err)
	}
	s.installerPort = listener.Addr().(*net.TCPAddr).Port
	if s.netboot, err = netboot.Listen(s.Netboot, directory{s}, s.log); err != nil {
		return errors.Join(err, listener.Close())
	}
	close(s.serving)
	ready.Store(true)
	s.log.Info("serving", "site", s.Site, "installer", listener.Addr().String())

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.netboot.Serve(ctx) })
	group.Go(func() error { return s.serveInstallers(ctx, listener) })
	return group.Wait()
}
