// Package agent is the daemon on each host. It joins the host to the cluster, keeps the machine running on the
// committed spec, and says what it sees to the cluster and to the command line.
//
// One goroutine changes the host. Nothing that the cluster answers, or fails to answer, stops a running machine.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"sync"
	"time"

	sddaemon "github.com/coreos/go-systemd/v22/daemon"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/berth-project/berth/internal/bootstrap"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/controllerlink"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/lockfile"
	"github.com/berth-project/berth/internal/platform"
	"github.com/berth-project/berth/internal/podnet"
	"github.com/berth-project/berth/internal/status"
)

// How long the loop sleeps when nothing wakes it.
const (
	idlePause      = 15 * time.Second
	failingPause   = 3 * time.Second
	operationPause = 2 * time.Second
	startingPause  = 500 * time.Millisecond
)

// idleGCPercent trades processor time, of which an idle agent uses next to none, for memory.
const idleGCPercent = 25

type daemon struct {
	cfg   config.Config
	state hostpath.State
	host  platform.Host
	// chores is nil on a simulated host.
	chores  *chores
	link    *controllerlink.Link
	board   *board
	tally   *tally
	wake    chan struct{}
	started time.Time
	// trial is set in a new agent that runs under the old one's watch.
	trial *os.File
	// handover, once set, ends the daemon. It runs with the host's lock released, and then a new daemon starts.
	handover func(context.Context) error

	// configProblem says why the daemon runs on its last good configuration.
	configProblem *status.Problem
	machine       machine
	attempt       attempt
	drift         drift
	// fetched is the last version that was read from the cluster.
	fetched configuration
	gate    gate
	// updateErr is why an update cannot go on.
	updateErr error
	absence   absence
	hardware  hardware
	// collected says that unused layers have been looked for since the last NodeRepave.
	collected  bool
	packaged   packaged
	operations *runner
	podNetwork podNetwork
}

// errExit ends the process without a fault, for systemd to start the agent that is now installed, if there is one.
var errExit = errors.New("exiting")

// Run runs the daemon until ctx ends. A value on retry makes it try at once whatever it is waiting to try again.
func Run(ctx context.Context, stateDir string, retry <-chan os.Signal) error {
	debug.SetGCPercent(idleGCPercent)
	for boss := findSupervisor(ctx); ; {
		handover, err := serve(ctx, hostpath.State(stateDir), boss, retry)
		if err == nil {
			err = handover(ctx)
		}
		if errors.Is(err, errExit) || ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func lockHost(ctx context.Context) (*os.File, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	return lockfile.Acquire(ctx, hostpath.HostLock)
}

// serve holds the host until a daemon hands it over.
func serve(ctx context.Context, state hostpath.State, boss *supervisor, retry <-chan os.Signal) (handover func(context.Context) error, err error) {
	lock, err := lockHost(ctx)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	boss.notify(sddaemon.SdNotifyReady)
	if leaving, err := bootstrap.PendingReset(state); leaving || err != nil {
		if err == nil {
			err = finishReset(ctx, state)
		}
		return nil, cmp.Or(err, errExit)
	}

	host := &realHost{state: state}
	d := &daemon{state: state, host: host.parts(), trial: openTrial()}
	if err := d.loadConfig(); err != nil {
		return nil, err
	}
	if host.keeper, err = podnet.NewKeeper(state, d.changed); err != nil {
		return nil, err
	}
	defer host.keeper.Stop()
	d.chores = &chores{d: d}
	post := func(h *status.Host) error {
		boss.show(h)
		return status.File.Save(h)
	}
	if err := d.open(post); err != nil {
		return nil, err
	}
	host.link = d.link
	if !d.loop(ctx, retry) {
		return nil, errExit
	}
	return d.handover, nil
}

// Simulate runs a daemon on a host that is not this one, and touches nothing here but the state folder that cfg names.
// It returns once ctx ends, or once the host has been reset, which it reports.
func Simulate(ctx context.Context, cfg config.Config, host platform.Host) (reset bool, err error) {
	d := &daemon{state: cfg.State(), cfg: cfg, host: host}
	if err := d.open(func(*status.Host) error { return nil }); err != nil {
		return false, err
	}
	return d.loop(ctx, nil), nil
}

// open reads what the state folder holds. post is given each report for the command line.
func (d *daemon) open(post func(*status.Host) error) (err error) {
	d.wake, d.started, d.tally = make(chan struct{}, 1), time.Now(), newTally()
	d.machine = machine{state: d.state, host: d.host, changed: d.changed, proxy: d.cfg.Node.Proxy, movedAt: time.Now()}
	if d.machine.committed, err = commitFile(d.state).Load(); err != nil {
		return err
	}
	journalled, err := loadJournal(d.state)
	if err != nil {
		return err
	}
	d.operations = &runner{daemon: d, journal: journalled}
	d.board = newBoard(d.cfg.Name, d.machine.bootstrapped(), post)
	d.link, err = openLink(d.cfg, d.state, d.host, d.changed)
	return err
}

// loop reports whether it has ended for a handover.
func (d *daemon) loop(ctx context.Context, retry <-chan os.Signal) bool {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	background.Go(func() { d.link.Run(ctx) })
	if address := d.cfg.MetricsListen; address != "" {
		background.Go(func() { d.serveMetrics(ctx, address) })
	}
	defer func() { d.machine.node.Stop() }()
	defer d.operations.endPreparation()
	defer d.machine.stock.stop()

	for asked := true; ; {
		pause := d.pass(ctx, asked)
		if asked = false; d.handover != nil {
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-retry:
			asked = true
		case <-d.wake:
		case <-time.After(pause):
			d.chores.whenIdle(pause)
		}
	}
}

// loadConfig falls back on the last good configuration, so that a bad edit can still be reported to the cluster.
func (d *daemon) loadConfig() error {
	lastGood, _ := config.LastGood(d.state).Load()
	source := config.Installed
	if lastGood != nil {
		source.Edit = func(c *config.Config) { c.Name = cmp.Or(c.Name, lastGood.Name) }
	}
	cfg, err := source.Load()
	if admitted, _ := controllerlink.StoredCredential(string(d.state)); err == nil && admitted != nil && lastGood != nil && cfg.Name != lastGood.Name {
		err = fmt.Errorf("the configuration names this host %s, but it has joined as %s", cfg.Name, lastGood.Name)
	}
	if err == nil {
		cfg.Join = config.Join{}
		d.cfg = cfg
		if err := config.LastGood(d.state).Save(&cfg); err != nil {
			slog.Warn("the configuration was not copied", "error", err)
		}
		return nil
	}
	if lastGood == nil {
		return err
	}
	d.cfg = *lastGood
	d.configProblem = newProblem(reasonInvalidConfig, needsPerson,
		"%v\nThe agent runs on the last valid one until it is restarted", err)
	return nil
}

// changed wakes the loop.
func (d *daemon) changed() {
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

// pass does what is due, reports, and returns how long the loop may sleep.
func (d *daemon) pass(ctx context.Context, asked bool) time.Duration {
	if asked {
		d.board.update(func(h *status.Host) { h.Agent.Asked++ })
	}
	d.surveyHardware(ctx, asked)
	busy := true
	if !d.operations.holdsMachine() {
		d.tend(ctx, asked)
	}
	d.keepPodNetwork(ctx)
	d.chores.afterTending(ctx)
	if d.trial != nil {
		d.operations.standTrial(ctx)
	} else {
		busy = d.operations.advance(ctx) || d.chores.betweenOperations(ctx, asked)
	}
	if ctx.Err() != nil {
		return 0
	}
	d.report()
	d.board.update(func(h *status.Host) { h.Agent.Answered = h.Agent.Asked })

	pause := wait.Jitter(idlePause, 0.1)
	if busy || !d.absence.since.IsZero() {
		pause = operationPause
	}
	if d.machine.starting() || (d.machine.updating() && d.updateErr == nil) {
		pause = startingPause
	} else if d.machine.problem != nil {
		pause = min(pause, failingPause)
	}
	if d.attempt.problem != nil {
		pause = min(pause, max(time.Until(d.attempt.retryAt), time.Second))
	}
	return pause
}

// tend keeps the machine running and the host in the cluster.
func (d *daemon) tend(ctx context.Context, asked bool) {
	d.machine.countBoot()
	// The machine comes first, because it needs nothing from the network.
	if !d.operations.switching() {
		d.machine.keep(ctx)
	}
	d.chores.beforeWrites()
	if d.attempt.due(asked, d.revision(), freeSpace(d.state)) {
		switch {
		case d.machine.bootstrapped() && (d.machine.served() || !d.drift.valid):
			d.try(ctx, d.upkeepSteps(asked))
		case d.trial == nil: // An agent on trial must answer promptly, and a join may take long.
			d.join(ctx)
		}
	}
	was := d.machine.bootstrapped()
	if d.machine.observe(ctx); d.machine.bootstrapped() != was {
		d.attempt = attempt{} // The Node has registered between two attempts, so the last failure is past.
	}
	d.pursueUpdate(ctx)
	d.replaceLostNode(ctx)
	d.checkDrift(ctx)
}
