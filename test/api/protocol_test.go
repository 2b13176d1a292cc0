package api_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/test/lab"
	"github.com/berth-project/berth/tpm"
)

func TestMalformedRequestsAreExplained(t *testing.T) {
	c := lab.API(t)
	h := keyFileHost(t, c, "host")
	for says, req := range map[string]enroll.ChallengeRequest{
		"cannot name a node": {Name: "a_b", KeyFile: h.opening.KeyFile},
		`as "rack-7"`:        {Name: "Rack-7", KeyFile: h.opening.KeyFile},
		"exactly one":        {Name: "host"},
		"Ed25519":            {Name: "host", KeyFile: []byte("junk")},
		"tpm: ":              {Name: "host", TPM: &tpm.Keys{EK: []byte("junk"), AK: []byte("junk")}},
		"larger than":        {Name: strings.Repeat("a", enroll.MaxBody)},
	} {
		_, err := postJSON[enroll.Challenge](h, enroll.ChallengePath, req)
		succeed(t, refusedWith(err, enroll.ReasonBadRequest, says))
	}
	_, err := postJSON[enroll.Grant](h, enroll.GrantPath, "text")
	succeed(t, refusedWith(err, enroll.ReasonBadRequest, "not the JSON"))
	_, err = postJSON[enroll.Grant](h, "/v0/grant", "")
	succeed(t, refusedWith(err, enroll.ReasonBadRequest, "without a path"))
}

func TestProofHoldsForOneExchangeOnly(t *testing.T) {
	c := lab.API(t)
	for _, h := range []wireHost{tpmHost(t, c, freshName("proof")), keyFileHost(t, c, freshName("proof"))} {
		token := openToken(t, c)
		challenge, err := h.challenge()
		succeed(t, err)
		send := func(prover wireHost, tamper func(*enroll.GrantRequest)) error {
			req, err := prover.answer(challenge)
			succeed(t, err)
			req.JoinToken = token
			tamper(&req)
			_, err = h.send(req)
			return err
		}
		asIs, misled := func(*enroll.GrantRequest) {}, h
		misled.caHash = enroll.HashKey([]byte("another CA"))

		succeed(t, refusedWith(send(h.named("other"), asIs), enroll.ReasonProofInvalid, "did not prove"))
		succeed(t, refusedWith(send(misled, asIs), enroll.ReasonProofInvalid, string(h.caHash)))
		succeed(t, refusedWith(send(misled, func(r *enroll.GrantRequest) { r.CAHash = h.caHash }), enroll.ReasonProofInvalid, "did not prove"))
		succeed(t, refusedWith(send(h, func(r *enroll.GrantRequest) { r.TPM, r.Signature = nil, nil }), enroll.ReasonProofInvalid, "did not prove"))
		succeed(t, refusedWith(send(h, func(r *enroll.GrantRequest) { r.Sealed = r.Sealed[1:] }), enroll.ReasonProofInvalid, "did not issue"))
		wantNothingMade(t, c, h)

		succeed(t, send(h, asIs))
		succeed(t, refusedWith(send(h, asIs), enroll.ReasonChallengeExpired, "answered before"))
		if m := readMachine(t, c, h.name); m.Status.Bootstrap != nil {
			t.Errorf("status.bootstrap was written unasked: %+v", m.Status.Bootstrap)
		}
	}
}

func TestRequestsPastTheRateAreToldWhenToReturn(t *testing.T) {
	c := lab.API(t)
	h := newWireHost(t, c, "").via(c.StartController(t).URL) // The limit is per replica, so other tests keep theirs.
	for sent := range 100_000 {
		resp, err := h.http.Post(h.url+enroll.ChallengePath, "application/json", nil)
		succeed(t, err)
		body, err := io.ReadAll(resp.Body)
		succeed(t, errors.Join(err, resp.Body.Close()))
		if resp.StatusCode == http.StatusTooManyRequests {
			if sent < 1000 || resp.Header.Get("Retry-After") == "" || !bytes.Contains(body, []byte(enroll.ReasonRateLimited)) {
				t.Errorf("after %d requests: %v %s", sent, resp.Header, body)
			}
			return
		}
	}
	t.Error("no request was limited")
}

func TestReplicasAgree(t *testing.T) {
	c := lab.API(t)
	second := c.StartController(t)
	urls := []string{c.Endpoint, second.URL}
	const crowd = 8
	// race has each host challenged by one replica, then answer to the other, all at once.
	race := func(t *testing.T, spec jointoken.Spec, want int, host func() wireHost) {
		spec.AllowKeyFile = true
		token, start := storeToken(t, c, spec), make(chan struct{})
		var hosts [crowd]wireHost
		var outcomes [crowd]error
		var running sync.WaitGroup
		for i := range hosts {
			hosts[i] = host()
			req, err := hosts[i].via(urls[i%2]).prepare(token, true)
			succeed(t, err)
			running.Go(func() {
				<-start
				_, outcomes[i] = hosts[i].via(urls[1-i%2]).send(req)
			})
		}
		close(start)
		running.Wait()
		won := map[string]bool{}
		for i, err := range outcomes {
			if err == nil {
				if won[hosts[i].name] || fleet.KeyHash(readMachine(t, c, hosts[i].name)) != string(hosts[i].key) {
					t.Errorf("%s was granted to a key that is not its one pin", hosts[i].name)
				}
				won[hosts[i].name] = true
			} else if _, refused := errors.AsType[*enroll.Refusal](err); !refused {
				t.Error(err)
			}
		}
		if len(won) != want {
			t.Errorf("%d hosts won, want %d: %v", len(won), want, outcomes)
		}
		for _, h := range hosts {
			if !won[h.name] {
				succeed(t, isGone(t, c, machineNamed(h.name)))
			}
		}
		wantUses(t, c, token, want)
		if log := second.Log(); strings.Contains(log, token[len(token)-26:]) || strings.Contains(log, "eyJ") {
			t.Error("the log holds a secret")
		}
	}
	stranger := func() wireHost { return keyFileHost(t, c, freshName("racer")) }

	t.Run("an answer earns one grant", func(t *testing.T) {
		req, err := stranger().prepare(openToken(t, c), true)
		succeed(t, err)
		_, err = stranger().send(req)
		succeed(t, err)
		_, err = stranger().via(second.URL).send(req)
		succeed(t, refusedWith(err, enroll.ReasonChallengeExpired, "answered before"))
	})
	t.Run("room for all", func(t *testing.T) { race(t, jointoken.Spec{Uses: crowd}, crowd, stranger) })
	t.Run("one use", func(t *testing.T) { race(t, jointoken.Spec{Uses: 1}, 1, stranger) })
	t.Run("one new name", func(t *testing.T) {
		name := freshName("prize")
		race(t, jointoken.Spec{}, 1, func() wireHost { return stranger().named(name) })
	})
	t.Run("one Machine", func(t *testing.T) {
		name := freshName("prize")
		declareMachine(t, c, name, "{}")
		race(t, jointoken.Spec{Machine: name}, 1, func() wireHost { return stranger().named(name) })
	})
	t.Run("one key", func(t *testing.T) {
		h := stranger()
		race(t, jointoken.Spec{}, 1, func() wireHost { return h.named(freshName("clone")) })
	})
}
