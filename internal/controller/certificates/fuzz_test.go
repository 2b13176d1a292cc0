package certificates

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"strings"
	"testing"
	"unicode"

	certv1 "k8s.io/api/certificates/v1"
)

func FuzzRequest(f *testing.F) {
	subject := pkix.Name{CommonName: nodePrefix + "a", Organization: []string{nodesGroup}}
	for _, seed := range []x509.CertificateRequest{
		{Subject: subject},
		{Subject: subject, DNSNames: []string{"a"}, IPAddresses: []net.IP{{10, 0, 0, 7}}},
		{Subject: pkix.Name{CommonName: subject.CommonName, Organization: []string{nodesGroup, "system:masters"}}},
	} {
		der, err := x509.CreateCertificateRequest(rand.Reader, &seed, ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(der, "client auth,digital signature")
	}
	f.Fuzz(func(t *testing.T, der []byte, usages string) {
		spec := certv1.CertificateSigningRequestSpec{Request: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})}
		for usage := range strings.SplitSeq(usages, ",") {
			spec.Usages = append(spec.Usages, certv1.KeyUsage(usage))
		}
		if err := checkClient(spec, "a"); err != nil {
			if strings.ContainsFunc(err.Error(), unicode.IsControl) || len([]rune(err.Error())) > 700 {
				t.Errorf("the denial is not fit for an Event: %q", err)
			}
			return
		}
		req, err := x509.ParseCertificateRequest(der)
		if err != nil || req.Subject.String() != subject.String() || strings.Contains(usages, "server auth") ||
			len(req.DNSNames)+len(req.IPAddresses)+len(req.URIs)+len(req.EmailAddresses) > 0 {
			t.Errorf("approved for %q: %+v (%v)", usages, req, err)
		}
	})
}
