package parts

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

func TestCachedBuildsOncePerRecipe(t *testing.T) {
	t.Setenv("BERTH_CACHE", t.TempDir())
	var builds atomic.Int32
	var users sync.WaitGroup
	for i := range 8 {
		users.Go(func() {
			recipe := fmt.Sprint(i % 2)
			dir, err := Cached("part", recipe, func(dir string) error {
				builds.Add(1)
				return os.WriteFile(filepath.Join(dir, "file"), []byte(recipe), 0o644)
			})
			if got, _ := os.ReadFile(filepath.Join(dir, "file")); err != nil || string(got) != recipe {
				t.Errorf("recipe %s: got %q, %v", recipe, got, err)
			}
		})
	}
	users.Wait()
	if builds.Load() != 2 {
		t.Errorf("%d builds for 2 recipes", builds.Load())
	}
}

func TestCachedKeepsNothingOfAnUnfinishedBuild(t *testing.T) {
	t.Setenv("BERTH_CACHE", t.TempDir())
	broken := errors.New("broken")
	var partial string
	if _, err := Cached("part", "", func(dir string) error { partial = dir; return broken }); !errors.Is(err, broken) {
		t.Fatalf("got %v, want the build's error", err)
	}
	// This is what a build that was killed leaves.
	if err := os.MkdirAll(filepath.Join(partial, "stale"), 0o755); err != nil {
		t.Fatal(err)
	}
	dir, err := Cached("part", "", func(dir string) error { return os.Mkdir(filepath.Join(dir, "fresh"), 0o755) })
	if entries, _ := os.ReadDir(dir); err != nil || len(entries) != 1 || entries[0].Name() != "fresh" {
		t.Errorf("got %v, %v", entries, err)
	}
}

func TestDownload(t *testing.T) {
	const program = "#!/bin/sh\n"
	var tgz bytes.Buffer
	packer := gzip.NewWriter(&tgz)
	if err := errors.Join(Files{"coredns": {Mode: 0o755, Content: program}}.WriteTar(packer), packer.Close()); err != nil {
		t.Fatal(err)
	}
	served := map[string]string{
		"/plain": program, "/plain.sha256": fmt.Sprintf("%x", sha256.Sum256([]byte(program))),
		"/a.tgz": tgz.String(), "/a.tgz.sha256": fmt.Sprintf("%x  a.tgz\n", sha256.Sum256(tgz.Bytes())),
		"/changed": program, "/changed.sha256": fmt.Sprintf("%x", sha256.Sum256(nil)),
		"/unsummed": program,
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, ok := served[r.URL.Path]; ok {
			fmt.Fprint(w, body)
		} else {
			http.NotFound(w, r)
		}
	}))
	defer server.Close()

	for url, refusal := range map[string]string{"/plain": "", "/a.tgz": "", "/changed": "was published", "/unsummed": "404"} {
		path := filepath.Join(t.TempDir(), "coredns")
		err := download(t.Context(), server.URL+url, path)
		got, _ := os.ReadFile(path)
		if refusal == "" && (err != nil || string(got) != program) {
			t.Errorf("%s: got %q, %v", url, got, err)
		}
		if refusal != "" && (!strings.Contains(fmt.Sprint(err), refusal) || got != nil) {
			t.Errorf("%s: got %q, %v; want no file and %q", url, got, err, refusal)
		}
	}
}
