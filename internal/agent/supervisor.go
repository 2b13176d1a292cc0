package agent

import (
	"context"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"time"

	sddaemon "github.com/coreos/go-systemd/v22/daemon"

	"github.com/berth-project/berth/internal/status"
)

// stuckAfter is longer than any step takes without a word. After it, the watchdog has the agent started anew.
const stuckAfter = time.Hour

// supervisor is the systemd that started the agent, if one did.
type supervisor struct {
	socket string
	began  time.Time
	// moved is when the loop last gave a sign of life, counted from began.
	moved atomic.Int64
	said  atomic.Pointer[string]
}

// findSupervisor feeds the watchdog until ctx ends. It takes systemd's variables away from the programs that the agent runs.
func findSupervisor(ctx context.Context) *supervisor {
	s := &supervisor{socket: os.Getenv("NOTIFY_SOCKET"), began: time.Now()}
	os.Unsetenv("NOTIFY_SOCKET")
	if limit, _ := sddaemon.SdWatchdogEnabled(true); limit > 0 {
		go s.feedWatchdog(ctx, limit/4)
	}
	return s
}

func (s *supervisor) feedWatchdog(ctx context.Context, every time.Duration) {
	for tick := time.Tick(every); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if still := time.Since(s.began) - time.Duration(s.moved.Load()); still > stuckAfter {
			slog.Error("the agent's loop is stuck", "for", still.Round(time.Second))
		} else {
			s.notify(sddaemon.SdNotifyWatchdog)
		}
	}
}

// show takes a report as a sign of life, and gives `systemctl status` its gist.
func (s *supervisor) show(h *status.Host) {
	s.moved.Store(int64(time.Since(s.began)))
	line := string(h.State)
	if len(h.Problems) > 0 {
		first, _, _ := strings.Cut(h.Problems[0].Message, "\n")
		line += ": " + first
	}
	if was := s.said.Swap(&line); was == nil || *was != line {
		s.notify("STATUS=" + line)
	}
}

func (s *supervisor) notify(message string) {
	if s.socket == "" {
		return
	}
	conn, err := net.Dial("unixgram", s.socket)
	if err == nil {
		defer conn.Close()
		_, err = conn.Write([]byte(message))
	}
	if err != nil {
		slog.Warn("systemd was not told", "message", message, "error", err)
	}
}
