package enrolment

import (
	"hash/maphash"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
)

// Each limit is per replica.
const (
	// An enrolment takes two requests, so 5,000 hosts behind one address are through in a minute and a half.
	sourceRate  = 100
	sourceBurst = 1000
	// The whole of such a fleet may ask at once, from as many addresses.
	totalRate  = 500
	totalBurst = 10000
	retryAfter = 5

	// Requests in progress may hold bodyBudget bytes together, beyond freeBody each. Only an event log is larger.
	freeBody         = 16 << 10
	bodyBudget       = 64 << 20
	sourceBodyBudget = 16 << 20
	// A list or map of small values takes many times its size once it is decoded. A real request has some 40 values.
	maxValues = 1000

	// Hosts that wait for approval, and the cards that are listed for each.
	maxWaiting       = 500
	maxSourceWaiting = 100
	maxMACs          = 8

	// The oldest support bundles make room, so that they never take up more than about 100 MB of the cluster's store.
	maxSupportBundles = 100

	// Each takes some 55 KB. Hosts beyond that wait in the kernel, or come back.
	maxConnections = 2048
	maxHeader      = 16 << 10
	readTimeout    = 15 * time.Second

	// maxWorking bounds the load on the API server. Further grants queue for up to queueTimeout.
	maxWorking   = 32
	queueTimeout = 5 * time.Second
	workTimeout  = 20 * time.Second
	// furthestAppointment is how far ahead a host that finds no room may be told to come back.
	furthestAppointment = 10 * time.Minute

	// A host fetches up to four small files before it joins, and 5,000 behind one address may boot at once.
	fileRate  = 500
	fileBurst = 20000
	// Those who are turned away from a download come back spread over this many seconds, and not as one wave.
	minDownloadPause, maxDownloadPause = 5, 30

	// A download of the agent may take an hour, which is 25 MB at 56 kbit/s, as long as it keeps moving.
	downloadTimeout = time.Hour
	stallTimeout    = 2 * time.Minute
	// Downloads must not take all the connections that enrolment needs.
	maxDownloads       = 1024
	maxSourceDownloads = 256
)

// limits is what the two steps of the protocol have used of the above.
type limits struct {
	sources *buckets
	total   *rate.Limiter
	bodies  *shares
	working *semaphore.Weighted
	diary   *diary
}

func newLimits() limits {
	return limits{
		sources: newBuckets(sourceRate, sourceBurst), total: rate.NewLimiter(totalRate, totalBurst),
		bodies: newShares(bodyBudget, sourceBodyBudget), working: semaphore.NewWeighted(maxWorking), diary: &diary{},
	}
}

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

// shares hands out a bounded amount of something, of which no one source can take all.
type shares struct {
	limit, sourceLimit int

	mu       sync.Mutex
	total    int
	bySource map[string]int
}

func newShares(limit, sourceLimit int) *shares {
	return &shares{limit: limit, sourceLimit: sourceLimit, bySource: map[string]int{}}
}

func (s *shares) take(source string, n int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.total+n > s.limit || s.bySource[source]+n > s.sourceLimit {
		return false
	}
	s.total += n
	s.bySource[source] += n
	return true
}

func (s *shares) giveBack(source string, n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total -= n
	if s.bySource[source] -= n; s.bySource[source] == 0 {
		delete(s.bySource, source)
	}
}
