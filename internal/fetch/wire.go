package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"syscall"
	"time"
)

const (
	defaultPatience = 30 * time.Second
	maxAttempts     = 5
	maxPause        = 2 * time.Minute
	// minProgress is how much of a body must arrive for each span of patience, so that a trickle counts as a stall.
	minProgress = 4 << 10
)

var errStalled = errors.New("stalled")

// Wire carries every request of a download, also those for tokens and those after a redirect. It ends stalls, waits
// when a server asks it to, and repeats a request whose connection was cut before the answer.
type Wire struct {
	Next http.RoundTripper
	// Allow, if set, may refuse a request before it is sent.
	Allow func(*url.URL) error
	// Patience is how long a server may stall. Zero means 30 s.
	Patience time.Duration
	// OnPause, if set, is told of each wait for a busy server.
	OnPause func(time.Duration)
}

// RoundTrip implements http.RoundTripper. A request with a body is sent only once.
func (w *Wire) RoundTrip(req *http.Request) (*http.Response, error) {
	if w.Allow != nil {
		if err := w.Allow(req.URL); err != nil {
			return nil, err
		}
	}
	if req.Body != nil && req.Body != http.NoBody {
		if req.ContentLength <= 0 || req.ContentLength > minProgress {
			return w.Next.RoundTrip(req) // An upload takes as long as it takes.
		}
		return w.send(req)
	}
	for attempt := 1; ; attempt++ {
		resp, err := w.send(req)
		pause := 50 * time.Millisecond << attempt
		switch {
		case wasCut(err) && attempt < maxAttempts:
		case err != nil || !asksForRetry(resp):
			return resp, err
		default:
			resp.Body.Close()
			if pause, err = w.pauseFor(resp, attempt); err != nil {
				return nil, err
			}
		}
		if err := sleep(req.Context(), pause); err != nil {
			return nil, err
		}
	}
}

func wasCut(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET)
}

func asksForRetry(resp *http.Response) bool {
	switch resp.StatusCode {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return false
}

func (w *Wire) pauseFor(resp *http.Response, attempt int) (time.Duration, error) {
	pause := max(retryAfter(resp), 250*time.Millisecond<<attempt)
	if attempt == maxAttempts || pause > maxPause {
		state := "it is unavailable"
		if resp.StatusCode == http.StatusTooManyRequests {
			state = "it is rate limiting this host"
		}
		return 0, fmt.Errorf("%s (HTTP %d); try again in %s", state, resp.StatusCode, pause.Round(time.Second))
	}
	pause += rand.N(pause / 4) // hosts that were turned away together must not return together
	if w.OnPause != nil {
		w.OnPause(pause)
	}
	return pause, nil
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

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return fmt.Errorf("waiting to try again: %w", context.Cause(ctx))
	case <-time.After(d):
		return nil
	}
}

func (w *Wire) send(req *http.Request) (*http.Response, error) {
	patience := cmp.Or(w.Patience, defaultPatience)
	ctx, cancel := context.WithCancelCause(req.Context())
	watchdog := time.AfterFunc(patience, func() {
		cancel(fmt.Errorf("%s %w: it sent next to nothing for %s; check that server and the network", req.URL.Host, errStalled, patience))
	})
	resp, err := w.Next.RoundTrip(req.WithContext(ctx))
	watchdog.Stop()
	if err != nil {
		cancel(nil)
		return nil, err
	}
	resp.Body = &watchedBody{body: resp.Body, watchdog: watchdog, patience: patience, cancel: cancel}
	return resp, nil
}

// watchedBody counts only the time spent in Read, so that a slow disk is not blamed on the server.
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
