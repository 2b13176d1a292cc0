package netboot

import (
	"net/netip"
	"sync"
)

// gate counts what clients have under way.
type gate struct {
	mu    sync.Mutex
	total int
	open  map[netip.Addr]int
}

// enter reports whether one more is within the limits. It counts either way, until leave.
func (g *gate) enter(client netip.Addr, limit, limitEach int) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open == nil {
		g.open = map[netip.Addr]int{}
	}
	g.total++
	g.open[client]++
	return g.total <= limit && g.open[client] <= limitEach
}

func (g *gate) leave(client netip.Addr) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.total--
	if g.open[client]--; g.open[client] == 0 {
		delete(g.open, client)
	}
}
