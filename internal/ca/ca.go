// Package ca is Berth's own certificate authority, by which hosts recognise the controller. It signs nothing but its
// successor and the controller's serving certificate, and carries the key with which replicas seal challenges for one another. A
// certificate of the user's own can be served beside it.
package ca

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/berth-project/berth/internal/enroll"
)

const (
	certEntry = "tls.crt"
	keyEntry  = "tls.key"
	sealEntry = "seal.key"

	day      = 24 * time.Hour
	caLife   = 30 * 365 * day
	leafLife = 90 * day
	renewal  = 30 * day
	// A host whose clock holds local time can be most of a day behind until NTP corrects it.
	backdate = 2 * day
)

// CA is a loaded authority. It is safe for concurrent use.
type CA struct {
	pair tls.Certificate
	seal cipher.AEAD
	// chain is what is served above the leaf: the CA's own certificate, or after a rotation the content of earlierEntry.
	chain []*x509.Certificate

	mu        sync.Mutex
	leaf      *tls.Certificate
	leafHosts []string
}

// Generate makes a new authority, in the form of a Secret's data.
func Generate(now time.Time) (map[string][]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "berth-ca", SerialNumber: rand.Text()[:8]}, // A successor must not bear the same name.
		NotBefore: now.Add(-backdate), NotAfter: now.Add(caLife),
		IsCA: true, BasicConstraintsValid: true, MaxPathLen: -1, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	seal := make([]byte, 32)
	rand.Read(seal)
	return map[string][]byte{
		certEntry: encodeCertificate(der),
		keyEntry:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}),
		sealEntry: seal,
	}, nil
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// Load reads what Generate made.
func Load(data map[string][]byte) (*CA, error) {
	pair, err := tls.X509KeyPair(data[certEntry], data[keyEntry])
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", certEntry, keyEntry, err)
	}
	if !pair.Leaf.IsCA {
		return nil, errors.New(certEntry + " is not the certificate of a CA")
	}
	block, err := aes.NewCipher(data[sealEntry])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", sealEntry, err)
	}
	seal, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		return nil, err
	}
	c := &CA{pair: pair, seal: seal, chain: []*x509.Certificate{pair.Leaf}}
	if earlier := data[earlierEntry]; len(earlier) > 0 {
		if c.chain, err = cert.ParseCertsPEM(earlier); err != nil || !bytes.Equal(c.chain[0].RawSubjectPublicKeyInfo, pair.Leaf.RawSubjectPublicKeyInfo) {
			return nil, errors.New(earlierEntry + " is not a chain for " + certEntry)
		}
	}
	return c, nil
}

// PEM returns the CA's certificate.
func (c *CA) PEM() string { return string(encodeCertificate(c.pair.Leaf.Raw)) }

// NotAfter is when the CA runs out.
func (c *CA) NotAfter() time.Time { return c.pair.Leaf.NotAfter }

// Hash is what hosts pin.
func (c *CA) Hash() enroll.Hash { return enroll.HashKey(c.pair.Leaf.RawSubjectPublicKeyInfo) }

// Seal encrypts and authenticates a message that only a holder of this CA can open.
func (c *CA) Seal(message []byte) []byte { return c.seal.Seal(nil, nil, message, nil) }

// Open reverses Seal.
func (c *CA) Open(sealed []byte) ([]byte, error) { return c.seal.Open(nil, nil, sealed, nil) }

// Serving returns a certificate for host names and IP addresses, making a new one when they change or the last
// has aged. The chain includes the CA, since a joining host knows only its hash.
func (c *CA) Serving(hosts []string, now time.Time) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leaf != nil && slices.Equal(c.leafHosts, hosts) && now.Sub(c.leaf.Leaf.NotBefore.Add(backdate)).Abs() < renewal {
		return c.leaf, nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "berth-controller"},
		NotBefore: now.Add(-backdate), NotAfter: now.Add(leafLife),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, strings.TrimSuffix(host, "."))
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, c.pair.Leaf, key.Public(), c.pair.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	c.leaf = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
	for _, above := range c.chain {
		c.leaf.Certificate = append(c.leaf.Certificate, above.Raw)
	}
	c.leafHosts = slices.Clone(hosts)
	return c.leaf, nil
}
