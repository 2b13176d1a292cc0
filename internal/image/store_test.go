package image

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOpen(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o755))
	s, err := Open(dir)
	must(t, err)
	if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the store is not private: %v, %v", info, err)
	}
	_, err = s.Dirs(Image{Layers: []string{"sha256:../.."}})
	wantError(t, err, nil, "not a SHA-256 digest")

	must(t, os.WriteFile(s.path("store.json"), []byte(`{"format":2}`), 0o600))
	_, err = Open(dir)
	wantError(t, err, nil, "has format 2")
}

func TestMountOverlay(t *testing.T) {
	for _, c := range []struct {
		name     string
		lowers   int
		writable bool
	}{{"one", 1, false}, {"one", 1, true}, {`a,b:c\d"`, 2, true}, {"many", 160, false}, {"many", 160, true}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			base := scratch(t, "16m")
			mkdir := func(name string) string {
				dir := filepath.Join(base, c.name, name)
				must(t, os.MkdirAll(dir, 0o755))
				return dir
			}
			var lowers []string
			for i := range c.lowers {
				lowers = append(lowers, mkdir(fmt.Sprint(i)))
				must(t, os.WriteFile(filepath.Join(lowers[i], "top"), fmt.Append(nil, i), 0o644))
			}
			must(t, os.WriteFile(filepath.Join(lowers[c.lowers-1], "bottom"), []byte("b"), 0o644))
			target, upper, work := mkdir("target"), "", ""
			if c.writable {
				upper, work = mkdir("upper"), mkdir("work")
			}
			must(t, MountOverlay(target, lowers, upper, work))
			t.Cleanup(func() { must(t, unix.Unmount(target, 0)) })
			wantFile(t, target, "top", "0")
			wantFile(t, target, "bottom", "b")
			err := os.WriteFile(filepath.Join(target, "top"), []byte("new"), 0o644)
			if c.writable {
				wantFile(t, upper, "top", "new")
			} else {
				wantError(t, err, syscall.EROFS)
			}
		})
	}
}
