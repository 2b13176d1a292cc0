// Package recorded finds, for tests, the data that others have recorded from real hardware. It lies beside the
// checkout, in ../shared/testdata.
package recorded

import (
	"os"
	"path/filepath"
	"testing"
)

// Dir returns a folder of the data. Without it the test is skipped, or fails if the variable CI is set.
func Dir(t testing.TB, name string) string {
	t.Helper()
	checkout, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	for checkout != filepath.Dir(checkout) {
		if _, err := os.Stat(filepath.Join(checkout, "go.mod")); err == nil {
			break
		}
		checkout = filepath.Dir(checkout)
	}
	dir := filepath.Join(checkout, "..", "shared", "testdata", name)
	if _, err := os.Stat(dir); err != nil {
		if os.Getenv("CI") != "" {
			t.Fatalf("CI needs the recorded data: %v", err)
		}
		t.Skipf("the recorded data is not at %s", dir)
	}
	return dir
}

// File returns the content of one file of the data.
func File(t testing.TB, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(Dir(t, filepath.Dir(name)), filepath.Base(name)))
	if err != nil {
		t.Fatal(err)
	}
	return content
}
