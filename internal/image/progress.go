package image

import (
	"sync"
	"time"
)

// meter gathers the progress of all layers.
type meter struct {
	Progress
	mu     sync.Mutex
	report func(Progress)
	last   time.Time
}

func (m *meter) add(n int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.Done += n
	if m.report != nil && n > 0 && (m.Done == m.Total || time.Since(m.last) >= 200*time.Millisecond) {
		m.last = time.Now()
		m.report(m.Progress)
	}
}

func (m *meter) pause(d time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.report != nil {
		m.report(Progress{Done: m.Done, Total: m.Total, Pause: d})
	}
}

func (m *meter) expect(n int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.Total += n
}

// stop silences the meter: the request that lost the race between HTTPS and HTTP may outlive its pull.
func (m *meter) stop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.report = nil
}
