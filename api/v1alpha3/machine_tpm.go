package v1alpha3

// TPMStatus describes a host's TPM.
type TPMStatus struct {
	// The public half of its endorsement key.
	EKPublicKey string `json:"ekPublicKey,omitempty"`
}
