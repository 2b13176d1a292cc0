package podnet

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"github.com/berth-project/berth/internal/network"
)

type target struct {
	name    string
	address netip.Addr
}

type probeSettings struct {
	from    netip.Addr
	targets []target
	// every is zero if there are to be no probes.
	every  time.Duration
	misses int
}

// prober pings other nodes' own addresses in their pod ranges from this node's. Their kernels answer, so a probe tests
// the path in both directions, and no agent.
type prober struct {
	changed func()
	stop    func()

	mu       sync.Mutex
	settings probeSettings
	// unanswered counts the probes in a row that each address has let pass, and judged holds those that have answered
	// once or have been given up.
	unanswered map[netip.Addr]int
	judged     map[netip.Addr]bool
}

// aim keeps what is known of the targets that stay.
func (p *prober) aim(s probeSettings) error {
	if s.every <= 0 || len(s.targets) == 0 {
		s = probeSettings{}
	}
	if p.stop != nil && (s.from != p.settings.from || s.every != p.settings.every) {
		p.stop()
		p.stop = nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	unanswered, judged := map[netip.Addr]int{}, map[netip.Addr]bool{}
	for _, t := range s.targets {
		unanswered[t.address], judged[t.address] = p.unanswered[t.address], p.judged[t.address]
	}
	if p.settings, p.unanswered, p.judged = s, unanswered, judged; p.stop != nil || s.targets == nil {
		return nil
	}
	kind, request := "ip4:icmp", icmp.Type(ipv4.ICMPTypeEcho)
	if s.from.Is6() {
		kind, request = "ip6:ipv6-icmp", ipv6.ICMPTypeEchoRequest
	}
	conn, err := icmp.ListenPacket(kind, s.from.String())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var tasks sync.WaitGroup
	echo := icmp.Message{Type: request, Body: &icmp.Echo{ID: rand.N(1 << 16)}}
	tasks.Go(func() { p.send(ctx, conn, echo, s.every) })
	tasks.Go(func() { p.receive(conn, request.Protocol()) })
	p.stop = func() {
		cancel()
		conn.Close()
		tasks.Wait()
	}
	return nil
}

func (p *prober) send(ctx context.Context, conn *icmp.PacketConn, echo icmp.Message, every time.Duration) {
	packet, _ := echo.Marshal(nil) // Only a body of another type can fail.
	for tick := time.Tick(every); ; {
		p.mu.Lock()
		s := p.settings
		for _, t := range s.targets {
			if p.unanswered[t.address]++; p.unanswered[t.address] == s.misses+1 {
				p.judged[t.address] = true
				p.changed()
			}
		}
		p.mu.Unlock()
		for _, t := range s.targets {
			_, _ = conn.WriteTo(packet, &net.IPAddr{IP: t.address.AsSlice()}) // It counts as unanswered.
		}
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

func (p *prober) receive(conn *icmp.PacketConn, protocol int) {
	for buffer := make([]byte, 128); ; {
		n, from, err := conn.ReadFrom(buffer)
		if err != nil {
			return
		}
		m, err := icmp.ParseMessage(protocol, buffer[:n])
		if err != nil || (m.Type != ipv4.ICMPTypeEchoReply && m.Type != ipv6.ICMPTypeEchoReply) {
			continue
		}
		address := network.AddrOf(from.(*net.IPAddr).IP)
		p.mu.Lock()
		if missed, ours := p.unanswered[address]; ours {
			if missed > p.settings.misses || !p.judged[address] {
				p.changed()
			}
			p.unanswered[address], p.judged[address] = 0, true
		}
		p.mu.Unlock()
	}
}

// silent names the targets that have been given up. sure says that none is yet to be judged.
func (p *prober) silent() (names []string, sure bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	sure = true
	for _, t := range p.settings.targets {
		if sure = sure && p.judged[t.address]; p.unanswered[t.address] > p.settings.misses {
			names = append(names, t.name)
		}
	}
	slices.Sort(names)
	return names, sure
}
