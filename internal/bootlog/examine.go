package bootlog

import (
	"bytes"
	"encoding/hex"
	"fmt"

	"github.com/google/go-eventlog/tcg"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/tpm"
)

const secureBootPCR = 7

// Examine says what quoted PCRs and the host's log show of its boot.
func Examine(pcrs tpm.PCRs, raw []byte) v1alpha3.BootStatus {
	boot := v1alpha3.BootStatus{Bank: string(pcrs.Bank), EventLog: v1alpha3.EventLogMissing, SecureBoot: v1alpha3.SecureBootUnknown}
	if pcrs.Bank == "" {
		boot.Message = "the TPM has no SHA-256, SHA-384 or SHA-1 bank active"
		return boot
	}
	for _, index := range tpm.QuotedPCRs() {
		if value := pcrs.Values[index]; value != nil {
			boot.PCRs = append(boot.PCRs, v1alpha3.PCRValue{Index: int32(index), Value: hex.EncodeToString(value)})
		}
	}
	if len(raw) == 0 {
		boot.Message = "the host sent no event log"
		return boot
	}
	log, err := Parse(raw)
	if err != nil {
		boot.EventLog, boot.Message = v1alpha3.EventLogInvalid, err.Error()
		return boot
	}
	var differing []int
	for index := range FirmwarePCRs {
		if events, explained := log.explain(pcrs, index); !explained {
			differing = append(differing, index)
		} else if index == secureBootPCR {
			boot.SecureBoot = secureBoot(pcrs.Bank, events)
		}
	}
	if boot.EventLog = v1alpha3.EventLogVerified; len(differing) > 0 {
		boot.EventLog, boot.Message = v1alpha3.EventLogMismatch, fmt.Sprintf("the event log does not replay to the %s PCRs %v", pcrs.Bank, differing)
	}
	return boot
}

// UEFI_VARIABLE_DATA for SecureBoot: the GUID of global variables and the name's length, then the value's length, the
// name and the value.
const (
	secureBootHead = "\x61\xdf\xe4\x8b\xca\x93\xd2\x11\xaa\x0d\x00\xe0\x98\x03\x2b\x8c\x0a\x00\x00\x00\x00\x00\x00\x00"
	secureBootName = "S\x00e\x00c\x00u\x00r\x00e\x00B\x00o\x00o\x00t\x00"
	secureBootOn   = secureBootHead + "\x01\x00\x00\x00\x00\x00\x00\x00" + secureBootName + "\x01"
)

// secureBoot believes only the first measurement of the variable, and only if nothing is hidden before it. Root on a
// host can extend PCR 7 with one that says otherwise, and can blank the data of the true one.
func secureBoot(bank tpm.Bank, events []tcg.Event) v1alpha3.SecureBootState {
	const separatorSize = 4
	for _, e := range events {
		switch data := string(e.Data); {
		case !bytes.Equal(sum(bank, e.Data), e.Digest), len(data) == separatorSize:
			return v1alpha3.SecureBootUnknown
		case data == secureBootOn:
			return v1alpha3.SecureBootEnabled
		case data == "UEFI Debug Mode", bytes.HasPrefix(e.Data, []byte(secureBootHead)) && bytes.Contains(e.Data, []byte(secureBootName)):
			return v1alpha3.SecureBootDisabled
		}
	}
	return v1alpha3.SecureBootUnknown
}
