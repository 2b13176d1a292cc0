// Package fuzz holds the fuzz targets that span several packages, or that need a jail. The others are beside their code.
package fuzz

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/berth-project/berth/internal/isolated"
)

func TestMain(m *testing.M) { isolated.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path string, content []byte) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, content, 0o600))
}

func printable(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

// bait is a file in the jail that no input may change. The seeds aim at it.
const bait = "/outside/kept"

func layBait(t *testing.T) { write(t, bait, []byte("kept")) }

// wantOnly fails if the bait has changed, or the jail holds anything new outside the folders.
func wantOnly(t *testing.T, folders ...string) {
	t.Helper()
	must(t, filepath.WalkDir("/", func(path string, _ fs.DirEntry, err error) error {
		for _, folder := range folders {
			if path == folder {
				return fs.SkipDir
			}
		}
		if path != "/" && path != filepath.Dir(bait) && path != bait {
			t.Errorf("%q was written, outside %q", path, folders)
		}
		return err
	}))
	content, err := os.ReadFile(bait)
	must(t, err)
	if info, err := os.Lstat(bait); err != nil || info.Mode() != 0o600 || string(content) != "kept" {
		t.Errorf("%s was changed: %v, %q, %v", bait, info, content, err)
	}
}
