// Package tpm lets a host prove which TPM 2.0 it has, and a verifier check that proof.
//
// The host's TPM holds two private keys, and neither can leave it. The endorsement key (EK) is the host's identity: it
// outlives reinstalls and a clear of the TPM, but it can only decrypt. The attestation key (AK) signs for it. Both are
// derived from the TPM's endorsement seed when needed, so nothing is stored on the host or written to the TPM. The
// verifier holds no key, only one secret for each exchange:
//
//	host                          verifier
//	TPM.Keys     -- Keys -->      NewChallenge, which also returns the secret
//	TPM.Prove    <-- Challenge --
//	             -- Proof -->     Verify
//
// The challenge is the secret, encrypted so that only a TPM with that EK and that AK gives it up. The proof is the AK's
// quote over a 32-byte binding and the PCRs, with a MAC made from the secret.
//
// The verifier's caller must:
//   - keep the secret from the host and from everyone else, and let it expire soon;
//   - compute the binding itself, as a hash of a fresh nonce and of all that the proof is to vouch for;
//   - decide whether it trusts [Attested.EKPublicKey]. A proof shows possession of that key, not that a real chip holds
//     it: software can make a key with the same attributes, and then [Attested.PCRs] are whatever it likes.
//
// The host's caller must likewise compute the binding, and never sign one that it was merely sent.
package tpm

// BindingSize is the length in bytes of the value that a proof vouches for.
const BindingSize = 32

// Keys are a TPM's public keys, each a marshalled TPMT_PUBLIC. They are only a claim until [Verify] accepts a proof.
type Keys struct {
	EK []byte `json:"ek"`
	AK []byte `json:"ak"`
	// Banks are the active ones among [Banks].
	Banks []Bank `json:"banks,omitempty"`
}

// Challenge is the input of TPM2_ActivateCredential, and says what to quote. It is safe to send to a host that is not yet trusted.
type Challenge struct {
	Credential []byte `json:"credential"`
	Seed       []byte `json:"seed"`
	// Bank is the one in which to quote [QuotedPCRs]. It is empty for a TPM that has none active.
	Bank Bank `json:"bank,omitempty"`
}

// Proof answers one Challenge for one binding.
type Proof struct {
	// Quote is a TPMS_ATTEST that holds the binding, and Signature the AK's TPMT_SIGNATURE of it.
	Quote     []byte `json:"quote"`
	Signature []byte `json:"signature"`
	// MAC shows that the host recovered the secret, which itself never travels.
	MAC []byte `json:"mac"`
	// PCRs are the values of which the quote holds a digest, by index.
	PCRs map[int][]byte `json:"pcrs,omitempty"`
}
