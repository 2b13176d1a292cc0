package fetch

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

func noise(seed byte) []byte {
	raw := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(raw)
	return raw
}

var content, other = noise(1), noise(2)

func sumOf(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func serve(data []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"`+sumOf(data)+`"`)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	}
}

func answer(code int, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(code)
	}
}

// rewrite changes a header of the request, as a server would see it that misreads or ignores it.
func rewrite(name, value string, h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set(name, value)
		h(w, r)
	}
}

type cutWriter struct {
	http.ResponseWriter
	left int
	then func()
}

func (w *cutWriter) Write(b []byte) (int, error) {
	n, err := w.ResponseWriter.Write(b[:min(len(b), w.left)])
	if w.left -= n; n < len(b) {
		w.ResponseWriter.(http.Flusher).Flush()
		w.then()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

func cut(after int, h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { h(&cutWriter{w, after, func() {}}, r) }
}

func hang(after int, h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		h(&cutWriter{w, after, func() { <-r.Context().Done() }}, r)
	}
}

// site answers each request with the next handler, and all further ones with the last.
type site struct {
	*httptest.Server
	mu     sync.Mutex
	ranges []string
}

func newSite(t *testing.T, handlers ...http.HandlerFunc) *site {
	s := &site{}
	s.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		h := handlers[min(len(s.ranges), len(handlers)-1)]
		s.ranges = append(s.ranges, cmp.Or(strings.Trim(r.Header.Get("Range"), "bytes=-"), "0"))
		s.mu.Unlock()
		h(w, r)
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *site) request(sum string) Request {
	return Request{URL: s.URL + "/file?secret", Transport: s.Client().Transport, SHA256: sum}
}

func (s *site) wantOffsets(t *testing.T, want string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := strings.Join(s.ranges, " "); got != want {
		t.Errorf("the requests were from the offsets %s, want %s", got, want)
	}
}

func wantFile(t *testing.T, r Request, to string, want []byte) {
	t.Helper()
	sum, err := File(t.Context(), r, to)
	if stored, _ := Sum(to); err != nil || sum != sumOf(want) || stored != sum {
		t.Errorf("got %s and stored %s, want %s: %v", sum, stored, sumOf(want), err)
	}
	if files, _ := os.ReadDir(filepath.Dir(to)); len(files) != 1 {
		t.Errorf("the folder holds %v", files)
	}
}

type handlers = []http.HandlerFunc

func TestBrokenConnection(t *testing.T) {
	good, pin := serve(content), strings.ToUpper(sumOf(content))+"\r\n"
	unversioned := func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	}
	for name, c := range map[string]struct {
		handlers     handlers
		sum, offsets string
		want         []byte
	}{
		"with a hash":         {handlers{cut(1000, good), good}, pin, "0 1000", content},
		"with an ETag":        {handlers{cut(1000, good), good}, "", "0 1000", content},
		"with neither":        {handlers{cut(1000, unversioned), unversioned}, "", "0 0", content},
		"again and again":     {handlers{cut(150_000, good)}, "", "0 150000 300000 450000 600000 750000 900000", content},
		"before the answer":   {handlers{func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, good}, "", "0 0", content},
		"Range is ignored":    {handlers{cut(1000, good), rewrite("Range", "", good)}, pin, "0 1000", content},
		"Range is refused":    {handlers{cut(1000, good), answer(416), good}, pin, "0 1000 0", content},
		"Range is capped":     {handlers{cut(1000, good), rewrite("Range", "bytes=1000-1999", good), good}, "", "0 1000 2000", content},
		"a wrong offset":      {handlers{cut(1000, good), rewrite("Range", "bytes=999-", good), good}, "", "0 1000 0", content},
		"the file changed":    {handlers{cut(1000, good), serve(other)}, "", "0 1000", other},
		"If-Range is ignored": {handlers{cut(1000, good), rewrite("If-Range", "", serve(other))}, "", "0 1000 0", other},
		"a wrong first piece": {handlers{cut(1000, serve(other)), good}, pin, "0 1000 0", content},
		"busy in between":     {handlers{cut(1000, good), answer(429), good}, pin, "0 1000 1000", content},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, c.handlers...)
			wantFile(t, s.request(c.sum), filepath.Join(t.TempDir(), "f"), c.want)
			s.wantOffsets(t, c.offsets)
		})
	}
}

func TestLaterCallResumes(t *testing.T) {
	for name, c := range map[string]struct {
		between func(part string, r *Request) error
		offset  string
	}{
		"untouched":        {func(string, *Request) error { return nil }, "600000"},
		"an unmarked tail": {func(part string, _ *Request) error { return os.Truncate(part, 700_000) }, "600000"},
		"zeroed":           {func(part string, _ *Request) error { return os.WriteFile(part, make([]byte, 600_000), 0o600) }, "0"},
		"cut short":        {func(part string, _ *Request) error { return os.Truncate(part, 4096) }, "0"},
		"a zeroed mark":    {func(part string, _ *Request) error { return os.WriteFile(markOf(part), make([]byte, 200), 0o600) }, "0"},
		"another URL":      {func(_ string, r *Request) error { r.URL += "2"; return nil }, "0"},
	} {
		t.Run(name, func(t *testing.T) {
			s, to := newSite(t, cut(600_000, serve(content)), answer(500), serve(content)), filepath.Join(t.TempDir(), "f")
			r := s.request("")
			if _, err := File(t.Context(), r, to); err == nil || errors.Is(err, ErrUnfit) {
				t.Fatalf("got %v", err)
			}
			if _, err := os.Stat(to); err == nil {
				t.Fatal("half a file has its name")
			}
			if err := c.between(partOf(to), &r); err != nil {
				t.Fatal(err)
			}
			wantFile(t, r, to, content)
			r.SHA256 = sumOf(content)
			wantFile(t, r, to, content)
			s.wantOffsets(t, "0 600000 "+c.offset)
		})
	}
}

func TestFailures(t *testing.T) {
	endless := func(w http.ResponseWriter, r *http.Request) {
		for r.Context().Err() == nil {
			_, _ = w.Write(content)
		}
	}
	for says, c := range map[string]struct {
		handler http.HandlerFunc
		sum     string
		kind    error
	}{
		"404 Not Found":                   {answer(404), "", ErrNotFound},
		"403 Forbidden":                   {answer(403), "", ErrUnfit},
		"500 Internal":                    {answer(500), "", nil},
		"rate limiting this host":         {answer(429, "Retry-After", "3600"), "", nil},
		"its sha256 is " + sumOf(content): {serve(content), sumOf(other), ErrChecksum},
		"not " + sumOf(nil):               {cut(600_000, serve(content)), sumOf(nil), ErrChecksum},
		"limit of 2 MiB":                  {endless, "", ErrUnfit},
		"too large":                       {answer(200, "Content-Length", "9999999"), "", ErrUnfit},
		"needs a sha256":                  {answer(302, "Location", "http://127.0.0.1:1/?secret"), "", ErrUnfit},
		"redirects too often":             {answer(302, "Location", "/?secret"), "", ErrUnfit},
		"broke off after 0 of 1048576":    {cut(0, serve(content)), "", nil},
		"to a request for the whole file": {answer(416), "", nil},
	} {
		t.Run(says, func(t *testing.T) {
			t.Parallel()
			dir, r := t.TempDir(), newSite(t, c.handler).request(c.sum)
			r.MaxSize = 2 << 20
			_, err := File(t.Context(), r, filepath.Join(dir, "f"))
			if err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "secret") ||
				errors.Is(err, ErrUnfit) != (c.kind != nil) || (c.kind != nil && !errors.Is(err, c.kind)) {
				t.Errorf("got %v", err)
			}
			if left, _ := os.ReadDir(dir); len(left) > 0 {
				t.Errorf("it left %v", left)
			}
		})
	}
}

func TestTextWaitsAsLongAsItIsTold(t *testing.T) {
	t.Parallel()
	r := newSite(t, answer(429, "Retry-After", "1"), cut(1000, serve(other)), serve(content)).request("")
	start, pause := time.Now(), time.Duration(0)
	r.OnPause = func(d time.Duration) { pause += d }
	if text, err := Text(t.Context(), r); err != nil || !bytes.Equal(text, content) {
		t.Errorf("got %d bytes, %v", len(text), err)
	}
	if took := time.Since(start); took < time.Second || pause < time.Second {
		t.Errorf("it took %s and reported a pause of %s, but was told to wait a second", took, pause)
	}
}

func TestStall(t *testing.T) {
	silent := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	trickle := func(w http.ResponseWriter, r *http.Request) {
		for i := 0; r.Context().Err() == nil; i++ {
			_, _ = w.Write(content[i : i+1])
			w.(http.Flusher).Flush()
			time.Sleep(20 * time.Millisecond)
		}
	}
	for name, c := range map[string]struct {
		handlers handlers
		want     error
	}{
		"no answer": {handlers{silent}, errStalled},
		"a trickle": {handlers{trickle}, errStalled},
		"once":      {handlers{hang(500_000, serve(content)), serve(content)}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newSite(t, c.handlers...).request(sumOf(content))
			r.Transport = &Wire{Next: r.Transport, Patience: time.Second}
			if _, err := Text(t.Context(), r); !errors.Is(err, c.want) {
				t.Errorf("got %v, want %v", err, c.want)
			}
		})
	}
}

func TestCancellingKeepsThePart(t *testing.T) {
	s, to := newSite(t, hang(1000, serve(content)), serve(content)), filepath.Join(t.TempDir(), "f")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	d, _ := s.request("").download()
	d.Part = partOf(to)
	err := d.Stream(ctx, func(r io.Reader) error {
		defer cancel()
		_, err := io.CopyN(io.Discard, r, 1000)
		return err
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	wantFile(t, s.request(""), to, content)
	s.wantOffsets(t, "0 1000")
}
