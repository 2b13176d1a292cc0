package image

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// cutWriter ends the answer after some bytes.
type cutWriter struct {
	http.ResponseWriter
	left int
	end  func()
}

func (w *cutWriter) Write(b []byte) (int, error) {
	n, err := w.ResponseWriter.Write(b[:min(len(b), w.left)])
	if w.left -= n; n < len(b) {
		w.ResponseWriter.(http.Flusher).Flush()
		w.end()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

// ranged serves a blob as a real registry does, and notes the ranges that were asked for.
type ranged struct {
	blob  []byte
	mu    sync.Mutex
	asked []string
}

func (s *ranged) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.asked = append(s.asked, r.Header.Get("Range"))
	s.mu.Unlock()
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(s.blob))
}

func (s *ranged) ranges() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.asked)
}

func TestLinkThatKeepsBreakingWhileTokensExpire(t *testing.T) {
	reg, s, body := newRegistry(t), newStore(t), noise(1<<20)
	img := imageOf(t, members{file("f", body)})
	img.blobs[0] = gzipped(t, img.blobs[0])
	ref, blob := reg.push(t, "v1", img), &ranged{blob: img.blobs[0]}
	var token atomic.Int32
	reg.inject(func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		switch {
		case r.URL.Path == "/token":
			fmt.Fprintf(w, `{"token":"t%d"}`, token.Load())
		case r.Header.Get("Authorization") != fmt.Sprint("Bearer t", token.Load()):
			w.Header().Set("WWW-Authenticate", `Bearer realm="`+reg.URL+`/token"`)
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasSuffix(r.URL.Path, hashOf(blob.blob).Hex):
			blob.ServeHTTP(&cutWriter{w, 100_000, func() { token.Add(1) }}, r)
		default:
			registry.ServeHTTP(w, r)
		}
	})
	pulled, err := s.Pull(t.Context(), ref, PullOptions{})
	must(t, err)
	wantFile(t, mountImage(t, s, pulled), "f", body)
	if asked := blob.ranges(); len(asked) != 11 || asked[10] != "bytes=1000000-" {
		t.Errorf("it asked for %q", asked)
	}
	wantEmpty(t, s, workDir, partsDir)
}

func TestRegistryThatIgnoresRange(t *testing.T) {
	reg, s, body := newRegistry(t), newStore(t), noise(1<<20)
	img := imageOf(t, members{file("first", "1"), file("f", body)})
	var calls atomic.Int32
	reg.serve(img.blobs[0], func(w http.ResponseWriter, r *http.Request) {
		if calls.Add(1) == 1 {
			w = &cutWriter{w, 500_000, func() { <-r.Context().Done() }}
		}
		_, _ = w.Write(img.blobs[0])
	})
	s.patience = time.Second
	var last Progress
	pulled, err := s.Pull(t.Context(), reg.push(t, "v1", img), PullOptions{Progress: func(p Progress) { last = p }})
	must(t, err)
	wantFile(t, mountImage(t, s, pulled), "f", body)
	if size := int64(len(img.blobs[0])); last.Done != size || last.Total != size {
		t.Errorf("progress ended at %+v, want %d bytes", last, size)
	}
}

func TestBrokenLinkIsNotBlamedOnTheImage(t *testing.T) {
	reg, s := newRegistry(t), newStore(t)
	img := imageOf(t, members{file("f", noise(1<<20))})
	reg.serve(img.blobs[0], func(w http.ResponseWriter, _ *http.Request) {
		_, _ = (&cutWriter{w, 9999, func() {}}).Write(img.blobs[0])
	})
	_, err := s.Pull(t.Context(), reg.push(t, "v1", img), PullOptions{})
	if wantError(t, err, nil, "broke off after 9999 of"); errors.Is(err, ErrCorrupt) {
		t.Error("a network failure is blamed on the image")
	}
	wantEmpty(t, s, layersDir, workDir)

	_, err = s.Pull(t.Context(), reg.push(t, "v1", imageOf(t, members{})), PullOptions{})
	must(t, err)
	wantEmpty(t, s, partsDir)
}

func TestResumeAfterAKill(t *testing.T) {
	for name, damaged := range map[string]bool{"sound": false, "damaged by a power cut": true} {
		t.Run(name, func(t *testing.T) {
			reg, s, body := newRegistry(t), newStore(t), noise(2<<20)
			img := imageOf(t, members{file("f", body)})
			ref, blob := reg.push(t, "v1", img), &ranged{blob: img.blobs[0]}
			reg.serve(blob.blob, func(w http.ResponseWriter, r *http.Request) {
				_, _ = w.Write(blob.blob[:1<<20])
				<-r.Context().Done()
			})
			child, part := startPull(t, s.dir, ref), s.path(partsDir, hashOf(blob.blob).Hex)
			for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
				if info, err := os.Stat(part); err == nil && info.Size() > 900_000 {
					break
				} else if time.Now().After(deadline) {
					t.Fatalf("the download is not kept: %v", err)
				}
			}
			must(t, child.Process.Kill())
			wantError(t, child.Wait(), nil, "killed")
			if damaged {
				must(t, errors.Join(os.Truncate(part, 4096), os.Truncate(part, 1<<20)))
			}

			reg.serve(blob.blob, blob.ServeHTTP)
			pulled, err := s.Pull(t.Context(), ref, PullOptions{})
			must(t, err)
			wantFile(t, mountImage(t, s, pulled), "f", body)
			asked, offset := blob.ranges(), 0
			_, _ = fmt.Sscanf(asked[0], "bytes=%d-", &offset)
			if len(asked) != 1 || (damaged && offset > 0) || (!damaged && offset < 500_000) {
				t.Errorf("it asked for %q", asked)
			}
			wantEmpty(t, s, workDir, partsDir)
		})
	}
}

func TestImageThatFitsOnlyWithoutItsDownload(t *testing.T) {
	s, body := openStore(t, scratch(t, "6m")), noise(4<<20)
	pulled, err := s.Pull(t.Context(), newRegistry(t).push(t, "v1", imageOf(t, members{file("f", body)})), PullOptions{})
	must(t, err)
	wantFile(t, mountImage(t, s, pulled), "f", body)
}
