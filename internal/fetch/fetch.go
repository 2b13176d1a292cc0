// Package fetch downloads over bad links. It ends stalls, waits when a server asks it to, and resumes a broken
// download, also in a later process.
package fetch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
)

// Causes of a failed download, for errors.Is.
var (
	// ErrUnfit marks a failure that trying again will not mend. The other two match it as well.
	ErrUnfit    = errors.New("the download is no use")
	ErrNotFound = unfit("not found")
	ErrChecksum = unfit("wrong checksum")
)

type unfitError struct{ text string }

func unfit(text string) error              { return &unfitError{text} }
func (e *unfitError) Error() string        { return e.text }
func (e *unfitError) Is(target error) bool { return target == ErrUnfit }

const (
	maxRedirects = 10
	maxText      = 1 << 20
)

// Request names a file on a web server. Errors give only the URL's host, since its query may be a signature.
type Request struct {
	URL string
	// Transport is http.DefaultTransport if nil.
	Transport http.RoundTripper
	// SHA256, in hex, is checked if set. Without it, only HTTPS is used.
	SHA256 string
	// MaxSize is in bytes. Zero means no limit for File, and 1 MiB for Text.
	MaxSize int64
	// Progress, if set, is called a few times a second at most. The total is 0 if the server does not tell it.
	Progress func(done, total int64)
	// OnPause, if set, is told of each wait for a busy server.
	OnPause func(time.Duration)
}

// File makes `to` whole or leaves it absent, and returns its SHA-256. Unfinished work stays beside it, in files whose
// names start with its own, and the next call goes on from there. Only one call at a time may name the same path.
func File(ctx context.Context, r Request, to string) (sha256Hex string, err error) {
	d, err := r.download()
	if err != nil {
		return "", err
	}
	if have, _ := Sum(to); have != "" && have == d.SHA256 {
		return have, nil
	}
	if err := remove(to); err != nil {
		return "", err
	}
	d.Part = partOf(to)
	return d.run(ctx, func(content io.Reader) error {
		_, err := io.Copy(io.Discard, content)
		return err
	}, to)
}

// Text returns a small file, such as a list of checksums.
func Text(ctx context.Context, r Request) (text []byte, err error) {
	r.MaxSize = cmp.Or(r.MaxSize, maxText)
	d, err := r.download()
	if err != nil {
		return nil, err
	}
	err = d.Stream(ctx, func(content io.Reader) (err error) {
		text, err = io.ReadAll(content)
		return err
	})
	if err != nil {
		return nil, err
	}
	return text, nil
}

// Discard deletes what File made of `to`, finished or not.
func Discard(to string) error { return errors.Join(remove(to), DiscardPart(partOf(to))) }

func partOf(to string) string { return to + ".part" }

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Sum returns a file's SHA-256, in hex.
func Sum(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, f); err != nil {
		return "", err
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

func (r Request) download() (Download, error) {
	u, err := url.Parse(r.URL)
	if err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return Download{}, fmt.Errorf("%w: its address is not an http or https URL", ErrUnfit)
	}
	d := Download{Name: r.URL, SHA256: strings.ToLower(strings.TrimSpace(r.SHA256)), MaxSize: r.MaxSize, Progress: sparingly(r.Progress)}
	wire := &Wire{Next: cmp.Or(r.Transport, http.DefaultTransport), OnPause: r.OnPause, Allow: func(u *url.URL) error {
		if u.Scheme != "https" && d.SHA256 == "" {
			return fmt.Errorf("%w: plain HTTP to %s needs a sha256 to check the file against", ErrUnfit, u.Host)
		}
		return nil
	}}
	client := &http.Client{Transport: wire, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		next.Header.Del("Referer")
		if len(via) >= maxRedirects {
			return fmt.Errorf("%w: it redirects too often", ErrUnfit)
		}
		return nil
	}}
	d.Get = func(ctx context.Context, header http.Header) (*http.Response, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.URL, nil)
		if err != nil {
			return nil, err
		}
		request.Header = header
		response, err := client.Do(request)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", u.Host, WithoutURL(err))
		}
		if Answers(response) {
			return response, nil
		}
		response.Body.Close()
		return nil, refusal(u.Host, response.StatusCode)
	}
	return d, nil
}

func refusal(host string, code int) error {
	err := fmt.Errorf("%s answered %d %s", host, code, http.StatusText(code))
	switch {
	case code == http.StatusNotFound, code == http.StatusGone:
		return fmt.Errorf("%w: %w", ErrNotFound, err)
	case code < http.StatusInternalServerError && code != http.StatusRequestTimeout:
		return fmt.Errorf("%w: %w", ErrUnfit, err)
	}
	return err
}

// WithoutURL takes the URL, which may hold a signature, out of an error of http.Client.
func WithoutURL(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}

func sparingly(report func(done, total int64)) func(done, total int64) {
	if report == nil {
		return nil
	}
	var last time.Time
	return func(done, total int64) {
		if done == total || time.Since(last) >= 200*time.Millisecond {
			last = time.Now()
			report(done, total)
		}
	}
}
