package netboot

import (
	"maps"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// keptFor is well over the time from a host's first request to the start of its kernel.
	keptFor = time.Hour
	// maxKept bounds each table. Only a client that knows a live Boot.ID or its host's MAC adds to one.
	maxKept = 1 << 14
	// A machine may cause logBurst lines at once, which is more than a boot needs, and then one in each logInterval.
	logBurst, logInterval = 100, time.Minute
)

// memory is the little that the server knows beyond its Directory. Losing it costs a host one attempt at most.
type memory struct {
	mu       sync.Mutex
	attempts recent[string, attempt]
	// askers holds the Boot.ID that each address last named by TFTP. Loaders also ask for names without one, and in
	// proxy mode nothing else ties an address to a host.
	askers recent[netip.Addr, string]
	// lines holds each machine's share of the log.
	lines recent[string, *rate.Limiter]
}

type attempt struct {
	// offers counts those since the last fetch.
	offers  int
	readISO bool
}

func (m *memory) offered(id string) (offers int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	a := m.attempts.get(id)
	a.offers++
	m.attempts.put(id, a)
	return a.offers
}

func (m *memory) fetched(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	a := m.attempts.get(id)
	a.offers = 0
	m.attempts.put(id, a)
}

func (m *memory) asked(client netip.Addr, id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.askers.put(client, id)
}

func (m *memory) lastID(client netip.Addr) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.askers.get(client)
}

func (m *memory) firstReadOfISO(id string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	a := m.attempts.get(id)
	m.attempts.put(id, attempt{readISO: true})
	return !a.readISO
}

func (m *memory) mayLog(machine string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	share := m.lines.get(machine)
	if share == nil {
		share = rate.NewLimiter(rate.Every(logInterval), logBurst)
	}
	m.lines.put(machine, share)
	return share.Allow()
}

// recent is a map that forgets.
type recent[K comparable, V any] map[K]dated[V]

type dated[V any] struct {
	value V
	at    time.Time
}

func (r recent[K, V]) get(key K) (value V) {
	if d := r[key]; time.Since(d.at) < keptFor {
		return d.value
	}
	return value
}

func (r *recent[K, V]) put(key K, value V) {
	if len(*r) >= maxKept {
		maps.DeleteFunc(*r, func(_ K, d dated[V]) bool { return time.Since(d.at) >= keptFor })
	}
	if *r == nil || len(*r) >= maxKept {
		*r = recent[K, V]{}
	}
	(*r)[key] = dated[V]{value, time.Now()}
}
