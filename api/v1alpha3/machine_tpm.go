package v1alpha3

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// TPMStatus is what a host's TPM has proved, as the controller found at its latest join or renewal.
type TPMStatus struct {
	// The public half of its endorsement key.
	EKPublicKey string `json:"ekPublicKey,omitempty"`
	// Whether a trusted manufacturer vouches for that key.
	Certificate *EKCertificate `json:"certificate,omitempty"`
	// How the host booted.
	Boot *BootStatus `json:"boot,omitempty"`
	// When this was proved. A proof that shows nothing new is noted at most every ten minutes.
	AttestedAt *metav1.Time `json:"attestedAt,omitempty"`
}

// EKCertificate is the verdict on the certificate of an endorsement key.
type EKCertificate struct {
	// Verified, or else Missing, Invalid, KeyMismatch or Untrusted.
	State CertificateState `json:"state,omitempty"`
	// Why it is not Verified.
	Message string `json:"message,omitempty"`
	// The CA that signed it. Like the next two, this is only the host's word unless the state is Verified.
	Issuer string `json:"issuer,omitempty"`
	// The TPM's maker, such as IFX or STM.
	Manufacturer string `json:"manufacturer,omitempty"`
	// The TPM's model.
	Model string `json:"model,omitempty"`
}

// CertificateState tells whether a certificate shows that a TPM is genuine.
type CertificateState string

// The states of an endorsement key's certificate.
const (
	CertificateVerified    CertificateState = "Verified"
	CertificateMissing     CertificateState = "Missing"
	CertificateInvalid     CertificateState = "Invalid"
	CertificateKeyMismatch CertificateState = "KeyMismatch"
	CertificateUntrusted   CertificateState = "Untrusted"
)
