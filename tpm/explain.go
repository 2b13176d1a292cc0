package tpm

import (
	"errors"
	"fmt"
	"time"

	"github.com/google/go-tpm/tpm2"
)

// Bits of TPMA_PERMANENT and TPMA_STARTUP_CLEAR.
const (
	endorsementAuthSet = 1 << 1
	inLockout          = 1 << 9
	endorsementEnabled = 1 << 2
)

// checkEndorsement finds out whether the endorsement hierarchy can be used, and takes the password if it needs one.
func (c *conn) checkEndorsement(password []byte) error {
	permanent, err := c.property(tpm2.TPMPTPermanent)
	if err != nil {
		return err
	}
	if permanent&endorsementAuthSet != 0 {
		if c.password = password; len(password) == 0 {
			return errors.New("its endorsement hierarchy has a password; give it with --tpm-password-file, " +
				"or remove it with `tpm2_changeauth -c endorsement -p PASSWORD`, which keeps every key")
		}
	}
	enabled, err := c.property(tpm2.TPMPTStartupClear)
	if err != nil {
		return err
	}
	if enabled&endorsementEnabled == 0 {
		return errors.New("its endorsement hierarchy is disabled; enable it in the firmware's settings and restart the host")
	}
	return nil
}

func (c *conn) endorsement() tpm2.AuthHandle {
	return tpm2.AuthHandle{Handle: tpm2.TPMRHEndorsement, Auth: tpm2.PasswordAuth(c.password)}
}

// explain adds the remedy to those of the TPM's errors that have one.
func (c *conn) explain(err error) error {
	switch {
	case errors.Is(err, tpm2.TPMRCLockout):
		wait := "wait with the host powered on"
		if seconds, _ := c.property(tpm2.TPMPTLockoutInterval); seconds > 0 {
			wait = fmt.Sprintf("wait %s with the host powered on", time.Duration(seconds)*time.Second)
		}
		return fmt.Errorf("it is in lockout; %s, or run `tpm2_dictionarylockout --clear-lockout` with the lockout password: %w", wait, err)
	case errors.Is(err, tpm2.TPMRCObjectMemory), errors.Is(err, tpm2.TPMRCSessionMemory), errors.Is(err, tpm2.TPMRCSessionHandles):
		return fmt.Errorf("other programs' keys or sessions fill it; use %s, free them with tpm2_flushcontext, or restart the host: %w", DefaultPath, err)
	case errors.Is(err, tpm2.TPMRCBadAuth) && c.password != nil:
		return fmt.Errorf("its endorsement hierarchy refuses the password; correct the file of --tpm-password-file: %w", err)
	case errors.Is(err, tpm2.TPMRCInitialize):
		return fmt.Errorf("it was never started; enable it in the firmware's settings, or give swtpm --flags startup-clear: %w", err)
	case errors.Is(err, tpm2.TPMRCFailure):
		return fmt.Errorf("it is in failure mode; power the host off and on: %w", err)
	}
	return err
}
