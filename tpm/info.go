package tpm

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/google/go-tpm/tpm2"
)

// Info is what a TPM says of itself.
type Info struct {
	// Manufacturer is a code of the TCG's, such as IFX or STM.
	Manufacturer, Firmware string
	// EKKind is the kind of key that [TPM.Keys] returns, such as RSA-2048.
	EKKind string
	// InLockout is true while too many wrong passwords or power cuts keep other programs' keys from being used.
	InLockout bool
	// PCRs are those that a proof would quote now.
	PCRs PCRs
}

// Info describes the TPM.
func (t *TPM) Info() (info Info, err error) {
	err = t.use(func(c *conn) (err error) {
		var maker, firmware, permanent uint32
		for property, into := range map[tpm2.TPMPT]*uint32{
			tpm2.TPMPTManufacturer: &maker, tpm2.TPMPTFirmwareVersion1: &firmware, tpm2.TPMPTPermanent: &permanent,
		} {
			if *into, err = c.property(property); err != nil {
				return err
			}
		}
		info.Manufacturer = strings.Trim(string(binary.BigEndian.AppendUint32(nil, maker)), "\x00 ")
		info.Firmware, info.InLockout = fmt.Sprintf("%d.%d", firmware>>16, firmware&0xffff), permanent&inLockout != 0
		kind, err := c.chooseEK()
		if err != nil {
			return err
		}
		banks, err := c.activeBanks()
		if err != nil {
			return err
		}
		info.EKKind, info.PCRs.Bank = kind.name, Keys{Banks: banks}.bank()
		info.PCRs.Values, err = c.readPCRs(info.PCRs.Bank)
		return err
	})
	return info, err
}
