package agent

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-project/berth/controllerlink"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/status"
	"github.com/berth-project/berth/internal/systemd"
	"github.com/berth-project/berth/nspawn"
)

const machineUnit = systemd.Unit(hostpath.MachineUnit)

// machine keeps the committed spec running, and knows how it fares.
type machine struct {
	state hostpath.State
	// changed wakes the daemon's loop.
	changed func()

	// committed is nil before the first commit.
	committed *commit
	running   *nspawn.Machine
	node      *controllerlink.Node
	watching  controllerlink.Kubelet

	// upkeepErr is why the machine could not be started, or its files not be kept current.
	upkeepErr error
	// problem stands until the machine answers again. silentSince is when it was first seen not to.
	problem     *status.Problem
	silentSince time.Time
}

func (m *machine) bootstrapped() bool { return m.committed != nil && m.committed.Bootstrapped }

// starting says that the machine does not answer yet, and that nothing is known to be wrong.
func (m *machine) starting() bool { return m.problem == nil && !m.silentSince.IsZero() }

func (m *machine) save(c commit) error {
	if err := commitFile(m.state).Save(&c); err != nil {
		return err
	}
	m.committed = &c
	return nil
}

// setLive commits new live fields. The next keep applies them.
func (m *machine) setLive(live node.Live) error {
	c := *m.committed
	if c.Spec.Live.Equal(live) {
		return nil
	}
	c.Spec.Live = live
	m.changed()
	return m.save(c)
}

func (m *machine) stop(ctx context.Context) error {
	if err := machineUnit.Stop(ctx); err != nil {
		return err
	}
	m.running, m.problem, m.silentSince = nil, nil, time.Time{}
	return nil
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
		state, err := machineUnit.State(ctx)
		if err != nil || !state.Stopped() {
			return err
		}
		return machineUnit.Start(ctx)
	}
	if err := followNetwork(ctx, m.state, m.committed.Spec); err != nil {
		return err
	}
	for _, unit := range m.committed.Spec.Units() {
		mark := filepath.Join(hostpath.MachineRuntime, unit+staleSuffix)
		if _, err := os.Stat(mark); err != nil {
			continue
		}
		slog.Info("restarting a unit, because the node's address or the API server's has changed", "unit", unit)
		if err := m.running.RestartUnit(ctx, unit); err != nil {
			return err
		}
		if err := os.Remove(mark); err != nil {
			return err
		}
	}
	return nil
}

// find reports whether the machine is running. It asks systemd only if the boot that it knew has ended.
func (m *machine) find(ctx context.Context) bool {
	if !m.running.Alive() {
		m.running, _ = nspawn.Find(ctx, hostpath.MachineUnit)
	}
	return m.running != nil
}

func (m *machine) watchNode(ctx context.Context) (err error) {
	spec := m.committed.Spec
	kubelet := controllerlink.Kubelet{
		NodeName: spec.Name, APIServer: spec.Live.APIServer, APIServerCA: spec.Live.APIServerCA, PKI: kubeletPKI(m.state),
	}
	if m.node == nil || kubelet != m.watching {
		m.node.Stop()
		m.watching = kubelet
		m.node, err = kubelet.WatchNode(ctx, m.changed)
	}
	return err
}

// freshNode returns the Node only if this boot's kubelet has written it, so that nothing stale passes for proof.
func (m *machine) freshNode() *corev1.Node {
	if n := m.node.Latest(); n != nil && m.running.Alive() && n.Status.NodeInfo.BootID == m.running.BootID {
		return n
	}
	return nil
}

// observe looks at the machine, and notes the first registration of its Node.
func (m *machine) observe(ctx context.Context) {
	if m.committed == nil {
		return
	}
	m.checkHealth(ctx)
	if !m.committed.Bootstrapped && m.freshNode() != nil {
		c := *m.committed
		c.Bootstrapped = true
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
			return errors.New("gave up after " + limit.String() + lastWords(ctx, m.state, node.KubeletUnit))
		case <-wake:
		case <-time.After(startingPause):
		}
	}
}
