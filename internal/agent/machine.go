package agent

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/controllerlink"
	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/platform"
	"github.com/berth-project/berth/internal/status"
	"github.com/berth-project/berth/internal/vitals"
	"github.com/berth-project/berth/nspawn"
)

// machine keeps the committed spec running, and knows how it fares.
type machine struct {
	state hostpath.State
	host  platform.Host
	// changed wakes the daemon's loop.
	changed func()
	proxy   egress.Proxy

	// committed is nil before the first commit.
	committed *commit
	running   platform.Boot
	node      *controllerlink.Node
	watching  controllerlink.Kubelet

	// upkeepErr is why the machine could not be started, or its files not be kept current.
	upkeepErr error
	// problem stands until the machine answers again. silentSince is when it was first seen not to.
	problem     *status.Problem
	silentSince time.Time
	// failing is the unit that problem speaks of.
	failing string
	// modules is how the kernel modules fare, and lacks is a module or GPU that the running machine goes without.
	modules []v1alpha3.KernelModuleStatus
	lacks   *status.Problem
	// stock fetches the modules that the commit lacks.
	stock moduleStock
	// movedAt is since when the node has served on another address than the committed one.
	movedAt time.Time
}

func (m *machine) bootstrapped() bool { return m.committed != nil && m.committed.Bootstrapped }

func (m *machine) served() bool { return m.committed != nil && m.committed.Served }

// starting says that the machine does not answer yet, and that nothing is known to be wrong.
func (m *machine) starting() bool { return m.problem == nil && !m.silentSince.IsZero() }

func (m *machine) save(c commit) error {
	if err := withReserve(m.state, func() error { return commitFile(m.state).Save(&c) }); err != nil {
		return err
	}
	m.committed = &c
	return nil
}

// replace commits other settings for a node that has served, and sets the machine going on them. If they have another
// slot, the machine must be stopped.
func (m *machine) replace(ctx context.Context, next commit) error {
	was := m.committed
	next.Spec.Live, next.Bootstrapped, next.Served, next.NodeIP = was.Spec.Live, was.Bootstrapped, was.Served, was.NodeIP
	if err := m.save(next); err != nil {
		return err
	}
	m.problem, m.silentSince = nil, time.Time{}
	m.keep(ctx)
	m.changed()
	return nil
}

// setLive commits new live fields. The next keep applies them.
func (m *machine) setLive(wanted node.Spec) error {
	c, differs := *m.committed, false
	if c.Spec, differs = c.Spec.WithLive(wanted); !differs {
		return nil
	}
	if err := m.save(c); err != nil {
		return err
	}
	m.changed()
	return nil
}

// bootLimit is how long a stop waits for the machine to finish booting.
const bootLimit = 20 * time.Second

func (m *machine) stop(ctx context.Context) error {
	// systemd skips ExecStop for a unit that is still starting, and a booting machine may miss the signal to end.
	for began := time.Now(); time.Since(began) < bootLimit; time.Sleep(100 * time.Millisecond) {
		if state, err := m.host.Unit.State(ctx); err != nil || state.Active != "activating" || state.Restarting {
			break
		}
	}
	if err := m.host.Unit.Stop(ctx); err != nil {
		return err
	}
	m.running, m.problem, m.silentSince = nil, nil, time.Time{}
	return nil
}

// forget is for a machine that has been removed from the host.
func (m *machine) forget() {
	m.node.Stop()
	m.stock.stop()
	*m = machine{state: m.state, host: m.host, changed: m.changed, proxy: m.proxy, movedAt: time.Now()}
}

// keep starts the machine if it is stopped, and otherwise keeps it in step with the host's network.
func (m *machine) keep(ctx context.Context) {
	if m.committed == nil {
		return
	}
	m.upkeepErr = errors.Join(m.watchNode(ctx), m.keepRunning(ctx))
}

func (m *machine) keepRunning(ctx context.Context) error {
	if !m.find(ctx) {
		state, err := m.host.Unit.State(ctx)
		if err != nil || !state.Stopped() || m.leavingSlot() {
			return err
		}
		return m.host.Unit.Start(ctx, m.run())
	}
	return m.running.Follow(ctx, m.run())
}

func (m *machine) run() platform.Run {
	c := m.committed
	return platform.Run{Slot: c.Slot, Spec: c.Spec, Kubelet: c.KubernetesVersion, UsualIP: c.NodeIP, Updating: m.updating()}
}

// stopping reports whether someone is stopping the machine. Its services are then meant to be silent.
func stopping(ctx context.Context, unit platform.Unit) bool {
	state, err := unit.State(ctx)
	return err == nil && state.Active == "deactivating"
}

func (m *machine) alive() bool { return m.running != nil && m.running.Alive() }

// find reports whether the machine is running. It asks systemd only if the boot that it knew has ended.
func (m *machine) find(ctx context.Context) bool {
	if !m.alive() {
		m.running, _ = m.host.Unit.Find(ctx)
	}
	return m.running != nil
}

// bootID is empty only if the machine is known not to be running.
func (m *machine) bootID(ctx context.Context) (string, error) {
	if m.alive() {
		return m.running.ID(), nil
	}
	running, err := m.host.Unit.Find(ctx)
	if errors.Is(err, nspawn.ErrNotRunning) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	return running.ID(), nil
}

func (m *machine) watchNode(ctx context.Context) (err error) {
	spec := m.committed.Spec
	kubelet := controllerlink.Kubelet{
		NodeName: spec.Name, APIServer: spec.Live.APIServer, APIServerCA: spec.Live.APIServerCA, PKI: kubeletPKI(m.state),
	}
	if m.node == nil || kubelet != m.watching {
		m.node.Stop()
		m.watching = kubelet
		m.node, err = kubelet.WatchNode(ctx, m.proxy, m.changed)
	}
	return err
}

// freshNode returns the Node only if this boot's kubelet has written it, so that nothing stale passes for proof.
func (m *machine) freshNode() *corev1.Node {
	if n := m.node.Latest(); n != nil && m.alive() && n.Status.NodeInfo.BootID == m.running.ID() {
		return n
	}
	return nil
}

// ready reports whether the machine answers, and this boot's kubelet has called its Node Ready.
func (m *machine) ready() bool {
	n := m.freshNode()
	return n != nil && m.silentSince.IsZero() && vitals.IsReady(n)
}

// newAddressAfter is how long a node serves on another address before the old one is no longer waited for.
const newAddressAfter = 10 * time.Minute

// observe looks at the machine, and records how far it has come.
func (m *machine) observe(ctx context.Context) {
	if m.committed == nil {
		return
	}
	m.checkHealth(ctx)
	m.checkHardware()
	was, c := m.committed, *m.committed
	c.Bootstrapped = c.Bootstrapped || m.freshNode() != nil
	ip := m.host.NodeIP()
	if !m.ready() || ip == c.NodeIP {
		m.movedAt = time.Now()
	}
	if m.ready() && (!c.Served || time.Since(m.movedAt) > newAddressAfter) {
		c.Served, c.NodeIP = true, ip
	}
	if c.Bootstrapped != was.Bootstrapped || c.Served != was.Served || c.NodeIP != was.NodeIP {
		m.upkeepErr = errors.Join(m.upkeepErr, m.save(c))
	}
}

// await observes the machine until done, and gives up as soon as something is seen to be wrong.
func (m *machine) await(ctx context.Context, wake <-chan struct{}, limit time.Duration, done func() bool) error {
	// What woke this wait may also concern the loop.
	defer m.changed()
	for deadline := time.After(limit); ; {
		if m.observe(ctx); done() {
			return nil
		}
		if m.upkeepErr != nil {
			return m.upkeepErr
		}
		if m.problem != nil {
			return m.problem
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-deadline:
			return errors.New("gave up after " + limit.String() + m.lastWords(ctx, node.KubeletUnit))
		case <-wake:
		case <-time.After(startingPause):
		}
	}
}
