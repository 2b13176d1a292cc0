package resolve

import (
	"strings"
	"testing"
	"time"

	"github.com/berth-project/berth/internal/enroll"
)

func TestShutdownGrace(t *testing.T) {
	for text, want := range map[string]time.Duration{"": 2 * time.Minute, "1s": time.Second, "1m30s": 90 * time.Second, "10m": 10 * time.Minute} {
		host := Host{ShutdownGrace: text}
		if got, faults := Live(enroll.Grant{}, host).ShutdownGrace(), host.Check(); got != want || len(faults) > 0 {
			t.Errorf("%q gives %s, want %s: %v", text, got, want, faults)
		}
	}
	for _, text := range []string{"0", "0s", "-5s", "90", "1.5s", "601s", "soon"} {
		if got := (Host{ShutdownGrace: text}).Check().Error(); !strings.HasPrefix(got, "shutdownGrace: ") || !strings.Contains(got, "from 1s to 10m") {
			t.Errorf("%q gives %q", text, got)
		}
	}
}
