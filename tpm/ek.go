package tpm

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/google/go-tpm/tpm2"
)

// chooseEK picks the first kind that the maker gave a certificate, or failing that the first that the TPM can make.
//
// So the identity is already the key that a verifier of certificates would need. What a certificate says plays no
// part, nor does an index that the TPM's owner can add or a clear can remove, nor which keys are persistent.
func (c *conn) chooseEK() (ekKind, error) {
	var usable []ekKind
	for _, kind := range ekKinds {
		supported, err := c.supports(kind.standard)
		if err != nil {
			return ekKind{}, err
		}
		if !supported {
			continue
		}
		index, err := c.findNV(kind.certificate)
		if err != nil {
			return ekKind{}, err
		}
		if index != nil && index.Attributes.PlatformCreate {
			return kind, nil
		}
		usable = append(usable, kind)
	}
	if len(usable) == 0 {
		return ekKind{}, errors.New("it supports none of RSA-2048, P-256 and P-384")
	}
	return usable[0], nil
}

// supports says no only when the TPM refuses the parameters: a passing fault must not select another identity.
func (c *conn) supports(template tpm2.TPMTPublic) (bool, error) {
	_, err := tpm2.TestParms{Parameters: tpm2.TPMTPublicParms{Type: template.Type, Parameters: template.Parameters}}.Execute(c)
	if errors.As(err, new(tpm2.TPMFmt1Error)) {
		return false, nil
	}
	return err == nil, err
}

// ekTemplate returns the standard template, with whatever the maker stored in its place.
func (c *conn) ekTemplate(kind ekKind) (tpm2.TPMTPublic, error) {
	template := kind.standard
	stored, err := c.readNV(kind.template)
	if err != nil {
		return template, err
	}
	if stored != nil {
		// Not decode: the index may be longer than the template.
		parsed, err := tpm2.Unmarshal[tpm2.TPMTPublic](stored)
		if err != nil || parsed.Type != template.Type {
			return template, fmt.Errorf("NV index %#08x does not hold a template for a %s key; ask the TPM's maker", uint32(kind.template), kind.name)
		}
		template = *parsed
	}
	if kind.nonce == 0 {
		return template, nil
	}
	nonce, err := c.readNV(kind.nonce)
	if err != nil || nonce == nil {
		return template, err
	}
	padded := make([]byte, 256)
	template.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgRSA, &tpm2.TPM2BPublicKeyRSA{Buffer: padded})
	if template.Type == tpm2.TPMAlgECC {
		padded = padded[:32]
		template.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{
			X: tpm2.TPM2BECCParameter{Buffer: padded},
			Y: tpm2.TPM2BECCParameter{Buffer: make([]byte, 32)},
		})
	}
	if copy(padded, nonce) < len(nonce) {
		return template, fmt.Errorf("the nonce in NV index %#08x is longer than %d bytes; ask the TPM's maker", uint32(kind.nonce), len(padded))
	}
	return template, nil
}

// persistentEK returns the persistent key if it is known to be the EK, and otherwise nil. Fitting the template is not
// enough, as a key made with another nonce fits it too; the certificate must hold the key as well.
func (c *conn) persistentEK(kind ekKind, template tpm2.TPMTPublic) *key {
	// Errors are dropped because this is only a short cut: making the key reports any that matter.
	persistent, err := c.readKey(kind.persistent)
	if err != nil || !fitsTemplate(persistent.public, template) {
		return nil
	}
	ek, err := parseEK(tpm2.Marshal(persistent.public))
	if err != nil {
		return nil
	}
	if certificate, err := c.readNV(kind.certificate); err != nil || !bytes.Contains(certificate, ek.pkix) {
		return nil
	}
	return persistent
}

// satisfyEKPolicy authorises a session to use the EK. A high-range EK would also take an empty password, but it lacks
// noDA, so that would bring back the lockout after power cuts.
func (c *conn) satisfyEKPolicy(ek *key, session tpm2.TPMHandle) error {
	_, err := tpm2.PolicySecret{AuthHandle: c.endorsement(), PolicySession: session}.Execute(c)
	for _, p := range []ekPolicies{policies256, policies384} {
		if err == nil && bytes.Equal(ek.public.AuthPolicy.Buffer, p.b) {
			branches := tpm2.TPMLDigest{Digests: []tpm2.TPM2BDigest{{Buffer: p.a}, {Buffer: p.c}}}
			_, err = tpm2.PolicyOr{PolicySession: session, PHashList: branches}.Execute(c)
		}
	}
	return err
}
