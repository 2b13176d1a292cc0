package ekcert

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

// MaxIssuers bounds the intermediates that a host may send.
const MaxIssuers = 16

// ErrOtherKey marks a certificate that is not for the TPM's own endorsement key.
var ErrOtherKey = errors.New("the certificate is for another key than the TPM's endorsement key")

// CheckKey compares a certificate with a key in PKIX form.
func CheckKey(cert *x509.Certificate, ek []byte) error {
	// Makers encode one key in more than one way.
	if certified, err := x509.MarshalPKIXPublicKey(cert.PublicKey); err != nil || !bytes.Equal(certified, ek) {
		return ErrOtherKey
	}
	return nil
}

// Roots are the CAs that an operator trusts. Each is an anchor, whether or not it has signed itself.
type Roots struct{ pool *x509.CertPool }

// NewRoots trusts the certificates.
func NewRoots(cas []*x509.Certificate) Roots { return Roots{pool(cas)} }

// Verify returns the chain from an EK's certificate up to a root. The issuers are not trusted.
//
// No date is checked, since nobody can renew the certificate in a chip, and a host must not be lost to its age.
func (r Roots) Verify(leaf *x509.Certificate, issuers []*x509.Certificate) ([]*x509.Certificate, error) {
	switch {
	case leaf.IsCA:
		return nil, errors.New("it is the certificate of a CA, not of a TPM")
	case len(issuers) > MaxIssuers:
		return nil, fmt.Errorf("it comes with %d intermediates, over the limit of %d", len(issuers), MaxIssuers)
	}
	leaf = timeless(leaf)
	// The profile makes this extension critical and has it hold only a directory name, which Go takes for unhandled.
	leaf.UnhandledCriticalExtensions = slices.DeleteFunc(slices.Clone(leaf.UnhandledCriticalExtensions), subjectAltName.Equal)
	chains, err := leaf.Verify(x509.VerifyOptions{Roots: r.pool, Intermediates: pool(issuers), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
		return nil, fmt.Errorf("no trusted CA vouches for its issuer %q (%w)", leaf.Issuer, err)
	} else if err != nil {
		return nil, err
	}
	return chains[0], nil
}

func pool(certs []*x509.Certificate) *x509.CertPool {
	p := x509.NewCertPool()
	for _, cert := range certs {
		p.AddCert(timeless(cert))
	}
	return p
}

// timeless leaves the signed bytes as they are.
func timeless(cert *x509.Certificate) *x509.Certificate {
	c := *cert
	c.NotBefore, c.NotAfter = time.Time{}, time.Date(9999, time.December, 31, 0, 0, 0, 0, time.UTC)
	return &c
}
