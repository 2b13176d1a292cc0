package tpm

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"slices"
	"testing"

	"github.com/google/go-tpm/tpm2"

	"github.com/berth-project/berth/internal/swtpm"
)

func mustOpen(t *testing.T, path string, options ...Option) *TPM {
	t.Helper()
	tpm, err := Open(path, options...)
	check(t, err)
	return tpm
}

func TestCertificatesComeAsStored(t *testing.T) {
	path := swtpm.Start(t)
	found, err := mustOpen(t, path).Certificates()
	if err != nil || found.EK != nil || found.Issuers != nil {
		t.Fatalf("a TPM without certificates gives %v, %v", found, err)
	}
	long := bytes.Repeat([]byte("longer than one read "), 80)
	writeNV(t, path, tpm2.TPMRHPlatform, ekKinds[2].certificate, long, true)
	for index, text := range map[tpm2.TPMHandle]string{firstIssuerIndex: "first ", firstIssuerIndex + 1: "second", lastIssuerIndex + 1: "other"} {
		writeNV(t, path, tpm2.TPMRHPlatform, index, []byte(text), true)
	}
	if found, err = mustOpen(t, path).Certificates(); err != nil || !bytes.Equal(found.EK, long) || string(found.Issuers) != "first second" {
		t.Errorf("got %q, %v", found, err)
	}
}

// swtpm_setup has its own copy of this template too.
func TestRSA3072IsTheCertifiedKey(t *testing.T) {
	path := without(t, swtpm.NewMaker(t).Make(t, "--rsa-keysize", "3072").Socket(), tpm2.TPMAlgECC)
	found, err := mustOpen(t, path).Certificates()
	check(t, err)
	certificate, err := x509.ParseCertificate(found.EK)
	check(t, err)
	if !bytes.Equal(attest(t, path).ek(t), certificate.RawSubjectPublicKeyInfo) {
		t.Error("the EK is not the certified key")
	}
}

func TestHierarchyPasswords(t *testing.T) {
	path, password := swtpm.Start(t), []byte("secret")
	before, err := mustOpen(t, path, WithPassword(password)).Keys()
	check(t, err)
	direct(t, path, func(c *conn) {
		for _, hierarchy := range []tpm2.TPMHandle{tpm2.TPMRHEndorsement, tpm2.TPMRHOwner} {
			_, err := tpm2.HierarchyChangeAuth{AuthHandle: hierarchy, NewAuth: tpm2.TPM2BAuth{Buffer: password}}.Execute(c)
			check(t, err)
		}
	})
	for range 5 {
		_, err = mustOpen(t, path, WithPassword([]byte("wrong"))).Keys()
		wantError(t, err, "endorsement hierarchy refuses the password")
	}
	tpm := mustOpen(t, path, WithPassword(password))
	challenge, secret, err := NewChallenge(before)
	check(t, err)
	proof, err := tpm.Prove(challenge, testBinding)
	check(t, err)
	_, err = Verify(before, secret, testBinding, proof)
	check(t, err)
	if info, err := tpm.Info(); err != nil || info.InLockout || info.Manufacturer != "IBM" || info.EKKind != "RSA-2048" {
		t.Errorf("got %+v, %v", info, err)
	}
	wantHandles(t, path)
}

func TestQuoteShowsTheBoot(t *testing.T) {
	sim := swtpm.New(t)
	sim.Boot(t, swtpm.Event{PCR: 4, Data: []byte("loader")})
	e := attest(t, sim.Socket())
	attested, err := Verify(e.keys, e.secret, testBinding, e.proof)
	check(t, err)
	digest := sha256.Sum256([]byte("loader"))
	want := sha256.Sum256(append(make([]byte, 32), digest[:]...))
	if pcrs := attested.PCRs(); pcrs.Bank != SHA256 || !bytes.Equal(pcrs.Values[4], want[:]) || len(pcrs.Values) != len(QuotedPCRs()) {
		t.Errorf("got %x", pcrs)
	}
	e.proof.PCRs[4] = make([]byte, 32)
	_, err = Verify(e.keys, e.secret, testBinding, e.proof)
	wantError(t, err, "not those that the TPM quoted")
}

func TestQuoteOverFewerPCRsIsRefused(t *testing.T) {
	tpm := mustOpen(t, swtpm.Start(t))
	keys, err := tpm.Keys()
	check(t, err)
	for what, tc := range map[string]struct {
		banks     []Bank
		selection tpm2.TPMLPCRSelection
	}{
		"all but one":                 {keys.Banks, selectPCRs(SHA256, slices.Delete(QuotedPCRs(), 7, 8))},
		"none":                        {keys.Banks, tpm2.TPMLPCRSelection{}},
		"no bank, it says":            {nil, selection("")},
		"a weaker bank, it says":      {[]Bank{SHA1}, selection(SHA1)},
		"and it quotes only that one": {[]Bank{SHA1}, selectPCRs(SHA1, QuotedPCRs())},
	} {
		claimed := Keys{EK: keys.EK, AK: keys.AK, Banks: tc.banks}
		challenge, secret, err := NewChallenge(claimed)
		check(t, err)
		var proof Proof
		check(t, tpm.withKeys(func(c *conn, _, ak *key) error {
			response, err := tpm2.Quote{SignHandle: ak.NamedHandle, QualifyingData: tpm2.TPM2BData{Buffer: testBinding}, PCRSelect: tc.selection}.Execute(c)
			check(t, err)
			proof = Proof{Quote: response.Quoted.Bytes(), Signature: tpm2.Marshal(response.Signature), MAC: mac(secret, response.Quoted.Bytes())}
			proof.PCRs, err = c.readPCRs(challenge.Bank)
			return err
		}))
		_, err = Verify(claimed, secret, testBinding, proof)
		t.Run(what, func(t *testing.T) { wantError(t, err, "exactly the PCRs") })
	}
}

func TestTheOnlyActiveBankIsQuoted(t *testing.T) {
	maker := swtpm.NewMaker(t)
	for _, bank := range []Bank{SHA1, SHA384} {
		if e := attest(t, maker.Make(t, "--pcr-banks", string(bank)).Socket()); e.challenge.Bank != bank || len(e.proof.PCRs[0]) != bank.Hash().Size() {
			t.Errorf("a TPM with only %s quoted %q", bank, e.challenge.Bank)
		}
	}
}
