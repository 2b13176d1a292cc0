package lab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/berth-project/berth/internal/clusterconfig"
)

// Issuer is a CA of the user's own.
type Issuer struct {
	Certificate *x509.Certificate
	// PEM and KeyPEM are its certificate and its key.
	PEM, KeyPEM string

	key *ecdsa.PrivateKey
}

// NewIssuer makes a root CA.
func NewIssuer(t testing.TB) Issuer {
	t.Helper()
	key, keyPEM := newKey(t)
	root, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "issuer-" + rand.Text()[:4], NotBefore: time.Now().Add(-time.Hour)}, key)
	must(t, err)
	return Issuer{Certificate: root, PEM: certificatePEM(root.Raw), KeyPEM: string(keyPEM), key: key}
}

// Secret returns a TLS Secret in Berth's namespace with a new certificate for an address, as cert-manager writes one.
func (i Issuer) Secret(t testing.TB, name, ip string) *corev1.Secret {
	t.Helper()
	key, keyPEM := newKey(t)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.ParseIP(ip)},
		NotBefore: i.Certificate.NotBefore, NotAfter: time.Now().Add(24 * time.Hour),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, i.Certificate, key.Public(), i.key)
	must(t, err)
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: clusterconfig.Namespace, Name: name}, Type: corev1.SecretTypeTLS,
		Data: map[string][]byte{"tls.crt": []byte(certificatePEM(der)), "tls.key": keyPEM, "ca.crt": []byte(i.PEM)},
	}
}

func newKey(t testing.TB) (*ecdsa.PrivateKey, []byte) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	text, err := keyutil.MarshalPrivateKeyToPEM(key)
	must(t, err)
	return key, text
}

func certificatePEM(der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: der}))
}
