package ca

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/berth-project/berth/internal/enroll"
)

// issuerEntry is where cert-manager puts the issuer's certificate, if it knows it.
const issuerEntry = "ca.crt"

// Own is a serving certificate that the user supplies, for clients that do not ask for one from Berth's CA.
type Own struct {
	// Certificate's chain ends in the anchor, since a client may know that only by its hash.
	Certificate *tls.Certificate
	chain       []*x509.Certificate
}

// LoadOwn reads the data of a kubernetes.io/tls Secret.
func LoadOwn(data map[string][]byte) (*Own, error) {
	text := func(entry string) []byte { return bytes.TrimPrefix(data[entry], []byte("\ufeff")) }
	pair, err := tls.X509KeyPair(text(certEntry), text(keyEntry))
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", certEntry, keyEntry, err)
	}
	chain, err := cert.ParseCertsPEM(text(certEntry))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", certEntry, err)
	}
	// Whatever else ca.crt holds has no part in this certificate, and must not come to be trusted.
	issuers, _ := cert.ParseCertsPEM(text(issuerEntry))
	for {
		i := slices.IndexFunc(issuers, func(issuer *x509.Certificate) bool {
			return !slices.ContainsFunc(chain, issuer.Equal) && chain[len(chain)-1].CheckSignatureFrom(issuer) == nil
		})
		if i < 0 {
			return &Own{Certificate: &pair, chain: chain}, nil
		}
		chain, pair.Certificate = append(chain, issuers[i]), append(pair.Certificate, issuers[i].Raw)
	}
}

// NotAfter is when the certificate runs out.
func (o *Own) NotAfter() time.Time { return o.chain[0].NotAfter }

// AnchorPEM returns the highest known certificate of the chain.
func (o *Own) AnchorPEM() string { return string(encodeCertificate(o.chain[len(o.chain)-1].Raw)) }

// Includes reports whether a client that trusts this key has verified the certificate by it. o may be nil.
func (o *Own) Includes(key enroll.Hash) bool {
	return o != nil && slices.ContainsFunc(o.chain, func(c *x509.Certificate) bool { return enroll.HashKey(c.RawSubjectPublicKeyInfo) == key })
}

// Trust is all by which clients recognise the controller, at one moment.
type Trust struct {
	*CA
	// Own is nil unless the user has supplied a certificate.
	Own *Own
	// Bundle is the published PEM bundle: the CA, then the anchor of the user's certificate.
	Bundle string
}
