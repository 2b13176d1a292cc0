package bmcsim

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"sync"
	"time"
)

// key serves every BMC of a test run, since RSA keys are slow to make.
var key = sync.OnceValue(func() *rsa.PrivateKey { return must(rsa.GenerateKey(rand.Reader, 2048)) })

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// ChangeCertificate gives later connections a new certificate. As from the
// factory, it is self-signed and does not name the BMC's address.
func (b *BMC) ChangeCertificate() {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "simulated-bmc"},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
		KeyUsage:    x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der := must(x509.CreateCertificate(rand.Reader, template, template, key().Public(), key()))
	b.SetCertificate(tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key()})
}

// SetCertificate gives later connections the caller's certificate.
func (b *BMC) SetCertificate(c tls.Certificate) { b.locked(func() { b.certificate = c }) }

// Fingerprint is "sha256:" and the hash of the present certificate.
func (b *BMC) Fingerprint() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return fmt.Sprintf("sha256:%x", sha256.Sum256(b.certificate.Certificate[0]))
}

func (b *BMC) handshake(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.faults.Dead {
		_ = hello.Conn.Close()
		return nil, errors.New("the BMC is dead")
	}
	config := &tls.Config{Certificates: []tls.Certificate{b.certificate}, SessionTicketsDisabled: true}
	if b.faults.RSAOnly {
		config.MaxVersion = tls.VersionTLS12
		config.CipherSuites = []uint16{tls.TLS_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_RSA_WITH_AES_256_CBC_SHA}
	}
	return config, nil
}
