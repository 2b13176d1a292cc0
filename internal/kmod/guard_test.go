package kmod

import (
	"os"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/hostpath"
)

func TestAModuleThatCrashesTheHostIsSkippedOnce(t *testing.T) {
	l := &loader{state: hostpath.State(t.TempDir())}
	// What is on disk in the middle of a load is what the next boot finds.
	crash := func() error {
		return l.guard(Module{}, func() error {
			next := t.TempDir()
			err := os.CopyFS(next, os.DirFS(string(l.state)))
			l.state = hostpath.State(next)
			return err
		})
	}
	for range maxCrashes {
		if err := crash(); err != nil {
			t.Fatal(err)
		}
	}
	if err := l.guard(Module{Digest: "another"}, func() error { return nil }); err != nil {
		t.Errorf("another build: %v", err)
	}
	if err := crash(); err == nil || !strings.Contains(err.Error(), "went down 2 times") {
		t.Errorf("the third load: %v", err)
	}
	for range 2 * maxCrashes {
		if err := l.guard(Module{}, func() error { return nil }); err != nil {
			t.Errorf("a later load: %v", err)
		}
	}
}
