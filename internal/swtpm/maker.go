package swtpm

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Maker is swtpm's own certificate authority, a root with one intermediate, in the role of a TPM's manufacturer.
type Maker struct{ dir string }

// NewMaker returns a manufacturer that lasts as long as the test. Its CAs are made with its first TPM.
func NewMaker(t testing.TB) Maker {
	t.Helper()
	m := Maker{t.TempDir()}
	for name, text := range map[string]string{
		"setup":   "create_certs_tool = swtpm_localca\ncreate_certs_tool_config = DIR/ca\ncreate_certs_tool_options = DIR/options\n",
		"ca":      "statedir = DIR\nsigningkey = DIR/key.pem\nissuercert = DIR/issuer.pem\ncertserial = DIR/serial\n",
		"options": "--platform-manufacturer test\n--platform-version 1\n--platform-model test\n",
	} {
		must(t, os.WriteFile(filepath.Join(m.dir, name), []byte(strings.ReplaceAll(text, "DIR", m.dir)), 0o600))
	}
	return m
}

// Make returns a started TPM with certificates for an RSA and a P-384 key. The flags are swtpm_setup's.
func (m Maker) Make(t testing.TB, flags ...string) *TPM {
	t.Helper()
	tpm := New(t)
	args := append([]string{"--tpm2", "--tpmstate", tpm.Dir, "--create-ek-cert", "--config", filepath.Join(m.dir, "setup")}, flags...)
	if output, err := exec.Command("swtpm_setup", args...).CombinedOutput(); err != nil {
		t.Fatalf("swtpm_setup: %v: %s", err, output)
	}
	must(t, tpm.Start())
	return tpm
}

// RootFile is the path of the root's certificate.
func (m Maker) RootFile() string { return filepath.Join(m.dir, "swtpm-localca-rootca-cert.pem") }

// IssuerFile is the path of the intermediate's.
func (m Maker) IssuerFile() string { return filepath.Join(m.dir, "issuer.pem") }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
