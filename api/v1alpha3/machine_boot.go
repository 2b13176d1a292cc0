package v1alpha3

// BootStatus is what a TPM's quote shows of its host's boot.
type BootStatus struct {
	// The PCR bank that was quoted: sha256, sha384 or sha1. It is absent if the TPM has none of them active.
	Bank string `json:"bank,omitempty"`
	// The quoted values, in the form that a TrustPolicy takes.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	PCRs []PCRValue `json:"pcrs,omitempty"`
	// Whether the firmware's event log replays to PCRs 0 to 7: Verified, Mismatch, Invalid or Missing.
	EventLog EventLogState `json:"eventLog,omitempty"`
	// Why the log is not Verified.
	Message string `json:"message,omitempty"`
	// Enabled, Disabled, or Unknown unless the log explains PCR 7.
	SecureBoot SecureBootState `json:"secureBoot,omitempty"`
}

// EventLogState tells how a firmware's event log compares with the quote.
type EventLogState string

// The states of an event log.
const (
	EventLogVerified EventLogState = "Verified"
	EventLogMismatch EventLogState = "Mismatch"
	EventLogInvalid  EventLogState = "Invalid"
	EventLogMissing  EventLogState = "Missing"
)

// SecureBootState tells whether the firmware checked the signature of what it started.
type SecureBootState string

// The states of Secure Boot.
const (
	SecureBootEnabled  SecureBootState = "Enabled"
	SecureBootDisabled SecureBootState = "Disabled"
	SecureBootUnknown  SecureBootState = "Unknown"
)
