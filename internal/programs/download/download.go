// Package download fetches the files that package programs has decided on, verifies them, and takes the programs out.
package download

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/berth-project/berth/internal/fetch"
	"github.com/berth-project/berth/internal/programs"
	"github.com/berth-project/berth/internal/textfile"
)

// The largest real download is about a fifth of these.
const (
	maxDownload = 512 << 20
	maxUnpacked = 1 << 30
)

// Client downloads programs. Its errors name a field and a host, and no other part of an address but the file's name.
type Client struct {
	Transport http.RoundTripper
	// Dir keeps unfinished downloads, and nothing else.
	Dir string
	// Progress, if set, is called a few times a second for each download, also concurrently.
	Progress func(name programs.Name, done, total int64)
	// OnPause, if set, is told of each wait for a busy server.
	OnPause func(time.Duration)
}

// Verifiable is a download whose release and checksum are known. Only Identify makes one.
type Verifiable struct {
	programs.Download
	url *url.URL
	// sumOrigin says where the checksum came from.
	sumOrigin string
}

// Identify asks the source for whichever of release and checksum the settings leave open.
func (c Client) Identify(ctx context.Context, d programs.Download) (v Verifiable, err error) {
	if d.Open() {
		if d, err = c.latest(ctx, d); err != nil {
			return v, err
		}
	}
	v = Verifiable{Download: d, sumOrigin: d.Fields().SHA256 + "." + d.Arch}
	if v.url, err = d.URL(); err != nil || d.SHA256 != "" {
		return v, err
	}
	sums := d.ChecksumURL(v.url)
	name, pin := filepath.Base(sums.Path), v.sumOrigin
	v.sumOrigin = "the published " + name
	text, err := c.text(ctx, sums)
	if errors.Is(err, fetch.ErrNotFound) {
		return v, failed(v.Download, v.url, fmt.Errorf("%w: it has no %s; check %s and the address, or set %s", ErrNoChecksum, name, d.Fields().Version, pin))
	}
	if errors.Is(err, fetch.ErrUnfit) {
		// A bucket answers 403 for a file that it lacks, and a signed address opens only the one file.
		err = fmt.Errorf("%w; if it is not published there, set %s", err, pin)
	}
	if err != nil {
		return v, failed(v.Download, v.url, fmt.Errorf("get %s: %w", name, err))
	}
	var found bool
	if v.SHA256, found = d.Checksum(v.url, text); !found {
		return v, failed(v.Download, v.url, fmt.Errorf("%w: its %s has no SHA-256 sum for the file; mend that, or set %s", ErrNoChecksum, name, pin))
	}
	return v, nil
}

func (c Client) latest(ctx context.Context, d programs.Download) (programs.Download, error) {
	marker, err := d.LatestURL()
	if err != nil {
		return d, err
	}
	text, err := c.text(ctx, marker)
	settled, ok := d.Settle(text)
	if err == nil && !ok {
		err = fmt.Errorf("%w: it names no release of that series", ErrContent)
	}
	if err != nil {
		return d, failed(d, marker, fmt.Errorf("get %s: %w; give all three numbers in %s to do without it",
			filepath.Base(marker.Path), err, d.Fields().Version))
	}
	return settled, nil
}

func (c Client) text(ctx context.Context, u *url.URL) (string, error) {
	text, err := fetch.Text(ctx, fetch.Request{URL: u.String(), Transport: c.Transport, OnPause: c.OnPause})
	if err == nil {
		text, err = textfile.Clean(text)
	}
	return string(text), err
}

// Get downloads the file and, once it matches its checksum, gives take each of the programs in it. The file stays in
// Dir, so that the caller can first make its own result durable.
func (c Client) Get(ctx context.Context, v Verifiable, take Taker) error {
	dir, err := c.workDir(v)
	if err != nil {
		return err
	}
	request := fetch.Request{URL: v.url.String(), Transport: c.Transport, SHA256: v.SHA256, MaxSize: maxDownload, OnPause: c.OnPause}
	if c.Progress != nil {
		request.Progress = func(done, total int64) { c.Progress(v.Name, done, total) }
	}
	file := filepath.Join(dir, "file")
	switch _, err = fetch.File(ctx, request, file); {
	case errors.Is(err, fetch.ErrChecksum):
		err = fmt.Errorf("%w; correct %s, or the file on that server", err, v.sumOrigin)
	case errors.Is(err, fetch.ErrNotFound):
		err = fmt.Errorf("%w; check %s and the address", err, v.Fields().Version)
	case err == nil:
		err = extract(v.Download, file, take)
	}
	if err != nil {
		return failed(v.Download, v.url, err)
	}
	return nil
}

// workDir clears away what was begun for the same program under other settings.
func (c Client) workDir(v Verifiable) (string, error) {
	parent := filepath.Join(c.Dir, string(v.Name))
	dir := filepath.Join(parent, v.SHA256)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(parent); err != nil {
		return "", err
	}
	return dir, os.MkdirAll(dir, 0o700)
}
