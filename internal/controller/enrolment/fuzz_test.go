package enrolment

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/berth-project/berth/internal/ca"
	"github.com/berth-project/berth/internal/enroll"
)

// FuzzRequests opens an exchange with one body, and answers it with another that no key has signed.
func FuzzRequests(f *testing.F) {
	now := time.Now()
	authority := must(ca.Load(must(ca.Generate(now))))
	key := must(x509.MarshalPKIXPublicKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)).Public()))
	f.Add(must(json.Marshal(enroll.ChallengeRequest{Name: "a", KeyFile: key})), must(json.Marshal(enroll.GrantRequest{Signature: make([]byte, 64)})))
	f.Add([]byte(`{"name":"A\u001b.","tpm":{}}`), []byte(`{"sealed":"AAAA","caHash":"\n","tpm":{},"joinToken":"a.eyJqdGkiOiIxIn0.c"}`))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		wantRefusal := func(err error) {
			if reasonOf(err) == "" || strings.ContainsFunc(err.Error(), unicode.IsControl) || len(err.Error()) > 4*800 {
				t.Fatalf("got %q, want a refusal that is fit for a log", err)
			}
		}
		var opening enroll.ChallengeRequest
		var answer enroll.GrantRequest
		_, _ = json.Unmarshal(first, &opening), json.Unmarshal(second, &answer)
		if c, err := readClaims(answer.JoinToken); err == nil && c.ID == "" {
			t.Error("a token without an ID passes")
		}
		if c, err := newChallenge(authority, opening, now); err != nil {
			wantRefusal(err)
		} else {
			answer.Sealed, answer.CAHash = c.Sealed, authority.Hash()
		}
		_, err := verify(ca.Trust{CA: authority}, new(answered), answer, now)
		wantRefusal(err)
	})
}
