package image

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	maxAttempts = 5
	maxPause    = 2 * time.Minute
	// minProgress is how much of a body must arrive for each span of patience, so that a trickle counts as a stall.
	minProgress = 4 << 10
)

// newConnections speaks HTTP/1.1 only: a connection for each layer is faster on long links, and buffers less.
func newConnections() *http.Transport {
	return &http.Transport{
		Proxy:              http.ProxyFromEnvironment,
		DialContext:        new(net.Dialer).DialContext,
		DisableCompression: true,
		IdleConnTimeout:    time.Minute,
	}
}

// plainHosts are the hosts that need no TLS.
type plainHosts []string

func parsePlainHosts(hosts []string) (plainHosts, error) {
	var parsed plainHosts
	for _, host := range hosts {
		clean := plainHost(host)
		if u, err := url.Parse("//" + clean); err != nil || u.Host != clean || clean == "" {
			return nil, fmt.Errorf("the plain HTTP registry %q must be written as HOST or HOST:PORT", host)
		}
		parsed = append(parsed, clean)
	}
	return parsed, nil
}

func plainHost(host string) string {
	return strings.TrimSuffix(strings.ToLower(strings.TrimSpace(host)), ":80")
}

func (p plainHosts) allow(hostPort string) bool {
	hostPort = plainHost(hostPort)
	host := (&url.URL{Host: hostPort}).Hostname()
	addr, _ := netip.ParseAddr(host)
	return host == "localhost" || addr.IsLoopback() || slices.Contains(p, hostPort)
}

// wire carries every request of a pull, also those for tokens and those after a redirect. It insists on TLS, ends
// stalls, and waits when a registry asks it to.
type wire struct {
	next     http.RoundTripper
	plain    plainHosts
	patience time.Duration
	onPause  func(time.Duration)
}

func (w *wire) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Scheme != "https" && !w.plain.allow(req.URL.Host) {
		return nil, fmt.Errorf("refusing plain HTTP to %s, which is not listed as a plain HTTP registry", req.URL.Host)
	}
	for attempt := 1; ; attempt++ {
		resp, err := w.send(req)
		if err != nil || !asksForRetry(resp) || req.Body != nil {
			return resp, err
		}
		resp.Body.Close()
		pause := max(retryAfter(resp), 250*time.Millisecond<<attempt)
		if attempt == maxAttempts || pause > maxPause {
			state := "it is unavailable"
			if resp.StatusCode == http.StatusTooManyRequests {
				state = "it is rate limiting this host"
			}
			return nil, fmt.Errorf("%s (HTTP %d); try again in %s", state, resp.StatusCode, pause.Round(time.Second))
		}
		pause += rand.N(pause / 4) // hosts that were turned away together must not return together
		w.onPause(pause)
		select {
		case <-req.Context().Done():
			return nil, fmt.Errorf("waiting after HTTP %d: %w", resp.StatusCode, context.Cause(req.Context()))
		case <-time.After(pause):
		}
	}
}

func asksForRetry(resp *http.Response) bool {
	switch resp.StatusCode {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return false
}

func retryAfter(resp *http.Response) time.Duration {
	value := resp.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	then, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	if now, err := http.ParseTime(resp.Header.Get("Date")); err == nil {
		return then.Sub(now) // this host's clock may be wrong
	}
	return time.Until(then)
}

func (w *wire) send(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	watchdog := time.AfterFunc(w.patience, func() {
		cancel(fmt.Errorf("%s stalled: it sent next to nothing for %s; check the registry and the network", req.URL.Host, w.patience))
	})
	resp, err := w.next.RoundTrip(req.WithContext(ctx))
	watchdog.Stop()
	if err != nil {
		cancel(nil)
		return nil, err
	}
	resp.Body = &watchedBody{body: resp.Body, watchdog: watchdog, patience: w.patience, cancel: cancel}
	return resp, nil
}

// watchedBody counts only the time spent in Read, so that a slow disk is not blamed on the registry.
type watchedBody struct {
	body     io.ReadCloser
	watchdog *time.Timer
	cancel   context.CancelCauseFunc
	patience time.Duration
	waited   time.Duration
	received int
}

func (b *watchedBody) Read(p []byte) (int, error) {
	start := time.Now()
	b.watchdog.Reset(b.patience - b.waited)
	n, err := b.body.Read(p)
	b.watchdog.Stop()
	b.waited += time.Since(start)
	if b.received += n; b.received >= minProgress {
		b.waited, b.received = 0, 0
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.body.Close()
}
