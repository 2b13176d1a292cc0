package enroll

import (
	"crypto/rand"
	"errors"
	"regexp"
	"strings"
)

// Token is a join token: "berth_ID_SECRET". The ID is public, and the cluster stores only a hash of the secret.
type Token struct {
	ID     string
	Secret string
}

var (
	berthToken   = regexp.MustCompile(`^berth_([a-z0-9]{8})_([a-z0-9]{26})$`)
	kubeadmToken = regexp.MustCompile(`^([a-z0-9]{6})\.[a-z0-9]{16}$`)
)

// NewToken makes a token with 130 secret bits.
func NewToken() Token {
	return Token{ID: strings.ToLower(rand.Text()[:8]), Secret: strings.ToLower(rand.Text()[:26])}
}

// ParseToken reads a Berth token that NormalizeToken has passed.
func ParseToken(s string) (Token, bool) {
	m := berthToken.FindStringSubmatch(s)
	if m == nil {
		return Token{}, false
	}
	return Token{ID: m[1], Secret: m[2]}, true
}

// KubeadmTokenID returns the public half of a kubeadm bootstrap token.
func KubeadmTokenID(s string) (string, bool) {
	m := kubeadmToken.FindStringSubmatch(s)
	if m == nil {
		return "", false
	}
	return m[1], true
}

// NormalizeToken checks the form of a Berth or kubeadm token as a person gave it. The error never quotes it.
func NormalizeToken(s string) (string, error) {
	s = strings.ToLower(strings.TrimSpace(s))
	if !berthToken.MatchString(s) && !kubeadmToken.MatchString(s) {
		return "", errors.New("not a join token; one looks like berth_ID_SECRET and comes from `kubectl berth token create`")
	}
	return s, nil
}

// Reveal returns the whole token.
func (t Token) Reveal() string { return "berth_" + t.ID + "_" + t.Secret }

// String leaves the secret out, so that a Token is safe in logs and errors.
func (t Token) String() string { return t.ID }
