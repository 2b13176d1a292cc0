package jointoken

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/berth-project/berth/internal/enroll"
)

var expiry = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func TestValidateNamesEveryMistake(t *testing.T) {
	err := Spec{
		Machine: "rack-7", Uses: -1, Labels: map[string]string{"a b": ""}, NodeLabels: map[string]string{"k": "c d"},
		Taints: []string{"gpu"}, Site: "e f",
	}.Validate()
	for _, want := range []string{"machine:", "uses:", "expiry:", `label: key "a b"`, `node label: value "c d"`, `taint "gpu"`, "site:"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q is missing from: %v", want, err)
		}
	}
}

func TestSecretHoldsOnlyAHashAndSurvivesItsUses(t *testing.T) {
	token, secret, err := New(Spec{Uses: 1, ExpiresAt: expiry})
	if err != nil {
		t.Fatal(err)
	}
	for key, value := range secret.Data {
		if bytes.Contains(value, []byte(token.Secret)) {
			t.Errorf("%s holds the secret", key)
		}
	}
	var r Record
	reload := func() {
		t.Helper()
		if err := r.StoreUses(secret); err != nil {
			t.Fatal(err)
		}
		if r, err = FromSecret(secret); err != nil {
			t.Fatal(err)
		}
	}
	reload()
	if !r.Matches(token) || r.Matches(enroll.Token{ID: token.ID, Secret: enroll.NewToken().Secret}) {
		t.Error("the record must match its own token and no other")
	}

	a, b := Claim{"a", "sha256:1"}, Claim{"a", "sha256:2"}
	r.Claim(a)
	if reload(); !r.Claim(a) || r.Claim(b) || r.Used() != 1 {
		t.Errorf("only the holder may take a claim up again: %+v", r.uses)
	}
	if r.Release(a); !r.Claim(b) {
		t.Error("a released use is not free")
	}
	r.Settle(b)
	r.Settle(b)
	if reload(); r.Claim(b) || r.Used() != 1 {
		t.Errorf("a settled use must be spent, once: %+v", r.uses)
	}

	secret.Data[specKey] = []byte("{}")
	if _, err := FromSecret(secret); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("a token without expiry gave %v", err)
	}
}

func TestInstallersTokenIsForOneHostOfOneMachine(t *testing.T) {
	for maker, confined := range map[string]bool{"berth-metal": true, "berth-ssh": true, "Helm": false, "": false} {
		for i, spec := range []Spec{{Machine: "m", Uses: 1}, {Machine: "m", Uses: 2}, {Machine: "m"}, {Uses: 1}} {
			spec.ExpiresAt = expiry
			_, secret, err := New(spec)
			if err != nil {
				t.Fatal(err)
			}
			secret.Labels = map[string]string{makerLabel: maker}
			if _, err := FromSecret(secret); (err != nil) != (confined && i > 0) {
				t.Errorf("%+v of %q gave %v", spec, maker, err)
			}
		}
	}
}
