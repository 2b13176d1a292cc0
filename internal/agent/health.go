package agent

import (
	"context"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/selinux"
	"github.com/berth-project/berth/internal/status"
)

const (
	// startTimeout is how long a machine may be silent with no unit failing before that counts as a fault.
	startTimeout = 3 * time.Minute
	probeTimeout = 5 * time.Second
	// fullBelow is the free space under which a disk counts as full.
	fullBelow = 16 << 20
)

var unitReasons = map[string]string{
	node.SetupUnit:      reasonMachineFailed,
	node.CoreDNSUnit:    reasonCoreDNSFailed,
	node.ContainerdUnit: reasonContainerdFailed,
	node.KubeletUnit:    reasonKubeletFailed,
}

// checkHealth knocks at the machine's services, which is cheap, and looks for a cause only if one does not answer.
func (m *machine) checkHealth(ctx context.Context) {
	silent := hostpath.MachineUnit
	if m.find(ctx) {
		silent = m.running.Silent(ctx, m.committed.Spec)
	}
	if silent == "" {
		m.problem, m.silentSince = nil, time.Time{}
		return
	}
	if m.silentSince.IsZero() {
		m.silentSince = time.Now()
	}
	if stopping(ctx, m.host.Unit) {
		m.problem, m.silentSince = nil, time.Now()
		return
	}
	if p := m.diagnose(ctx); p != nil {
		m.problem = p
	} else if m.problem == nil && time.Since(m.silentSince) > startTimeout {
		m.problem = m.unitProblem(ctx, silent, "does not answer")
	}
}

// diagnose returns nil if all that is silent may just be starting.
func (m *machine) diagnose(ctx context.Context) *status.Problem {
	ctx, cancel := context.WithTimeout(ctx, 2*probeTimeout)
	defer cancel()
	if m.running == nil {
		if state, err := m.host.Unit.State(ctx); err == nil && state.Looping {
			if _, err := hostBinds(ctx, m.state, m.committed.Spec.HostMounts); err != nil {
				m.failing = hostpath.MachineUnit
				return classify(err, reasonMachineFailed)
			}
			return m.unitProblem(ctx, hostpath.MachineUnit, "does not start")
		}
		return nil
	}
	// Asking costs a few processes, which would slow down the very boot that is being waited for.
	if time.Since(m.silentSince) < 2*time.Second {
		return nil
	}
	units, _ := m.running.Units(ctx, m.committed.Spec.Units()...)
	for _, u := range units {
		if u.Crashed {
			return m.unitProblem(ctx, u.Name, "keeps failing")
		}
	}
	for _, u := range units {
		if u.Stopped && time.Since(m.silentSince) > time.Minute {
			m.failing = u.Name
			return newProblem(unitReasons[u.Name], needsPerson, "%[1]s is stopped; start it with `berth shell systemctl start %[1]s`", u.Name)
		}
	}
	return nil
}

func (m *machine) unitProblem(ctx context.Context, unit, what string) *status.Problem {
	m.failing = unit
	reason, ok := unitReasons[unit]
	if !ok {
		reason = reasonMachineFailed
	}
	return newProblem(reason, needsPerson, "%s %s%s%s", unit, what, m.lastWords(ctx, unit), selinux.Hint())
}

// freeSpace is in bytes. A disk that cannot be asked is not taken for full.
func freeSpace(state hostpath.State) uint64 {
	var fs unix.Statfs_t
	switch {
	case unix.Statfs(string(state), &fs) != nil:
		return math.MaxInt64
	case fs.Files > 0 && fs.Ffree == 0:
		return 0
	}
	return fs.Bavail * uint64(fs.Bsize)
}

// diskProblem is the cause behind most other problems when there is one, so it is looked for by itself.
func diskProblem(state hostpath.State) *status.Problem {
	if freeSpace(state) >= fullBelow {
		return nil
	}
	return newProblem(reasonDiskFull, needsPerson, "the disk that holds %s is full; free some space", state)
}
