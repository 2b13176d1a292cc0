package ca

import (
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/berth-project/berth/internal/enroll"
)

// earlierEntry holds the chain by which hosts that know only an earlier CA verify this one: each CA's certificate as
// its predecessor signed it, latest first, and then the oldest CA's own.
const earlierEntry = "earlier.crt"

// maxEarlier keeps that chain within what TLS clients accept.
const maxEarlier = 4

// Rotate returns the data of a new CA that this one vouches for. This one's keys are not in it.
func (c *CA) Rotate(now time.Time) (map[string][]byte, error) {
	if len(c.Earlier()) >= maxEarlier {
		return nil, fmt.Errorf("%d earlier CAs are still honoured, which is the limit; retire them first", maxEarlier)
	}
	data, err := Generate(now)
	if err != nil {
		return nil, err
	}
	next, err := Load(data)
	if err != nil {
		return nil, err
	}
	template := *next.pair.Leaf
	template.SerialNumber = nil
	vouched, err := x509.CreateCertificate(rand.Reader, &template, c.pair.Leaf, template.PublicKey, c.pair.PrivateKey)
	if err != nil {
		return nil, err
	}
	data[earlierEntry] = encodeCertificate(vouched)
	for _, cert := range c.chain {
		data[earlierEntry] = append(data[earlierEntry], encodeCertificate(cert.Raw)...)
	}
	return data, nil
}

// Retire returns a CA's data without the earlier CAs.
func Retire(data map[string][]byte) map[string][]byte {
	data = maps.Clone(data)
	delete(data, earlierEntry)
	return data
}

// Earlier returns the hashes of the CAs that this one has succeeded and still honours, latest first.
func (c *CA) Earlier() (hashes []enroll.Hash) {
	for _, cert := range c.chain[1:] {
		hashes = append(hashes, enroll.HashKey(cert.RawSubjectPublicKeyInfo))
	}
	return hashes
}

// Hashes returns all by which a host may know this CA, its own first.
func (c *CA) Hashes() []enroll.Hash { return slices.Insert(c.Earlier(), 0, c.Hash()) }
