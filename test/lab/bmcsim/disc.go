package bmcsim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"time"
)

// Disc is an inserted image. As with a real BMC nothing is copied: each read
// is a range request, and fails once the server stops answering for the URL.
type Disc struct {
	URL    string
	Size   int64
	client *http.Client
}

// loopbackClient is the default for media, so that a made-up URL in a test reaches no other machine.
func loopbackClient() *http.Client {
	dialer := &net.Dialer{
		Resolver: &net.Resolver{PreferGo: true, Dial: noDNS},
		Control: func(_, address string, _ syscall.RawConn) error {
			if to, err := netip.ParseAddrPort(address); err != nil || !to.Addr().IsLoopback() {
				return errors.New("the simulator reaches only loopback")
			}
			return nil
		},
	}
	return &http.Client{Timeout: time.Minute, Transport: &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}}
}

func noDNS(context.Context, string, string) (net.Conn, error) {
	return nil, errors.New("the simulator has no DNS")
}

// fetch opens the image of an insert, with a HEAD and a read of its last sector.
func (b *BMC) fetch(c call) (*Disc, error) {
	var allowed bool
	if b.locked(func() { allowed = b.authorized(c) && !b.faults.Dead }); !allowed {
		return nil, errors.New("not logged in")
	}
	resp, err := b.client.Head(c.Detail)
	if err != nil {
		return nil, err
	}
	_ = resp.Body.Close()
	if resp.StatusCode != http.StatusOK || resp.ContentLength <= 0 {
		return nil, fmt.Errorf("HEAD gave %s and the length %d", resp.Status, resp.ContentLength)
	}
	disc := &Disc{URL: c.Detail, Size: resp.ContentLength, client: b.client}
	sector := make([]byte, min(2048, disc.Size))
	if _, err := disc.ReadAt(sector, disc.Size-int64(len(sector))); err != nil {
		return nil, err
	}
	return disc, nil
}

// ReadAt implements io.ReaderAt.
func (d *Disc) ReadAt(p []byte, offset int64) (int, error) {
	want := min(int64(len(p)), d.Size-offset)
	if want <= 0 {
		return 0, io.EOF
	}
	req, err := http.NewRequest(http.MethodGet, d.URL, nil)
	if err != nil {
		return 0, err
	}
	req.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+want-1))
	resp, err := d.client.Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusPartialContent {
		return 0, fmt.Errorf("a range request gave %s", resp.Status)
	}
	n, err := io.ReadFull(resp.Body, p[:want])
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}
