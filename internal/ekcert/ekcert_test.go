package ekcert

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-project/berth/internal/recorded"
)

func read(t *testing.T, names ...string) (all []*x509.Certificate) {
	t.Helper()
	for _, name := range names {
		certs, err := Parse(recorded.File(t, "tpm/"+name))
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		all = append(all, certs...)
	}
	return all
}

func TestRealCertificatesVerifyAgainstTheirOwnChainOnly(t *testing.T) {
	const st, gce = "ek/stmicro/", "ek/gce-vtpm/"
	makers := []struct {
		name, root      string
		issuers, leaves []string
	}{
		{"STM", st + "GS_TPM_RT.pem", []string{st + "STM_RSA_RT.pem", st + "STM_RSA_05I.pem"}, []string{st + "ek-rsa-padded.der"}},
		{"STM", st + "STM_ECC_01RT.pem", []string{st + "STM_ECC_01I.pem"}, []string{st + "ek-ecc.der"}},
		{"GOOG", gce + "tpm_ek_root_1.cer", []string{gce + "tpm_ek_intermediate_2.crt", gce + "tpm_ek_intermediate_3.crt"}, []string{gce + "uca_tpm_rsa_enc_cert.pem"}},
		{"", gce + "gcp_ek_ak_ca_root.crt", []string{gce + "gcp_ek_ak_ca_intermediate_v3.crt"}, []string{gce + "pca_tpm_rsa_enc_cert.pem", gce + "pca_tpm_rsa_sign_cert.pem"}},
		{"", "ek/nuvoton/NUVO_2110.pem", nil, nil},
	}
	for i, own := range makers {
		for _, leaf := range read(t, own.leaves...) {
			if got := ChipOf(leaf).Manufacturer; got != own.name {
				t.Errorf("%v: the maker is read as %q, want %q", own.leaves, got, own.name)
			}
			for j, trusted := range makers {
				// A host can send its own root as an intermediate, and gains nothing by it.
				issuers := read(t, slices.Concat(own.issuers, trusted.issuers, []string{own.root})...)
				if _, err := NewRoots(read(t, trusted.root)).Verify(leaf, issuers); (err == nil) != (i == j) {
					t.Errorf("%v under %s: %v", own.leaves, trusted.root, err)
				}
			}
		}
	}
}

func TestAWholeBundleOfMakersServesAsRoots(t *testing.T) {
	cas := read(t, "ca-bundle/tpm-ca-certificates.pem", "ca-bundle/tpm-intermediate-ca-certificates.pem")
	if len(cas) != 169 {
		t.Errorf("read %d CAs, want 169", len(cas))
	}
	for _, leaf := range read(t, "ek/stmicro/ek-rsa-padded.der", "ek/stmicro/ek-ecc.der") {
		if _, err := NewRoots(cas).Verify(leaf, nil); err != nil {
			t.Error(err)
		}
	}
}

func TestHeadersAndPaddingAreCut(t *testing.T) {
	const dir = "ek/tpm12-raw-nv/ek_cert_"
	certs := read(t, dir+"untouched.cer", dir+"7_byte_header_removed.cer", dir+"with_padded_bytes.cer", dir+"with_security_assertions.cer")
	if len(certs) != 4 || !certs[0].Equal(certs[1]) {
		t.Errorf("read %d certificates, or the header changed one", len(certs))
	}
}

type issued struct {
	*x509.Certificate
	key *ecdsa.PrivateKey
}

// issue makes a certificate that expired long ago. Without a parent it signs itself.
func issue(t testing.TB, template x509.Certificate, parent *issued) *issued {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template.BasicConstraintsValid, template.NotBefore, template.NotAfter = true, time.Unix(0, 0), time.Unix(1, 0)
	if parent == nil {
		parent = &issued{&template, key}
	}
	der, err := x509.CreateCertificate(rand.Reader, &template, parent.Certificate, key.Public(), parent.key)
	if err != nil {
		t.Fatal(err)
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	return &issued{cert, key}
}

func named(name string, isCA bool) x509.Certificate {
	return x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: isCA}
}

func TestWhatVerifyRefuses(t *testing.T) {
	root := issue(t, named("root", true), nil)
	roots, genuine := NewRoots([]*x509.Certificate{root.Certificate}), issue(t, named("tpm", false), root)
	if _, err := roots.Verify(genuine.Certificate, nil); err != nil {
		t.Errorf("an old chip is refused: %v", err)
	}
	critical := named("tpm", false)
	critical.ExtraExtensions = []pkix.Extension{{Id: asn1.ObjectIdentifier{1, 2, 3}, Critical: true, Value: asn1.NullBytes}}
	for says, leaf := range map[string]*issued{
		"of a CA":        root,
		"critical":       issue(t, critical, root),
		`issuer "CN=tpm`: issue(t, named("made by a TPM's owner", false), genuine),
		`issuer "CN=roo`: issue(t, named("tpm", false), issue(t, named("root", true), nil)),
	} {
		if _, err := roots.Verify(leaf.Certificate, []*x509.Certificate{genuine.Certificate}); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want an error with %q", err, says)
		}
	}
	if CheckKey(genuine.Certificate, genuine.RawSubjectPublicKeyInfo) != nil || !errors.Is(CheckKey(genuine.Certificate, root.RawSubjectPublicKeyInfo), ErrOtherKey) {
		t.Error("a key is not told from another")
	}
}

func TestOneBadCertificateDoesNotHideTheRest(t *testing.T) {
	good := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issue(t, named("root", true), nil).Raw})
	file := slices.Concat([]byte("\ufeff"), good, good[:200], []byte("\n"), good)
	certs, err := Parse(bytes.ReplaceAll(file, []byte("\n"), []byte("\r\n")))
	if len(certs) != 2 || err == nil || !strings.Contains(err.Error(), "certificate 2") {
		t.Errorf("got %d certificates and %v", len(certs), err)
	}
}

func FuzzParse(f *testing.F) {
	root := issue(f, named("root", true), nil)
	leaf, roots := issue(f, named("tpm", false), root), NewRoots([]*x509.Certificate{root.Certificate})
	f.Add(slices.Concat([]byte{0x10, 1, 0, 4, 0x64, 0x10, 2}, leaf.Raw, bytes.Repeat([]byte{0xff}, 40), root.Raw))
	f.Add(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf.Raw}))
	f.Fuzz(func(t *testing.T, data []byte) {
		certs, err := Parse(data)
		if len(certs) == 0 && err == nil {
			t.Fatal("there is neither a certificate nor an error")
		}
		for _, cert := range certs {
			ChipOf(cert)
			if _, err := roots.Verify(cert, certs); err == nil && !bytes.Equal(cert.RawTBSCertificate, leaf.RawTBSCertificate) {
				t.Error("a certificate that the root did not sign is verified")
			}
		}
	})
}
