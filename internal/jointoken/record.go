package jointoken

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
)

// SecretType marks the Secrets that hold join tokens.
const SecretType corev1.SecretType = "berth.unbounded-cloud.io/join-token"

// SiteSecretType marks the Secret in which a Site's present token can be read.
const SiteSecretType corev1.SecretType = "berth.unbounded-cloud.io/site-token"

// SiteSecretName names that Secret, in clusterconfig.Namespace.
func SiteSecretName(site string) string { return "berth-site-" + site }

const (
	namePrefix = "berth-token-"
	hashKey    = "sha256"
	specKey    = "spec"
	usesKey    = "uses"
)

const makerLabel = "app.kubernetes.io/managed-by"

// confinedMakers are the metal controller and the SSH installer. Their admission policies make them label each token,
// but cannot look into it.
var confinedMakers = []string{clusterconfig.MetalAccount, "berth-ssh"}

// SecretName names the Secret of a token, in clusterconfig.Namespace.
func SecretName(id string) string { return namePrefix + id }

// New makes a token and the Secret to create for it. The token cannot be recovered from the Secret.
func New(s Spec) (enroll.Token, *corev1.Secret, error) {
	token := enroll.NewToken()
	secret, err := SecretFor(token, s)
	return token, secret, err
}

// SecretFor makes the Secret to create for a token that the caller has.
func SecretFor(token enroll.Token, s Spec) (*corev1.Secret, error) {
	if err := s.Validate(); err != nil {
		return nil, err
	}
	spec, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: clusterconfig.Namespace, Name: SecretName(token.ID)},
		Type:       SecretType,
		Data:       map[string][]byte{hashKey: hash(token), specKey: spec},
	}, nil
}

func hash(t enroll.Token) []byte {
	sum := sha256.Sum256([]byte(t.Reveal()))
	return sum[:]
}

// Record is a stored token.
type Record struct {
	ID   string
	Spec Spec

	hash []byte
	uses uses
}

// A use is claimed before a join changes anything, and settled once the host's key is pinned. In between, the same
// host can take the claim up again; afterwards it cannot, so a used token does not undo the deletion of a Machine.
type uses struct {
	Settled int     `json:"settled"`
	Claims  []Claim `json:"claims,omitempty"`
}

// Claim reserves one use of a token for a join that is under way.
type Claim struct {
	Name string      `json:"name"`
	Key  enroll.Hash `json:"key"`
}

// FromSecret reads a Secret that New made.
func FromSecret(s *corev1.Secret) (Record, error) {
	id, named := strings.CutPrefix(s.Name, namePrefix)
	if !named || s.Type != SecretType {
		return Record{}, fmt.Errorf("the Secret %s is not a join token", s.Name)
	}
	r := Record{ID: id, hash: s.Data[hashKey]}
	err := json.Unmarshal(s.Data[specKey], &r.Spec)
	if stored, ok := s.Data[usesKey]; ok {
		err = errors.Join(err, json.Unmarshal(stored, &r.uses))
	}
	if err == nil {
		err = r.Spec.Validate()
	}
	if err != nil {
		return Record{}, fmt.Errorf("join token %s is damaged (%w); delete it and create another", id, err)
	}
	if maker := s.Labels[makerLabel]; slices.Contains(confinedMakers, maker) && (r.Spec.Machine == "" || r.Spec.Uses != 1) {
		return Record{}, fmt.Errorf("join token %s is labelled %s=%s, so it must name a Machine and have one use; "+
			"delete it, and find out who made it", id, makerLabel, maker)
	}
	return r, nil
}

// Matches reports whether t is this token.
func (r Record) Matches(t enroll.Token) bool { return subtle.ConstantTimeCompare(r.hash, hash(t)) == 1 }

// Used counts the hosts that have joined, or are joining, with the token.
func (r Record) Used() int { return r.uses.Settled + len(r.uses.Claims) }

// UsedUp reports whether the token has no use left for another host.
func (r Record) UsedUp() bool { return r.Spec.Uses > 0 && r.Used() >= r.Spec.Uses }

// Holds reports whether c is claimed and not yet settled.
func (r Record) Holds(c Claim) bool { return slices.Contains(r.uses.Claims, c) }

// Claim reserves a use for c, unless it has one. It reports false if none is left.
func (r *Record) Claim(c Claim) bool {
	if r.Holds(c) {
		return true
	}
	if r.UsedUp() {
		return false
	}
	r.uses.Claims = append(r.uses.Claims, c)
	return true
}

// Settle spends the use that c holds.
func (r *Record) Settle(c Claim) {
	if r.Holds(c) {
		r.Release(c)
		r.uses.Settled++
	}
}

// Release gives back the use that c holds.
func (r *Record) Release(c Claim) {
	r.uses.Claims = slices.DeleteFunc(r.uses.Claims, func(held Claim) bool { return held == c })
}

// StoreUses writes the uses into the Secret that the Record came from. Updating that Secret is the compare-and-swap.
func (r Record) StoreUses(s *corev1.Secret) (err error) {
	s.Data[usesKey], err = json.Marshal(r.uses)
	return err
}
