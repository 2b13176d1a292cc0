package download

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func archive(t *testing.T, name string) []byte {
	t.Helper()
	var out bytes.Buffer
	packed := gzip.NewWriter(&out)
	files := tar.NewWriter(packed)
	err := files.WriteHeader(&tar.Header{Name: name, Size: int64(len(program))})
	_, writeErr := io.WriteString(files, program)
	if err := errors.Join(err, writeErr, files.Close(), packed.Close()); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

const program = "the program"

func sum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func TestProgram(t *testing.T) {
	good := archive(t, "./dist/berth")
	serve := func(data []byte) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(data) }
	}
	answer := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
	}
	for _, c := range []struct {
		name    string
		handler http.HandlerFunc
		sum     string
		says    string
		unfit   bool
	}{
		{name: "the program itself", handler: serve([]byte(program)), sum: sum([]byte(program))},
		{name: "an archive", handler: serve(good), sum: sum(good)},
		{name: "a wrong hash", handler: serve(good), sum: sum(nil), says: "its sha256 is " + sum(good), unfit: true},
		{name: "another archive", handler: serve(archive(t, "README")), says: "no file named berth", unfit: true},
		{name: "a missing file", handler: answer(http.StatusNotFound), says: "404", unfit: true},
		{name: "a busy server", handler: answer(http.StatusServiceUnavailable), says: "503"},
		{name: "an unverified redirect to plain HTTP", handler: http.RedirectHandler("/b", http.StatusFound).ServeHTTP, says: "needs the parameter sha256", unfit: true},
		{name: "a broken connection", sum: sum(good), says: "unexpected EOF", handler: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", fmt.Sprint(len(good)))
			_, _ = w.Write(good[:20])
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			server := httptest.NewServer(c.handler)
			defer server.Close()
			dir := t.TempDir()
			open := func() (io.ReadCloser, error) { return Get(t.Context(), server.URL+"/a?secret", c.sum != "") }
			got, err := Program(open, c.sum, filepath.Join(dir, "berth"))
			if c.says == "" {
				if stored, _ := Sum(filepath.Join(dir, "berth")); err != nil || got != sum([]byte(program)) || stored != got {
					t.Errorf("got %s, stored %s, %v", got, stored, err)
				}
				return
			}
			if err == nil || !strings.Contains(err.Error(), c.says) || strings.Contains(err.Error(), "secret") || errors.Is(err, ErrUnfit) != c.unfit {
				t.Errorf("got %v", err)
			}
			if left, _ := os.ReadDir(dir); len(left) > 0 {
				t.Errorf("it left %v", left)
			}
		})
	}
}
