package hosttpm

import (
	"bytes"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/swtpm"
)

func TestPasswordFiles(t *testing.T) {
	for text, want := range map[string]string{
		"pass word\n": "pass word", "str:hex:1\r\n \n": "hex:1", "hex:0A00ff \n": "\n\x00\xff",
		"": "", "hex:xyz": "", "two\nlines": "", strings.Repeat("x", 65): "",
	} {
		if got, err := parsePassword([]byte(text)); string(got) != want || (err == nil) != (want != "") {
			t.Errorf("%q is read as %q, %v", text, got, err)
		}
	}
}

func FuzzPassword(f *testing.F) {
	f.Add([]byte("hex:00\r\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		if password, err := parsePassword(text); err == nil {
			if again, err := parsePassword(hex.AppendEncode([]byte("hex:"), password)); err != nil || !bytes.Equal(again, password) {
				t.Errorf("%q is read as %q, and that as %q (%v)", text, password, again, err)
			}
		}
	})
}

func TestMissingEvidenceIsExplained(t *testing.T) {
	dir := t.TempDir()
	s := Settings{Path: swtpm.Start(t), CertificateFile: filepath.Join(dir, "absent"), EventLog: filepath.Join(dir, "log")}
	if err := os.WriteFile(s.EventLog, make([]byte, enroll.MaxEventLog+1), 0o600); err != nil {
		t.Fatal(err)
	}
	chip, err := s.Open()
	if err != nil {
		t.Fatal(err)
	}
	if e := s.Evidence(chip); e.EventLog != nil || !strings.Contains(e.EventLogError, "limit of 1024 KiB") || !strings.Contains(e.CertificateError, "absent") {
		t.Errorf("got %q and %q", e.EventLogError, e.CertificateError)
	}
}
