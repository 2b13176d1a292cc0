package swtpm

import (
	"errors"
	"os"
	"testing"
)

// Start runs a new TPM until the test ends.
func Start(t testing.TB) (socketPath string) {
	t.Helper()
	tpm := New(t)
	if err := tpm.Start(); err != nil {
		t.Fatal(err)
	}
	return tpm.Socket()
}

// New returns a TPM that is not yet started, and removes it when the test ends.
func New(t testing.TB) *TPM {
	t.Helper()
	// t.TempDir holds the test's name, which can be too long for a socket.
	dir, err := os.MkdirTemp("", "swtpm")
	if err != nil {
		t.Fatal(err)
	}
	tpm := &TPM{Dir: dir}
	t.Cleanup(func() {
		if err := errors.Join(tpm.Kill(), os.RemoveAll(dir)); err != nil {
			t.Error(err)
		}
	})
	return tpm
}
