package enroll

import "github.com/berth-project/berth/tpm"

const (
	// MaxEventLog bounds a firmware's event log, in bytes. Real ones stay under a tenth of it.
	MaxEventLog = 1 << 20
	// MaxCertificates bounds an EK's certificate and its issuers together, in bytes.
	MaxCertificates = 64 << 10
)

// Evidence is what a host sends along with a TPM's proof. The controller believes only what it can check.
type Evidence struct {
	Certificates tpm.Certificates `json:"certificates,omitzero"`
	// EventLog is the firmware's account of the quoted PCRs.
	EventLog []byte `json:"eventLog,omitempty"`
	// These say why either could not be read.
	CertificateError string `json:"certificateError,omitempty"`
	EventLogError    string `json:"eventLogError,omitempty"`
}

// Hardware helps an operator to recognise a host that waits for approval.
type Hardware struct {
	SerialNumber string   `json:"serialNumber,omitempty"`
	MACs         []string `json:"macs,omitempty"`
}
