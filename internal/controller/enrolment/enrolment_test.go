package enrolment

import (
	"crypto/ed25519"
	"crypto/x509"
	"errors"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/ca"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/jointoken"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func reasonOf(err error) enroll.Reason {
	if no, ok := errors.AsType[*enroll.Refusal](err); ok {
		return no.Reason
	}
	return ""
}

func TestChallengeIsGoodOnceAndBriefly(t *testing.T) {
	start := time.Now()
	authority, other := must(ca.Load(must(ca.Generate(start)))), must(ca.Load(must(ca.Generate(start))))
	private := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	c := must(newChallenge(authority, enroll.ChallengeRequest{Name: "a", KeyFile: must(x509.MarshalPKIXPublicKey(private.Public()))}, start))
	req := enroll.GrantRequest{
		Sealed: c.Sealed, CAHash: authority.Hash(), Signature: ed25519.Sign(private, enroll.Binding(c.Nonce, "a", authority.Hash())),
	}
	// The memory of answers turns over between the first answer and its replay.
	var seen answered
	seen.first([32]byte{}, start.Add(-challengeLife+time.Minute))
	for _, step := range []struct {
		by    *ca.CA
		after time.Duration
		want  enroll.Reason
	}{
		{other, 0, enroll.ReasonProofInvalid},
		{authority, challengeLife + time.Second, enroll.ReasonChallengeExpired},
		{authority, 0, ""},
		{authority, challengeLife, enroll.ReasonChallengeExpired},
	} {
		if _, err := verify(ca.Trust{CA: step.by}, &seen, req, start.Add(step.after)); reasonOf(err) != step.want {
			t.Errorf("after %s: got %v, want %q", step.after, err, step.want)
		}
	}
}

func TestPinAndListingMustBothAgree(t *testing.T) {
	host := proven{name: "a", keyType: v1alpha3.KeyTypeTPM, publicKey: []byte("ek")}
	own, other := string(host.key()), string(enroll.HashKey(nil))
	for _, tc := range []struct {
		listed, pin string
		want        standing
		refusal     enroll.Reason
	}{
		{"", "", unknown, ""},
		{strings.ToUpper(own), "", listed, ""},
		{own, own, pinned, ""},
		{other, own, unknown, enroll.ReasonKeyMismatch},
		{own, other, unknown, enroll.ReasonKeyMismatch},
		{"junk", "", unknown, enroll.ReasonKeyMismatch},
	} {
		m := &v1alpha3.Machine{
			Spec:   v1alpha3.MachineSpec{Identity: &v1alpha3.IdentitySpec{EKHash: tc.listed}},
			Status: v1alpha3.MachineStatus{Identity: &v1alpha3.IdentityStatus{KeyHash: tc.pin}},
		}
		if got, err := recognise(host, m); got != tc.want || reasonOf(err) != tc.refusal {
			t.Errorf("%+v: got %v, %v", tc, got, err)
		}
		m.DeletionTimestamp = new(metav1.Now())
		if _, err := recognise(host, m); reasonOf(err) != enroll.ReasonNotAdmitted {
			t.Errorf("%+v, being deleted: got %v", tc, err)
		}
	}
}

func TestCreatingTokenResumesOnlyItsOwnJoin(t *testing.T) {
	now := time.Now()
	host, rival := proven{name: "a", keyType: v1alpha3.KeyTypeTPM, publicKey: []byte("ek")}, proven{name: "a", keyType: v1alpha3.KeyTypeTPM, publicKey: []byte("other")}
	token := jointoken.Record{ID: "one", Spec: jointoken.Spec{ExpiresAt: now.Add(time.Hour)}}
	another := jointoken.Record{ID: "two", Spec: token.Spec}
	m := newMachine(host, token)
	token.Claim(claimOf(host))

	if err := checkJoinToken(host, m, token, now.Add(2*time.Hour)); err != nil {
		t.Errorf("a join that began in time cannot finish: %v", err)
	}
	for _, err := range []error{checkJoinToken(rival, m, token, now), checkJoinToken(host, m, another, now)} {
		if reasonOf(err) != enroll.ReasonNameTaken {
			t.Errorf("got %v, want the name to be taken", err)
		}
	}
}

func TestOneSenderHasOneAllowance(t *testing.T) {
	for peer, want := range map[string]string{
		"192.0.2.1:1": "192.0.2.1", "[::ffff:192.0.2.1]:2": "192.0.2.1", "[2001:db8::1:2]:3": "2001:db8::/64",
	} {
		if got := network(peer); got != want {
			t.Errorf("%s: got %s, want %s", peer, got, want)
		}
	}
}
