package agent

import (
	"context"
	"log/slog"
	"time"

	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/operation"
)

const (
	// absenceLimit gives a kubelet that has just started the time to register by itself.
	absenceLimit = 3 * time.Second
	// cordonedAbsenceLimit gives the controller the time to order a repave, so that no pod comes back before it.
	cordonedAbsenceLimit = 30 * time.Second
	// reregisterPause keeps a kubelet that may not register from being restarted all the time.
	reregisterPause = 5 * time.Minute
)

// absence is a time during which the machine runs and its Node does not exist.
type absence struct {
	since, restarted time.Time
	// uncordoned says that the Node was last seen to take pods.
	uncordoned bool
}

// replaceLostNode restarts the kubelet, which registers only when it starts. The pods go on running.
func (d *daemon) replaceLostNode(ctx context.Context) {
	m, a := &d.machine, &d.absence
	if n := m.node.Latest(); n != nil {
		*a = absence{uncordoned: !n.Spec.Unschedulable}
		return
	}
	e := d.operations.journal.Current
	busy := e != nil && e.Progress.Step != operation.ConfirmNode && e.Progress.Step != operation.AwaitNode
	// Whoever has deleted the Machine too does not want the Node back.
	if busy || !m.node.Known() || !m.bootstrapped() || !m.alive() || !m.silentSince.IsZero() || d.link.Machine() == nil {
		a.since = time.Time{}
		return
	}
	if a.since.IsZero() {
		a.since = time.Now()
	}
	limit := cordonedAbsenceLimit
	if a.uncordoned {
		limit = absenceLimit
	}
	if time.Since(a.since) < limit || time.Since(a.restarted) < reregisterPause {
		return
	}
	slog.Info("restarting the kubelet, so that it registers its deleted Node again")
	if err := m.running.RestartUnit(ctx, node.KubeletUnit); err != nil {
		slog.Warn("the kubelet was not restarted", "error", err)
	}
	a.restarted = time.Now()
}
