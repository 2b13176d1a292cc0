package rig

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// newPKI makes a control plane's keys and certificates, as PEM by file name. The API server's certificate holds for
// loopback, for its Service and for the given address.
func newPKI(address string) (map[string][]byte, error) {
	caKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	past := time.Now().Add(-time.Hour)
	ca, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "kubernetes", NotBefore: past}, caKey)
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	add := func(name string, c *x509.Certificate, key *ecdsa.PrivateKey) (err error) {
		if files[name+".crt"], err = cert.EncodeCertificates(c); err != nil {
			return err
		}
		files[name+".key"], err = keyutil.MarshalPrivateKeyToPEM(key)
		return err
	}
	if err := add("ca", ca, caKey); err != nil {
		return nil, err
	}
	for name, template := range map[string]*x509.Certificate{
		"admin": {
			Subject:     pkix.Name{CommonName: "admin", Organization: []string{"system:masters"}},
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		},
		"apiserver": {
			Subject:     pkix.Name{CommonName: "kube-apiserver"},
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
			DNSNames:    []string{"localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"},
			IPAddresses: []net.IP{net.ParseIP(loopback), net.ParseIP(APIServiceIP), net.ParseIP(address)},
		},
	} {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return nil, err
		}
		template.NotBefore, template.NotAfter, template.KeyUsage = past, ca.NotAfter, x509.KeyUsageDigitalSignature
		der, err := x509.CreateCertificate(rand.Reader, template, ca, key.Public(), caKey)
		if err != nil {
			return nil, err
		}
		if err := add(name, &x509.Certificate{Raw: der}, key); err != nil {
			return nil, err
		}
	}
	files["accounts.key"], err = keyutil.MakeEllipticPrivateKeyPEM()
	return files, err
}
