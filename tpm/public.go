package tpm

import (
	"bytes"
	"crypto"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/google/go-tpm/tpm2"
)

// maxStructure is well above the size of any public area, quote or signature that this package accepts.
const maxStructure = 2048

// decode reads exactly one structure from untrusted bytes.
func decode[T tpm2.Marshallable, P interface {
	*T
	tpm2.Unmarshallable
}](data []byte) (value *T, err error) {
	if len(data) == 0 || len(data) > maxStructure {
		return nil, fmt.Errorf("malformed: %d bytes long, not 1 to %d", len(data), maxStructure)
	}
	// go-tpm panics on a value that it cannot marshal.
	defer func() {
		if r := recover(); r != nil {
			value, err = nil, fmt.Errorf("malformed: %v", r)
		}
	}()
	if value, err = tpm2.Unmarshal[T, P](data); err != nil {
		return nil, fmt.Errorf("malformed: %w", err)
	}
	// go-tpm overlooks both faults, and a key's name is the hash of its exact bytes.
	if !bytes.Equal(tpm2.Marshal(*value), data) {
		return nil, errors.New("malformed: it is cut short or has bytes left over")
	}
	return value, nil
}

// publicKey is a public area that passed its checks.
type publicKey struct {
	area *tpm2.TPMTPublic
	key  crypto.PublicKey
	pkix []byte
}

// EKPublicKey returns the endorsement key in PKIX DER form, as its certificate would hold it.
func (k Keys) EKPublicKey() ([]byte, error) {
	ek, err := parseEK(k.EK)
	return ek.pkix, err
}

func (k Keys) parse() (ek, ak publicKey, err error) {
	if ek, err = parseEK(k.EK); err != nil {
		return ek, ak, err
	}
	if ak, err = parseKey(k.AK, checkAK); err != nil {
		return ek, ak, fmt.Errorf("attestation key: %w", err)
	}
	return ek, ak, nil
}

func parseEK(data []byte) (publicKey, error) {
	ek, err := parseKey(data, checkEK)
	if err != nil {
		return ek, fmt.Errorf("endorsement key: %w", err)
	}
	return ek, nil
}

func parseKey(data []byte, checkRole func(*tpm2.TPMTPublic) error) (publicKey, error) {
	area, err := decode[tpm2.TPMTPublic](data)
	if err != nil {
		return publicKey{}, err
	}
	key, err := tpm2.Pub(*area)
	if err != nil {
		return publicKey{}, fmt.Errorf("not an RSA key or one on a NIST curve of 256 bits or more: %w", err)
	}
	if err := checkStrength(area.NameAlg, key); err != nil {
		return publicKey{}, err
	}
	if err := checkConfined(area.ObjectAttributes); err != nil {
		return publicKey{}, err
	}
	if err := checkRole(area); err != nil {
		return publicKey{}, err
	}
	// This also refuses a point that is not on its curve.
	pkix, err := x509.MarshalPKIXPublicKey(key)
	if err != nil {
		return publicKey{}, fmt.Errorf("not a valid key: %w", err)
	}
	return publicKey{area, key, pkix}, nil
}

func checkStrength(nameAlg tpm2.TPMIAlgHash, key crypto.PublicKey) error {
	if nameAlg != tpm2.TPMAlgSHA256 && nameAlg != tpm2.TPMAlgSHA384 && nameAlg != tpm2.TPMAlgSHA512 {
		return fmt.Errorf("its name algorithm %#x is not SHA-256, SHA-384 or SHA-512", uint16(nameAlg))
	}
	if key, ok := key.(*rsa.PublicKey); ok {
		if bits := key.N.BitLen(); bits < 2048 || bits > 4096 {
			return fmt.Errorf("its RSA modulus has %d bits, not 2048 to 4096", bits)
		}
		if key.E != 65537 {
			return fmt.Errorf("its RSA exponent is %d, not 65537", key.E)
		}
	}
	return nil
}

func checkConfined(a tpm2.TPMAObject) error {
	switch {
	case !a.FixedTPM || !a.FixedParent:
		return errors.New("it can be exported from its TPM (fixedTPM or fixedParent is clear)")
	case !a.SensitiveDataOrigin:
		return errors.New("it was made outside its TPM (sensitiveDataOrigin is clear)")
	case !a.Restricted:
		return errors.New("it is not restricted, so it would sign or decrypt anything")
	}
	return nil
}

func checkEK(area *tpm2.TPMTPublic) error {
	if a := area.ObjectAttributes; !a.Decrypt || a.SignEncrypt {
		return errors.New("it is not a key for decryption only")
	}
	key, err := tpm2.ImportEncapsulationKey(area)
	if err != nil {
		return fmt.Errorf("not a valid key: %w", err)
	}
	cipher := key.SymmetricParameters()
	if cipher.Algorithm == tpm2.TPMAlgAES {
		bits, bitsErr := cipher.KeyBits.AES()
		mode, modeErr := cipher.Mode.AES()
		if bitsErr == nil && modeErr == nil && *mode == tpm2.TPMAlgCFB && (*bits == 128 || *bits == 256) {
			return nil
		}
	}
	return errors.New("its cipher is not AES-128 or AES-256 in CFB mode")
}

func checkAK(area *tpm2.TPMTPublic) error {
	if a := area.ObjectAttributes; !a.SignEncrypt || a.Decrypt {
		return errors.New("it is not a key for signing only")
	}
	return nil
}
