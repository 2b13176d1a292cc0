package tpm

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/hmac"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/big"
	"slices"

	"github.com/google/go-tpm/tpm2"
)

// secretSize is the most that an EK named with SHA-256 can carry.
const secretSize = 32

// Attested is an endorsement key whose holder vouched for a binding. Only [Verify] makes one that holds a key.
type Attested struct {
	ek   []byte
	pcrs PCRs
}

// EKPublicKey returns the proven endorsement key in PKIX DER form.
func (a Attested) EKPublicKey() []byte { return bytes.Clone(a.ek) }

// PCRs returns what [QuotedPCRs] held when the TPM vouched. The bank is empty if it has none active.
func (a Attested) PCRs() PCRs { return a.pcrs.clone() }

// NewChallenge checks the attributes of both keys and makes a challenge that only a TPM holding both can answer.
// The secret is for [Verify], and must not reach the host.
func NewChallenge(k Keys) (c Challenge, secret []byte, err error) {
	ek, ak, err := k.parse()
	if err != nil {
		return Challenge{}, nil, err
	}
	name, err := tpm2.ObjectName(ak.area)
	if err != nil {
		return Challenge{}, nil, fmt.Errorf("attestation key: %w", err)
	}
	recipient, err := tpm2.ImportEncapsulationKey(ek.area)
	if err != nil {
		return Challenge{}, nil, fmt.Errorf("endorsement key: %w", err)
	}
	random := make([]byte, secretSize/2)
	rand.Read(random)
	secret = k.secret(random)
	if c.Credential, c.Seed, err = tpm2.CreateCredential(rand.Reader, recipient, name.Buffer, secret); err != nil {
		return Challenge{}, nil, fmt.Errorf("encrypt to the endorsement key: %w", err)
	}
	c.Bank = k.bank()
	return c, secret, nil
}

// secret follows the random half with a tag of the keys, so that a host cannot take a challenge with its own keys and
// have the answer checked against another's.
func (k Keys) secret(random []byte) []byte {
	return slices.Concat(random, mac(random, slices.Concat(k.EK, k.AK, []byte(k.bank()))))[:secretSize]
}

func mac(key, message []byte) []byte {
	h := hmac.New(sha256.New, key)
	h.Write(message)
	return h.Sum(nil)
}

// Verify checks that the TPM with keys k recovered the secret and signed the binding and the PCRs that
// the challenge asked for. k and p may be hostile.
func Verify(k Keys, secret, binding []byte, p Proof) (Attested, error) {
	if err := checkBinding(binding); err != nil {
		return Attested{}, err
	}
	ek, ak, err := k.parse()
	if err != nil {
		return Attested{}, err
	}
	if len(secret) != secretSize || !hmac.Equal(secret, k.secret(secret[:secretSize/2])) {
		return Attested{}, errors.New("the secret is not from a challenge for these keys")
	}
	quote, err := decode[tpm2.TPMSAttest](p.Quote)
	if err != nil {
		return Attested{}, fmt.Errorf("quote: %w", err)
	}
	if err := checkSignature(ak.key, p); err != nil {
		return Attested{}, fmt.Errorf("signature: %w", err)
	}
	switch {
	// A restricted key does sign outside data, unless it starts with this value.
	case quote.Magic != tpm2.TPMGeneratedValue || quote.Type != tpm2.TPMSTAttestQuote:
		return Attested{}, errors.New("the signed data is not a quote made by a TPM")
	case !bytes.Equal(quote.ExtraData.Buffer, binding):
		return Attested{}, errors.New("the quote is for another binding")
	case !hmac.Equal(p.MAC, mac(secret, p.Quote)):
		return Attested{}, errors.New("the proof was not made with this challenge's secret")
	}
	if err := checkPCRs(quote, k.bank(), p.PCRs); err != nil {
		return Attested{}, err
	}
	return Attested{ek.pkix, PCRs{k.bank(), p.PCRs}.clone()}, nil
}

func checkBinding(binding []byte) error {
	if len(binding) != BindingSize {
		return fmt.Errorf("the binding is %d bytes long, not %d", len(binding), BindingSize)
	}
	return nil
}

func checkSignature(key crypto.PublicKey, p Proof) error {
	signature, err := decode[tpm2.TPMTSignature](p.Signature)
	if err != nil {
		return err
	}
	digest := sha256.Sum256(p.Quote)
	valid := false
	switch key := key.(type) {
	case *rsa.PublicKey:
		s, err := signature.Signature.RSASSA()
		valid = err == nil && s.Hash == tpm2.TPMAlgSHA256 &&
			rsa.VerifyPKCS1v15(key, crypto.SHA256, digest[:], s.Sig.Buffer) == nil
	case *ecdsa.PublicKey:
		s, err := signature.Signature.ECDSA()
		valid = err == nil && s.Hash == tpm2.TPMAlgSHA256 &&
			ecdsa.Verify(key, digest[:], new(big.Int).SetBytes(s.SignatureR.Buffer), new(big.Int).SetBytes(s.SignatureS.Buffer))
	}
	if !valid {
		return errors.New("the attestation key did not sign this quote")
	}
	return nil
}
