// Package hosttpm opens a host's TPM as its configuration says, and gathers what goes along with a proof.
package hosttpm

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"fmt"
	"io"
	"os"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/textfile"
	"github.com/berth-project/berth/tpm"
)

// DefaultEventLog is where Linux shows the firmware's event log.
const DefaultEventLog = "/sys/kernel/security/tpm0/binary_bios_measurements"

// maxPassword is the size of the longest digest.
const maxPassword = 64

// Settings say where a TPM and its papers are. Only Path is required.
type Settings struct {
	// Path is a device or a socket.
	Path string
	// PasswordFile holds the endorsement hierarchy's password.
	PasswordFile string
	// CertificateFile holds the EK's certificate and then any intermediates, in place of those in the TPM.
	CertificateFile string
	// EventLog replaces DefaultEventLog.
	EventLog string
}

// Open checks that the TPM can be used.
func (s Settings) Open() (*tpm.TPM, error) {
	if s.PasswordFile == "" {
		return tpm.Open(s.Path)
	}
	text, err := textfile.Read(s.PasswordFile)
	if err != nil {
		return nil, fmt.Errorf("the TPM's password: %w", err)
	}
	password, err := parsePassword(text)
	if err != nil {
		return nil, fmt.Errorf("%s %w", s.PasswordFile, err)
	}
	return tpm.Open(s.Path, tpm.WithPassword(password))
}

// parsePassword takes the prefixes that tpm2-tools do. Its errors quote nothing.
func parsePassword(text []byte) (password []byte, err error) {
	text, rest, _ := bytes.Cut(bytes.TrimLeft(text, "\r\n"), []byte("\n"))
	text = bytes.TrimRight(text, "\r")
	if digits, ok := bytes.CutPrefix(text, []byte("hex:")); ok {
		password, err = hex.AppendDecode(nil, bytes.TrimSpace(digits))
	} else {
		password = bytes.TrimPrefix(text, []byte("str:"))
	}
	if err != nil || len(password) == 0 || len(password) > maxPassword || bytes.ContainsRune(text, '\r') || len(bytes.TrimSpace(rest)) > 0 {
		return nil, fmt.Errorf("must hold one line: a password of 1 to %d bytes, as text or as hex:DIGITS", maxPassword)
	}
	return password, nil
}

// Evidence never fails: what is missing matters only if a policy asks for it, and the controller then says why.
func (s Settings) Evidence(chip *tpm.TPM) (e enroll.Evidence) {
	var err error
	if s.CertificateFile != "" {
		e.Certificates.EK, err = read(s.CertificateFile, enroll.MaxCertificates)
	} else {
		e.Certificates, err = chip.Certificates()
	}
	if err != nil {
		e.CertificateError = err.Error()
	}
	if e.EventLog, err = read(cmp.Or(s.EventLog, DefaultEventLog), enroll.MaxEventLog); err != nil {
		e.EventLogError = err.Error()
	}
	return e
}

func read(path string, limit int) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, int64(limit)+1))
	if len(content) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %d KiB", path, limit>>10)
	}
	return content, err
}
