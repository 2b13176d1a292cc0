package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cri"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/vitals"
)

const (
	// maxRestarts is how often a service may be started anew on probation.
	maxRestarts = 2
	// A runtime has failed for good once it has refused this many sandboxes in a row, over at least this long.
	maxSandboxFailures = 3
	sandboxPatience    = 10 * time.Second
	sandboxTimeout     = time.Minute
	// probePause is the least time between two looks at the cluster, or two sandboxes.
	probePause = time.Second
)

// gate judges whether a node is healthy on its committed settings. It lives in memory, so a new agent judges anew.
type gate struct {
	settling
	// soundSince is when a fault of the node's own was last seen.
	soundSince time.Time

	// machineRestarts is systemd's count when the gate began, once counted is set.
	machineRestarts int
	counted         bool
	// started holds when each service began, from the moment that all first answered.
	started  map[string]time.Time
	restarts map[string]int

	sandboxAt, sandboxFailingSince time.Time
	sandboxErr                     error
	sandboxFailures                int

	clusterAt    time.Time
	clusterFault *fault
	// firstRenewal is that of the first lease that was read.
	firstRenewal time.Time
}

// judge returns nil once the node has been healthy for the settling time.
func (g *gate) judge(ctx context.Context, m *machine, settle time.Duration) *fault {
	began := time.Now()
	if g.since.IsZero() {
		g.settling = newSettling(began, settle, m.committed.Update.HealthTimeout)
	}
	f := g.check(ctx, m, g.settled(began))
	if g.soundSince.IsZero() || (f != nil && f.local) {
		g.soundSince = time.Now()
	}
	return g.weigh(f, began)
}

// check looks first at what needs no network, so that a lost link hides no fault of the node's own. With again, it takes
// no earlier answer for granted.
func (g *gate) check(ctx context.Context, m *machine, again bool) *fault {
	if f := g.checkMachine(ctx, m); f != nil {
		return f
	}
	if f := g.checkServices(ctx, m); f != nil {
		return f
	}
	sandbox := g.checkSandbox(ctx, m, again)
	if sandbox != nil && sandbox.local {
		return sandbox
	}
	if again || time.Since(g.clusterAt) >= probePause {
		g.clusterFault = g.checkCluster(ctx, m)
		g.clusterAt = time.Now()
	}
	if p := m.lacks; p != nil && p.Reason == reasonModuleNotLoaded && p.NeedsPerson {
		return &fault{text: p.Message, final: true} // Only the machine's next start would try again.
	}
	if f := cmp.Or(g.clusterFault, sandbox); f != nil || m.lacks == nil {
		return f
	}
	return &fault{text: m.lacks.Message}
}

// checkMachine goes by systemd's own restarts, which a stop by hand or the host's shutdown does not cause.
func (g *gate) checkMachine(ctx context.Context, m *machine) *fault {
	state, err := m.host.Unit.State(ctx)
	if err != nil {
		return &fault{text: err.Error(), local: true}
	}
	if !g.counted || state.Restarts < g.machineRestarts {
		g.machineRestarts, g.counted = state.Restarts, true
	}
	if state.Restarting || state.Restarts > g.machineRestarts {
		text := fmt.Sprintf("the machine ended by itself after %s", time.Since(g.since).Round(time.Second))
		return &fault{text: text, unit: hostpath.MachineUnit, local: true, final: true}
	}
	if m.problem != nil {
		return &fault{text: m.problem.Message, unit: m.failing, local: true, final: true}
	}
	if m.upkeepErr != nil {
		return &fault{text: m.upkeepErr.Error(), unit: hostpath.MachineUnit, local: true}
	}
	if !m.find(ctx) {
		return &fault{text: "the machine is not running", unit: hostpath.MachineUnit, local: true}
	}
	return nil
}

func (g *gate) checkServices(ctx context.Context, m *machine) *fault {
	if unit := m.running.Silent(ctx, m.committed.Spec); unit != "" {
		return &fault{text: unit + " does not answer", unit: unit, local: true}
	}
	names := m.committed.Spec.Units()
	if g.started == nil {
		// What answers may still be the process that is about to be replaced.
		units, err := m.running.Units(ctx, names...)
		if err != nil {
			return &fault{text: err.Error(), local: true}
		}
		for _, u := range units {
			if u.Changing {
				return &fault{text: u.Name + " is being restarted", unit: u.Name, local: true}
			}
		}
		g.started, g.restarts = map[string]time.Time{}, map[string]int{}
	}
	var f *fault
	for _, unit := range slices.Backward(names) {
		was, known := g.started[unit]
		if g.started[unit] = m.running.Started(unit); known && !was.Equal(g.started[unit]) {
			g.restarts[unit]++
			f = &fault{text: unit + " keeps ending and being started again", unit: unit, local: true, final: g.restarts[unit] > maxRestarts}
			g.sandboxAt = time.Time{}
		}
	}
	return f
}

func (g *gate) checkSandbox(ctx context.Context, m *machine, again bool) *fault {
	if again || g.sandboxAt.IsZero() || (g.sandboxErr != nil && time.Since(g.sandboxAt) >= 2*probePause) {
		g.sandboxErr = m.running.TrySandbox(ctx, m.committed.Spec)
		g.sandboxAt = time.Now()
		if g.sandboxErr == nil || errors.Is(g.sandboxErr, cri.ErrSandboxImage) {
			g.sandboxFailures = 0
		} else if g.sandboxFailures++; g.sandboxFailures == 1 {
			g.sandboxFailingSince = time.Now()
		}
	}
	if g.sandboxErr == nil {
		return nil
	}
	return &fault{
		text: "no pod sandbox starts: " + g.sandboxErr.Error(), unit: node.ContainerdUnit, local: g.sandboxFailures > 0,
		final: g.sandboxFailures >= maxSandboxFailures && g.sandboxAt.Sub(g.sandboxFailingSince) >= sandboxPatience,
	}
}

// checkCluster asks the API server, since a watch goes on saying Ready after its link is lost.
func (g *gate) checkCluster(ctx context.Context, m *machine) *fault {
	if m.node == nil {
		return &fault{text: "the cluster cannot be asked about the Node", cutOff: true}
	}
	askCtx, cancel := context.WithTimeout(ctx, 2*probeTimeout)
	defer cancel()
	n, renewed, err := m.node.Read(askCtx)
	if g.firstRenewal.IsZero() {
		g.firstRenewal = renewed
	}
	// A kubelet that is restarted within one boot need not write its Node, but it does renew its lease. The second test
	// holds also if the clock has been set back.
	leased := renewed.After(g.started[node.KubeletUnit]) || !renewed.Equal(g.firstRenewal)
	u := m.committed.Update
	switch {
	case err != nil:
		return &fault{text: "the API server cannot be asked about the Node: " + err.Error(), cutOff: true}
	case n == nil || n.Status.NodeInfo.BootID != m.running.ID() || (u.Disruption == v1alpha3.DisruptionRestart && !leased):
		return &fault{text: "the kubelet has not reported to the cluster", unit: node.KubeletUnit}
	case !vitals.IsReady(n):
		return &fault{text: "the Node is not Ready: " + vitals.Readiness(n).Message, unit: node.KubeletUnit}
	}
	if u.Phase != onProbation || !u.HadDNS {
		return nil
	}
	if err := m.running.AskDNS(ctx, m.committed.Spec); err != nil {
		f := &fault{text: "DNS does not answer: " + err.Error()}
		if m.committed.Spec.LocalDNS != nil {
			f.unit = node.CoreDNSUnit
		}
		return f
	}
	return nil
}
