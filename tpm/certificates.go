package tpm

import "fmt"

// The NV indices in which a maker may store the CAs above the EK's certificate, end to end.
const firstIssuerIndex, lastIssuerIndex = 0x01c00100, 0x01c001ff

// Certificates is what a TPM holds about the key that [TPM.Keys] returns. The bytes are as stored, with any header or
// padding, and nothing vouches for them.
type Certificates struct {
	// EK is empty in a TPM without a certificate.
	EK []byte `json:"ek,omitempty"`
	// Issuers holds any number of intermediate certificates.
	Issuers []byte `json:"issuers,omitempty"`
}

// Certificates reads the EK's certificate and its issuers.
func (t *TPM) Certificates() (found Certificates, err error) {
	err = t.use(func(c *conn) error {
		kind, err := c.chooseEK()
		if err != nil {
			return err
		}
		if found.EK, err = c.readNV(kind.certificate); err != nil {
			return err
		}
		indices, err := c.handlesFrom(firstIssuerIndex)
		if err != nil {
			return fmt.Errorf("list its NV indices: %w", err)
		}
		for _, index := range indices {
			if index > lastIssuerIndex {
				break
			}
			part, err := c.readNV(index)
			if err != nil {
				return err
			}
			found.Issuers = append(found.Issuers, part...)
		}
		return nil
	})
	return found, err
}
