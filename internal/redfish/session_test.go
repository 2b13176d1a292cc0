package redfish

import (
	"context"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/berth-project/berth/test/lab/bmcsim"
)

func testFewSessions(t *testing.T) {
	b := bmcsim.Start(t, bmcsim.Options{})
	b.FillSessions()
	_, err := Login(t.Context(), endpointOf(b))
	wantError(t, err, ErrSessionsFull, "RAC0218")
	equal(t, "passing", Passing(err), true)

	// A pool that fills while the session is lost does not end the Session.
	b.ForgetSessions()
	r := connect(t, b, endpointOf(b))
	b.ForgetSessions()
	b.FillSessions()
	wantError(t, r.PowerOn(r.ctx), ErrSessionsFull)
	b.ForgetSessions()
	must(t, r.PowerOn(r.ctx))
}

func testForgottenSession(t *testing.T) {
	r := start(t, bmcsim.Options{})
	r.bmc.ForgetSessions()
	var readers sync.WaitGroup
	for range 8 {
		readers.Go(func() {
			if _, err := r.Power(r.ctx); err != nil {
				t.Error(err)
			}
		})
	}
	readers.Wait()
	equal(t, "logins", len(r.bmc.Requests(bmcsim.Login)), 2)
	equal(t, "open sessions", strings.Join(r.bmc.Sessions(), " "), r.session.Path())
}

func testLoginElsewhere(t *testing.T) {
	r := startWith(t, bmcsim.Faults{OldSessionsPath: true})
	equal(t, "session", r.session.Path(), "/redfish/v1/Sessions/1")
}

func testNoSessions(t *testing.T) {
	for name, refuse := range map[string]func(http.ResponseWriter, *http.Request) bool{
		"no link": func(w http.ResponseWriter, r *http.Request) bool {
			return r.URL.Path == serviceRoot+"/" && reply(w, http.StatusOK, `{"Systems": {"@odata.id": "/redfish/v1/Systems"}}`)
		},
		"a dead link": func(w http.ResponseWriter, r *http.Request) bool {
			return strings.HasSuffix(r.URL.Path, "/Sessions") && reply(w, http.StatusMethodNotAllowed, "")
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := bmcsim.Start(t, bmcsim.Options{})
			e := gateway(t, b, refuse)
			r := connect(t, b, e)
			r.install(Media, "Cd", nil)
			equal(t, "session", r.session.Path(), "")

			before := len(b.Requests())
			e.Password = "wrong"
			_, err := Login(t.Context(), e)
			wantError(t, err, ErrLogin)
			equal(t, "wrong passwords sent", passwordsIn(b.Requests()[before:]), 1)
		})
	}
}

func passwordsIn(requests []bmcsim.Request) (n int) {
	for _, r := range requests {
		if r.Kind == bmcsim.Login || r.Header.Get("Authorization") != "" {
			n++
		}
	}
	return n
}

func TestRootBehindLogin(t *testing.T) {
	t.Parallel()
	b := bmcsim.Start(t, bmcsim.Options{})
	r := connect(t, b, gateway(t, b, func(w http.ResponseWriter, r *http.Request) bool {
		return r.URL.Path == serviceRoot+"/" && r.Header.Get("Authorization") == "" && reply(w, http.StatusUnauthorized, "")
	}))
	must(t, r.PowerOn(r.ctx))
	equal(t, "sessions", len(b.Sessions()), 1)
}

func TestWrongPasswordIsTriedOnce(t *testing.T) {
	t.Parallel()
	b := bmcsim.Start(t, bmcsim.Options{Password: "another"})
	e := endpointOf(b)
	e.Password = bmcsim.Password
	_, err := Login(t.Context(), e)
	wantError(t, err, ErrLogin, "401")
	equal(t, "passwords sent", passwordsIn(b.Requests()), 1)
}

func TestChangedPasswordIsTriedOnce(t *testing.T) {
	t.Parallel()
	b := bmcsim.Start(t, bmcsim.Options{})
	var logins atomic.Int32
	r := connect(t, b, gateway(t, b, func(w http.ResponseWriter, r *http.Request) bool {
		return r.Method == http.MethodPost && logins.Add(1) > 1 && reply(w, http.StatusBadRequest, `{"error": {"code": "iLO.2.UnauthorizedLoginAttempt"}}`)
	}))
	b.ForgetSessions()
	for range 5 {
		wantError(t, r.PowerOn(r.ctx), ErrLogin, "UnauthorizedLoginAttempt")
	}
	equal(t, "logins", logins.Load(), 2)
}

func TestRefusedTokensCauseNoStormOfLogins(t *testing.T) {
	t.Parallel()
	b := bmcsim.Start(t, bmcsim.Options{})
	r := connect(t, b, gateway(t, b, func(w http.ResponseWriter, r *http.Request) bool {
		return r.URL.Path == hostPath && reply(w, http.StatusUnauthorized, "")
	}))
	for range 5 {
		wantError(t, r.PowerOn(r.ctx), ErrLogin)
	}
	equal(t, "logins", len(b.Requests(bmcsim.Login)), 2)
}

func TestCancelledLoginLeavesNoSession(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	b := bmcsim.Start(t, bmcsim.Options{Intercept: func(r bmcsim.Request, serve func()) {
		if serve(); r.Kind == bmcsim.Login {
			cancel()
		}
	}})
	_, err := Login(ctx, endpointOf(b))
	wantError(t, err, ErrNoAnswer, "canceled")
	equal(t, "logins", len(b.Requests(bmcsim.Login)), 1)
	equal(t, "open sessions", len(b.Sessions()), 0)
}

func TestCloseOutlastsALostLogoutAndIsFinal(t *testing.T) {
	t.Parallel()
	var lost atomic.Bool
	r := start(t, bmcsim.Options{Intercept: func(r bmcsim.Request, serve func()) {
		if r.Kind != bmcsim.Logout || lost.Swap(true) {
			serve()
		}
	}})
	must(t, r.session.Close())
	equal(t, "open sessions", len(r.bmc.Sessions()), 0)
	wantError(t, r.PowerOn(r.ctx), nil, "closed")
	equal(t, "logins", len(r.bmc.Requests(bmcsim.Login)), 1)
}

func TestCloseOther(t *testing.T) {
	t.Parallel()
	const account = "/redfish/v1/AccountService/Accounts/2"
	r := start(t, bmcsim.Options{Edit: func(tree bmcsim.Tree) { tree[account] = bmcsim.Object{"UserName": bmcsim.Username} }})
	dead, err := Login(r.ctx, endpointOf(r.bmc))
	must(t, err)
	strangers := r.bmc.FillSessions()

	for _, link := range []string{"", account, strangers[0], r.session.Path(), r.session.Path() + "/", dead.Path() + "99"} {
		must(t, r.session.CloseOther(r.ctx, link))
	}
	equal(t, "deletions", len(r.bmc.Requests(bmcsim.Logout, bmcsim.Other)), 0)
	must(t, r.session.CloseOther(r.ctx, dead.Path()))
	equal(t, "open sessions", strings.Join(r.bmc.Sessions(), " "), r.session.Path())
}

func TestSessionIsFoundHoweverItIsNamed(t *testing.T) {
	t.Parallel()
	other := bmcsim.Start(t, bmcsim.Options{})
	for name, rename := range map[string]func(h http.Header, body string) string{
		"under another address": func(h http.Header, body string) string {
			h.Set("Location", other.URL+h.Get("Location"))
			return body
		},
		"in the body": func(h http.Header, body string) string {
			h.Del("Location")
			return body
		},
		"by its ID alone": func(h http.Header, _ string) string {
			h.Del("Location")
			return `{"Id": "1"}`
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := bmcsim.Start(t, bmcsim.Options{})
			session := logIn(t, b, gateway(t, b, func(w http.ResponseWriter, r *http.Request) bool {
				if r.Method != http.MethodPost {
					return false
				}
				inner := httptest.NewRecorder()
				b.ServeHTTP(inner, r)
				maps.Copy(w.Header(), inner.Header())
				return reply(w, inner.Code, rename(w.Header(), inner.Body.String()))
			}))
			equal(t, "session", session.Path(), strings.Join(b.Sessions(), " "))
		})
	}
	equal(t, "requests elsewhere", len(other.Requests()), 0)
}
