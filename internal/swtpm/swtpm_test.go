package swtpm

import (
	"strings"
	"testing"
)

func TestOneProcessPerFolder(t *testing.T) {
	tpm := New(t)
	for _, end := range []func() error{tpm.Kill, tpm.Stop} {
		if err := tpm.Start(); err != nil {
			t.Fatal(err)
		}
		if err := (&TPM{Dir: tpm.Dir}).Start(); err == nil || !strings.Contains(err.Error(), "already runs") {
			t.Fatalf("a second start gave %v", err)
		}
		if err := end(); err != nil {
			t.Fatal(err)
		}
		if tpm.listening() || tpm.PID() != 0 {
			t.Fatal("swtpm still runs")
		}
	}
}
