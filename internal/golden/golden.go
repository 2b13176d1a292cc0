// Package golden compares a test's output with a file in its testdata folder. Run the tests with UPDATE_GOLDEN=1 to
// write the files anew.
package golden

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Check fails the test if got differs from testdata/name.
func Check(t testing.TB, name, got string) {
	t.Helper()
	CheckFile(t, filepath.Join("testdata", name), got)
}

func updating() bool { return os.Getenv("UPDATE_GOLDEN") != "" }

// CheckFile is Check for a file anywhere.
func CheckFile(t testing.TB, path, got string) {
	t.Helper()
	if updating() {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("%s differs (-want +got); if that is meant, run with UPDATE_GOLDEN=1:\n%s", path, diff)
	}
}
