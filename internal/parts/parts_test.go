package parts

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-project/berth/internal/programs"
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

// releaseSite answers for any host, and dials none.
type releaseSite map[string]string

func (s releaseSite) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	if body, ok := s[path.Base(r.URL.Path)]; ok {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(body))
	} else {
		http.NotFound(w, r)
	}
	response := w.Result()
	response.Request = r
	return response, nil
}

func TestFromUpstreamLeavesOnlyThePrograms(t *testing.T) {
	site := releaseSite{}
	r := release{programs: []string{"kube-proxy", "kubectl"}, upstream: programs.Kubernetes, version: "1.34.3"}
	for _, name := range r.programs {
		site[name], site[name+".sha256"] = "I am "+name, fmt.Sprintf("%x", sha256.Sum256([]byte("I am "+name)))
	}
	dir := t.TempDir()
	if err := r.fromUpstream(t.Context(), dir, site); err != nil {
		t.Fatal(err)
	}
	entries, _ := os.ReadDir(dir)
	if len(entries) != len(r.programs) {
		t.Fatalf("the folder holds %v", entries)
	}
	for _, e := range entries {
		info, _ := e.Info()
		if got, _ := os.ReadFile(filepath.Join(dir, e.Name())); string(got) != "I am "+e.Name() || info.Mode() != 0o755 {
			t.Errorf("%s has mode %v and holds %q", e.Name(), info.Mode(), got)
		}
	}
}
