package plugin

import (
	"net/http"
	"sync/atomic"
	"time"
)

// serverClock tells the time by the API server's answers, since this computer's clock may be wrong.
type serverClock struct{ ahead atomic.Int64 }

// now is up to a second behind, because a Date header has no fractions.
func (c *serverClock) now() time.Time { return time.Now().Add(time.Duration(c.ahead.Load())) }

func (c *serverClock) follow(next http.RoundTripper) http.RoundTripper { return dateReader{c, next} }

type dateReader struct {
	clock *serverClock
	next  http.RoundTripper
}

func (d dateReader) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := d.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if date, err := http.ParseTime(resp.Header.Get("Date")); err == nil {
		d.clock.ahead.Store(int64(time.Until(date)))
	}
	return resp, nil
}

// WrappedRoundTripper lets client-go reach the transport, to cancel requests.
func (d dateReader) WrappedRoundTripper() http.RoundTripper { return d.next }
