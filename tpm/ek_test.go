package tpm

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/google/go-tpm/tpm2"

	"github.com/berth-project/berth/internal/swtpm"
)

func wantEK(t *testing.T, path string, want []byte) {
	t.Helper()
	if !bytes.Equal(attest(t, path).keys.EK, want) {
		t.Fatal("the TPM attested with another EK")
	}
}

func TestOrderOfEKs(t *testing.T) {
	path := swtpm.Start(t)
	rsa, p256, p384 := ekKinds[0], ekKinds[1], ekKinds[2]
	want := makeKey(t, path, rsa.standard, 0)
	wantEK(t, path, want)

	// What the owner adds changes nothing.
	writeNV(t, path, tpm2.TPMRHOwner, p256.certificate, []byte("certificate"), true)
	makeKey(t, path, p256.standard, p256.persistent)
	wantEK(t, path, want)

	certify(t, path, p384)
	wantEK(t, path, makeKey(t, path, p384.standard, 0))
	certify(t, path, rsa)
	wantEK(t, path, want)
}

func TestOneAlgorithmOnly(t *testing.T) {
	path := swtpm.Start(t)
	for lacks, has := range map[tpm2.TPMAlgID]tpm2.TPMAlgID{tpm2.TPMAlgRSA: tpm2.TPMAlgECC, tpm2.TPMAlgECC: tpm2.TPMAlgRSA} {
		ek, ak, err := attest(t, without(t, path, lacks)).keys.parse()
		check(t, err)
		if ek.area.Type != has || ak.area.Type != has {
			t.Errorf("without %#x the keys are of types %#x and %#x", lacks, ek.area.Type, ak.area.Type)
		}
	}
}

// swtpm_setup has its own copy of the standard templates, so its certificates check the ones here.
func TestEKIsTheCertifiedKey(t *testing.T) {
	sim := swtpm.NewMaker(t).Make(t)
	var made atomic.Int32
	counted := relay(t, sim.Socket(), func(command []byte, forward func() []byte) []byte {
		if isCommand(command, tpm2.TPMCCCreatePrimary) {
			made.Add(1)
		}
		return forward()
	})
	for kind, path := range map[int]string{0: counted, 2: without(t, counted, tpm2.TPMAlgRSA)} {
		kind := ekKinds[kind]
		var certificate *x509.Certificate
		direct(t, path, func(c *conn) {
			der, err := c.readNV(kind.certificate)
			check(t, err)
			certificate, err = x509.ParseCertificate(der)
			check(t, err)
		})
		made.Store(0)
		e := attest(t, path)
		if !bytes.Equal(e.ek(t), certificate.RawSubjectPublicKeyInfo) {
			t.Errorf("%s: the EK is not the certified key", kind.name)
		}
		if made.Load() != 1 {
			t.Errorf("%s: made %d keys, want only the AK, once", kind.name, made.Load())
		}
		if !bytes.Equal(e.keys.EK, makeKey(t, path, kind.standard, 0)) {
			t.Errorf("%s: the template does not give the persistent key", kind.name)
		}
	}
}

func withNonce(template tpm2.TPMTPublic, nonce string) tpm2.TPMTPublic {
	padded := append([]byte(nonce), make([]byte, 256-len(nonce))...)
	template.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgRSA, &tpm2.TPM2BPublicKeyRSA{Buffer: padded})
	if template.Type == tpm2.TPMAlgECC {
		template.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{
			X: tpm2.TPM2BECCParameter{Buffer: padded[:32]}, Y: tpm2.TPM2BECCParameter{Buffer: padded[224:]},
		})
	}
	return template
}

func TestAnotherPersistentKeyIsIgnored(t *testing.T) {
	eachKind(t, func(t *testing.T, sim *swtpm.TPM, kind ekKind) {
		makeKey(t, sim.Socket(), withNonce(kind.standard, "other"), kind.persistent)
		wantEK(t, sim.Socket(), makeKey(t, sim.Socket(), kind.standard, 0))
	})
}

func TestStoredTemplateAndNonce(t *testing.T) {
	eachKind(t, func(t *testing.T, sim *swtpm.TPM, kind ekKind) {
		path, template := sim.Socket(), kind.standard
		template.ObjectAttributes.NoDA = true
		// Padded beyond what one read returns.
		writeNV(t, path, tpm2.TPMRHPlatform, kind.template, slices.Concat(tpm2.Marshal(template), make([]byte, 1200)), true)
		wantEK(t, path, makeKey(t, path, template, 0))
		if kind.nonce != 0 {
			writeNV(t, path, tpm2.TPMRHPlatform, kind.nonce, []byte("nonce"), true)
			wantEK(t, path, makeKey(t, path, withNonce(template, "nonce"), 0))
		}
	})
}

func TestDamagedTemplateIsNotSkipped(t *testing.T) {
	eachKind(t, func(t *testing.T, sim *swtpm.TPM, kind ekKind) {
		writeNV(t, sim.Socket(), tpm2.TPMRHPlatform, kind.template, []byte("nonsense"), true)
		wantError(t, keysError(sim.Socket()), fmt.Sprintf("%#08x does not hold a template", uint32(kind.template)))
	})
}

func keysError(path string) error {
	tpm, err := Open(path)
	if err == nil {
		_, err = tpm.Keys()
	}
	return err
}
