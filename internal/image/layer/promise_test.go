package layer

import (
	"os"
	"path/filepath"
	"testing"
)

// The sample was written by writeIndex in format 1 of the store. It must never be made anew.
func TestStoredSampleOpens(t *testing.T) {
	entries, err := readIndex("testdata")
	if err != nil || len(entries) != 2 {
		t.Fatalf("%d entries, %v", len(entries), err)
	}
	if e := entries[1]; e.Name != "/bin/sh" || e.Type != '2' || e.Link != "dash" || e.Mode != 0o777 || e.UID != 1 || e.GID != 2 || !e.Placed {
		t.Errorf("got %+v", e)
	}
	whole, err := os.ReadFile(filepath.Join("testdata", indexFile))
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	for size := range len(whole) {
		if err := os.WriteFile(filepath.Join(dir, indexFile), whole[:size], 0o644); err != nil {
			t.Fatal(err)
		}
		if _, err := readIndex(dir); err == nil {
			t.Fatalf("the first %d bytes pass for an index", size)
		}
	}
}
