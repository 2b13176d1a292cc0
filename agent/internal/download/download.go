// Package download fetches a build of the agent, and verifies it before it gets its name.
package download

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/berth-project/berth/internal/durable"
)

// ErrUnfit marks a failure that trying again will not mend.
var ErrUnfit = errors.New("the download is no use")

// maxSize bounds a download, and the program in it.
const maxSize = 256 << 20

// stallLimit is how long a server may send nothing.
const stallLimit = time.Minute

// Get opens a URL. Unless the content will be verified by its hash, it follows no redirect away from HTTPS.
func Get(ctx context.Context, address string, verified bool) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.ResponseHeaderTimeout, transport.DisableKeepAlives, transport.DisableCompression = 30*time.Second, true, true
	client := &http.Client{Transport: transport, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if next.URL.Scheme != "https" && !verified {
			return fmt.Errorf("%w: it redirects to plain HTTP, which needs the parameter sha256", ErrUnfit)
		}
		if len(via) >= 10 {
			return fmt.Errorf("%w: it redirects too often", ErrUnfit)
		}
		return nil
	}}
	response, err := client.Do(request)
	// The URL stays out of errors, since its query may be a signature.
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("%s: %w", request.URL.Host, failed.Err)
	}
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	response.Body.Close()
	err = fmt.Errorf("%s answered %s", request.URL.Host, response.Status)
	if code := response.StatusCode; code < 500 && code != http.StatusTooManyRequests && code != http.StatusRequestTimeout {
		err = fmt.Errorf("%w: %w", ErrUnfit, err)
	}
	return nil, err
}

// Program stores, durably, what open gives: the program itself, or a .tar.gz with a file named berth. wantSum is the
// SHA-256 of the download, if known. The result is that of the program.
func Program(open func() (io.ReadCloser, error), wantSum, to string) (string, error) {
	body, err := open()
	if err != nil {
		return "", err
	}
	defer body.Close()
	durable.Sweep(to)
	file, err := renameio.NewPendingFile(to, renameio.WithTempDir(filepath.Dir(to)), renameio.WithStaticPermissions(0o755))
	if err != nil {
		return "", err
	}
	defer file.Cleanup() //nolint:errcheck // A leftover is swept by the next download.

	downloaded, program := sha256.New(), sha256.New()
	stall := time.AfterFunc(stallLimit, func() { body.Close() })
	defer stall.Stop()
	source := &recorder{r: io.TeeReader(limit(body), downloaded), stall: stall}
	buffered := bufio.NewReader(source)
	content, unfit := unpack(buffered)
	if unfit == nil {
		sink := &recorder{w: io.MultiWriter(file, program)}
		if _, unfit = io.Copy(sink, limit(content)); sink.err != nil {
			return "", sink.err
		}
	}
	// A broken connection or a wrong hash explains a broken archive, so both are looked for first.
	if _, _ = io.Copy(io.Discard, buffered); source.err != nil {
		return "", source.err
	}
	if got := hex.EncodeToString(downloaded.Sum(nil)); wantSum != "" && got != wantSum {
		return "", fmt.Errorf("%w: its sha256 is %s, not %s", ErrUnfit, got, wantSum)
	}
	if unfit != nil {
		return "", fmt.Errorf("%w: %w", ErrUnfit, unfit)
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return "", err
	}
	return hex.EncodeToString(program.Sum(nil)), durable.SyncDir(filepath.Dir(to))
}

func unpack(r *bufio.Reader) (io.Reader, error) {
	if magic, _ := r.Peek(2); !bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		return r, nil
	}
	inflated, err := gzip.NewReader(r)
	if err != nil {
		return nil, err
	}
	for archive := tar.NewReader(limit(inflated)); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil, errors.New("the archive holds no file named berth")
		}
		if err != nil || (header.Typeflag == tar.TypeReg && path.Base(header.Name) == "berth") {
			return archive, err
		}
	}
}

// Sum returns a file's SHA-256.
func Sum(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, f)
	return hex.EncodeToString(hash.Sum(nil)), err
}

type limited struct{ io.LimitedReader }

func limit(r io.Reader) io.Reader { return &limited{io.LimitedReader{R: r, N: maxSize + 1}} }

func (l *limited) Read(p []byte) (int, error) {
	if l.N == 0 {
		return 0, fmt.Errorf("%w: it is larger than %d MiB", ErrUnfit, maxSize>>20)
	}
	return l.LimitedReader.Read(p)
}

// recorder keeps the error of its reader or writer, so that it can be told from those of the layers above.
type recorder struct {
	r   io.Reader
	w   io.Writer
	err error
	// stall is put off by each read.
	stall *time.Timer
}

func (r *recorder) Read(p []byte) (int, error) {
	n, err := r.r.Read(p)
	if !r.stall.Reset(stallLimit) && err != nil {
		err = fmt.Errorf("the server sent nothing for %s", stallLimit)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

func (r *recorder) Write(p []byte) (n int, err error) {
	n, r.err = r.w.Write(p)
	return n, r.err
}
