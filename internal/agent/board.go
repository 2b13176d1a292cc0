package agent

import (
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/berth-project/berth/internal/status"
	"github.com/berth-project/berth/internal/version"
)

// board keeps the status file current, and logs what is new on it. A pull reports from other goroutines.
type board struct {
	mu   sync.Mutex
	host status.Host
	post func(*status.Host) error
}

func newBoard(name string, bootstrapped bool, post func(*status.Host) error) *board {
	b := &board{post: post, host: status.Host{
		Name:  name,
		State: status.Joining,
		Agent: status.Agent{Running: true, Version: version.Version, PID: os.Getpid()},
	}}
	if bootstrapped {
		b.host.State = status.NotReady
	}
	return b
}

func (b *board) update(change func(*status.Host)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.host
	change(&b.host)
	for _, p := range b.host.Problems {
		if !slices.ContainsFunc(before.Problems, func(old status.Problem) bool { return old.Reason == p.Reason }) {
			slog.Warn(p.Message, "reason", p.Reason)
		}
	}
	if b.host.State != before.State {
		slog.Info("the host is " + string(b.host.State))
	}
	if err := b.post(&b.host); err != nil {
		slog.Warn("the status file was not written", "error", err)
	}
}

func (b *board) read() status.Host {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.host
}

func (b *board) beginStep(name, title string) {
	b.update(func(h *status.Host) {
		h.Steps = append(h.Steps, status.Step{Name: name, Title: title, Started: time.Now()})
	})
}

// detail says more about the step under way.
func (b *board) detail(text string) {
	b.update(func(h *status.Host) { h.Steps[len(h.Steps)-1].Detail = text })
}

func (b *board) endStep() {
	b.update(func(h *status.Host) { h.Steps[len(h.Steps)-1].Finished = time.Now() })
}
