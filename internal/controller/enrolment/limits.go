package enrolment

import (
	"hash/maphash"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Each limit is per replica.
const (
	// An enrolment takes two requests, so 5,000 hosts behind one address are through in a minute and a half.
	sourceRate  = 100
	sourceBurst = 1000
	retryAfter  = "5"

	maxConnections = 8192
	maxHeader      = 16 << 10
	readTimeout    = 15 * time.Second

	// maxWorking bounds the load on the API server. Further grants queue for up to queueTimeout.
	maxWorking   = 32
	queueTimeout = 5 * time.Second
	workTimeout  = 20 * time.Second

	// A host fetches up to four small files before it joins, and 5,000 behind one address may boot at once.
	fileRate  = 500
	fileBurst = 20000
	// Those who are turned away from a download come back spread over this many seconds, and not as one wave.
	minDownloadPause, maxDownloadPause = 5, 30

	// A download of the agent may take an hour, which is 25 MB at 56 kbit/s, as long as it keeps moving.
	downloadTimeout    = time.Hour
	stallTimeout       = 2 * time.Minute
	maxDownloads       = 1024
	maxSourceDownloads = 256
)

// buckets limits a rate for each of any number of keys in fixed memory. Keys that hash alike share their allowance.
type buckets struct {
	seed     maphash.Seed
	limiters [4096]*rate.Limiter
}

func newBuckets(limit rate.Limit, burst int) *buckets {
	b := &buckets{seed: maphash.MakeSeed()}
	for i := range b.limiters {
		b.limiters[i] = rate.NewLimiter(limit, burst)
	}
	return b
}

func (b *buckets) allow(key string) bool {
	return b.limiters[maphash.String(b.seed, key)%uint64(len(b.limiters))].Allow()
}

// network names the sender behind a peer address. One IPv6 host commonly has a whole /64.
func network(peer string) string {
	addrPort, _ := netip.ParseAddrPort(peer)
	ip := addrPort.Addr().Unmap()
	if ip.Is6() {
		return netip.PrefixFrom(ip, 64).Masked().String()
	}
	return ip.String()
}

// downloads counts those under way, so that they cannot take all the connections that enrolment needs.
type downloads struct {
	mu       sync.Mutex
	total    int
	bySource map[string]int
}

func (d *downloads) begin(source string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.total >= maxDownloads || d.bySource[source] >= maxSourceDownloads {
		return false
	}
	d.total++
	d.bySource[source]++
	return true
}

func (d *downloads) end(source string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.total--
	if d.bySource[source]--; d.bySource[source] == 0 {
		delete(d.bySource, source)
	}
}
