package enrolment

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/ca"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/tpm"
)

// challengeLife leaves a slow TPM time to derive its RSA endorsement key again.
const challengeLife = 3 * time.Minute

// exchange is the controller's half of a challenge. The host carries it, sealed, from one request to the next.
type exchange struct {
	Request enroll.ChallengeRequest `json:"request"`
	Nonce   [32]byte                `json:"nonce"`
	Secret  []byte                  `json:"secret,omitempty"`
	Expires time.Time               `json:"expires"`
}

// proven is a host that has just shown that it holds a key. Only verify makes one, and admission takes nothing less.
type proven struct {
	name      string
	keyType   v1alpha3.KeyType
	publicKey []byte
	pcrs      tpm.PCRs
	// expires is the end of the challenge that it answered, which also tells that challenge from its others.
	expires time.Time
}

func (p proven) key() enroll.Hash { return enroll.HashKey(p.publicKey) }

func (s *server) challenge(_ context.Context, _ *attempt, req enroll.ChallengeRequest) (enroll.Challenge, error) {
	authority, err := s.ca()
	if err != nil {
		return enroll.Challenge{}, err
	}
	return newChallenge(authority.CA, req, time.Now())
}

func newChallenge(authority *ca.CA, req enroll.ChallengeRequest, now time.Time) (c enroll.Challenge, err error) {
	switch name, err := enroll.NormalizeName(req.Name); {
	case err != nil:
		return c, refuse(enroll.ReasonBadRequest, "name: %v", err)
	case name != req.Name:
		return c, refuse(enroll.ReasonBadRequest, "name: send %q as %q", req.Name, name)
	case (req.TPM == nil) == (len(req.KeyFile) == 0):
		return c, refuse(enroll.ReasonBadRequest, "send exactly one of tpm and keyFile")
	}
	x := exchange{Request: req, Expires: now.Add(challengeLife)}
	rand.Read(x.Nonce[:])
	if req.TPM != nil {
		c.TPM = new(tpm.Challenge)
		if *c.TPM, x.Secret, err = tpm.NewChallenge(*req.TPM); err != nil {
			return c, refuse(enroll.ReasonBadRequest, "tpm: these keys cannot identify a host: %v", err)
		}
	} else if _, err := parseKeyFile(req.KeyFile); err != nil {
		return c, refuse(enroll.ReasonBadRequest, "keyFile: %v", err)
	}
	plain, err := json.Marshal(x)
	c.Sealed, c.Nonce = authority.Seal(plain), x.Nonce[:]
	return c, err
}

func parseKeyFile(der []byte) (ed25519.PublicKey, error) {
	parsed, _ := x509.ParsePKIXPublicKey(der)
	// One encoding for each key, or one key could have many hashes.
	if key, ok := parsed.(ed25519.PublicKey); ok {
		if canonical, err := x509.MarshalPKIXPublicKey(key); err == nil && bytes.Equal(canonical, der) {
			return key, nil
		}
	}
	return nil, errors.New("send an Ed25519 public key in PKIX form")
}

func verify(authority ca.Trust, seen *answered, req enroll.GrantRequest, now time.Time) (proven, error) {
	var x exchange
	plain, err := authority.Open(req.Sealed)
	if err != nil && len(authority.Earlier()) > 0 {
		return proven{}, refuse(enroll.ReasonChallengeExpired, "the challenge is from before the CA was rotated, or from another cluster; ask for another")
	}
	if err != nil || json.Unmarshal(plain, &x) != nil {
		return proven{}, refuse(enroll.ReasonProofInvalid, "this controller did not issue the challenge; "+
			"check that its address leads to one cluster only")
	}
	if now.After(x.Expires) {
		return proven{}, refuse(enroll.ReasonChallengeExpired, "the challenge was not answered within %s; ask for another", challengeLife)
	}
	if !slices.Contains(authority.Hashes(), req.CAHash) && !authority.Own.Includes(req.CAHash) {
		return proven{}, refuse(enroll.ReasonProofInvalid, "the host trusts the CA %.80q, but the controller's is %s; "+
			"use that hash, and let no proxy end TLS on the way", req.CAHash, authority.Hash())
	}
	host, err := x.check(req)
	if err != nil {
		return proven{}, refuse(enroll.ReasonProofInvalid, "the host did not prove that it holds its key (%v); "+
			"check its TPM or key file with `berth preflight`", err)
	}
	if !seen.first(x.Nonce, now) {
		return proven{}, refuse(enroll.ReasonChallengeExpired, "the challenge has been answered before; ask for another")
	}
	return host, nil
}

func (x exchange) check(req enroll.GrantRequest) (proven, error) {
	name := x.Request.Name
	binding := enroll.Binding(x.Nonce[:], name, req.CAHash)
	if x.Request.TPM == nil {
		key, err := parseKeyFile(x.Request.KeyFile)
		if err != nil || !ed25519.Verify(key, binding, req.Signature) {
			return proven{}, errors.New("the signature is not for this key, challenge and name")
		}
		return proven{name: name, keyType: v1alpha3.KeyTypeKeyFile, publicKey: x.Request.KeyFile, expires: x.Expires}, nil
	}
	if req.TPM == nil {
		return proven{}, errors.New("the TPM's proof is missing")
	}
	attested, err := tpm.Verify(*x.Request.TPM, x.Secret, binding, *req.TPM)
	if err != nil {
		return proven{}, err
	}
	return proven{name: name, keyType: v1alpha3.KeyTypeTPM, publicKey: attested.EKPublicKey(), pcrs: attested.PCRs(), expires: x.Expires}, nil
}

// answered remembers each challenge that this replica has accepted, for at least as long as it is valid. It turns
// a replay away before any work; joining.spend holds across replicas.
type answered struct {
	mu            sync.Mutex
	recent, older map[[32]byte]bool
	since         time.Time
}

func (a *answered) first(nonce [32]byte, now time.Time) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if now.Sub(a.since) > challengeLife {
		a.recent, a.older, a.since = map[[32]byte]bool{}, a.recent, now
	}
	if a.recent[nonce] || a.older[nonce] {
		return false
	}
	a.recent[nonce] = true
	return true
}
