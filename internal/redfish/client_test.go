package redfish

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/berth-project/berth/test/lab/bmcsim"
)

func TestParseURL(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"https://BMC.example:443/":             "https://bmc.example",
		"\t https://bmc.example/redfish/v1/\n": "https://bmc.example",
		"https://manager:8080/7/redfish/v1":    "https://manager:8080/7",
		"https://[2001:db8::443]":              "https://[2001:db8::443]",
		"http://127.0.0.1:8000":                "http://127.0.0.1:8000",
	} {
		got, err := ParseURL(text)
		must(t, err)
		equal(t, text, got, want)
	}
	for text, want := range map[string]string{
		"":                   "https://HOST",
		"bmc.example:443":    "https://HOST",
		"http://bmc.example": "expose the password",
		"https://root:" + bmcsim.Password + "@bmc.example":  "no login",
		"https://root:" + bmcsim.Password + "%@bmc.example": "https://HOST",
		"https://bmc.example/redfish/v1/Systems/1":          "must end before",
	} {
		_, err := ParseURL(text)
		wantError(t, err, nil, want)
	}
}

func TestParseFingerprint(t *testing.T) {
	t.Parallel()
	digits := strings.Repeat("ab", 32)
	for _, text := range []string{digits, "SHA256:" + strings.ToUpper(digits) + "\r\n", strings.Repeat("AB:", 31) + "AB"} {
		got, err := ParseFingerprint(text)
		must(t, err)
		equal(t, text, got, "sha256:"+digits)
	}
	for _, text := range []string{"", digits[2:], "sha1:" + digits, "zz" + digits[2:]} {
		_, err := ParseFingerprint(text)
		wantError(t, err, nil, "64 hexadecimal")
	}
}

func TestUntrustedBMCIsSentNothing(t *testing.T) {
	t.Parallel()
	b := bmcsim.Start(t, bmcsim.Options{})
	pinned, err := Fingerprint(t.Context(), b.URL, false)
	must(t, err)
	equal(t, "fingerprint", pinned, b.Fingerprint())

	b.ChangeCertificate()
	e := endpointOf(b)
	for _, pin := range []string{pinned, ""} {
		e.Fingerprint, e.Insecure = pin, pin != "" // A pin wins over Insecure.
		_, err := Login(t.Context(), e)
		wantError(t, err, nil, b.Fingerprint())
		got, ok := errors.AsType[*CertificateError](err)
		if !ok || got.Pinned != pin || got.Presented != b.Fingerprint() {
			t.Errorf("with the pin %q: %#v", pin, err)
		}
	}
	equal(t, "requests", len(b.Requests()), 0)

	e.Fingerprint, e.Insecure = "", true
	connect(t, b, e)
}

func TestPinHoldsForEveryConnection(t *testing.T) {
	t.Parallel()
	b := bmcsim.Start(t, bmcsim.Options{})
	session, err := Login(t.Context(), endpointOf(b))
	must(t, err)
	b.ChangeCertificate()
	session.transport.CloseIdleConnections()
	before := len(b.Requests())
	_, err = session.System(t.Context(), "")
	wantError(t, err, nil, "is pinned")
	wantError(t, session.Close(), nil, "is pinned")
	equal(t, "requests", len(b.Requests()), before)
}

func testRSAKeyExchange(t *testing.T) {
	b := bmcsim.Start(t, bmcsim.Options{Faults: bmcsim.Faults{RSAOnly: true}})
	e := endpointOf(b)
	_, err := Fingerprint(t.Context(), b.URL, false)
	wantError(t, err, nil, "legacyTLS")
	_, err = Login(t.Context(), e)
	wantError(t, err, nil, "legacyTLS")

	e.LegacyTLS = true
	e.Fingerprint, err = Fingerprint(t.Context(), b.URL, true)
	must(t, err)
	connect(t, b, e)
	e.Fingerprint = strings.Repeat("ab", 32)
	_, err = Login(t.Context(), e)
	wantError(t, err, nil, "is pinned")
}

func TestPlainHTTPOnLoopback(t *testing.T) {
	t.Parallel()
	b := bmcsim.Start(t, bmcsim.Options{})
	plain := httptest.NewServer(b)
	t.Cleanup(plain.Close)
	e := endpointOf(b)
	e.URL = plain.URL
	_, err := Login(t.Context(), e)
	wantError(t, err, nil, "pinned certificate needs")
	_, err = Fingerprint(t.Context(), strings.Replace(plain.URL, "http", "https", 1), false)
	wantError(t, err, nil, "does not speak TLS")
	e.Fingerprint = ""
	connect(t, b, e)
}

func TestDeadBMC(t *testing.T) {
	t.Parallel()
	b := bmcsim.Start(t, bmcsim.Options{Faults: bmcsim.Faults{Dead: true}})
	_, err := Login(t.Context(), endpointOf(b))
	wantError(t, err, ErrUnreachable)
}

func TestSomethingElseThanRedfish(t *testing.T) {
	t.Parallel()
	b := bmcsim.Start(t, bmcsim.Options{})
	for status, body := range map[int]string{http.StatusOK: "<html>Welcome</html>", http.StatusNotFound: ""} {
		_, err := Login(t.Context(), gateway(t, b, func(w http.ResponseWriter, _ *http.Request) bool { return reply(w, status, body) }))
		wantError(t, err, nil, "no Redfish service")
	}
}

func TestPathPrefix(t *testing.T) {
	t.Parallel()
	for name, prefixInLinks := range map[string]string{"links lack it": "", "links have it": "/7"} {
		t.Run(name, func(t *testing.T) {
			b := bmcsim.Start(t, bmcsim.Options{Faults: bmcsim.Faults{InsertTask: 1}})
			e := gateway(t, b, func(w http.ResponseWriter, r *http.Request) bool {
				inner := httptest.NewRecorder()
				http.StripPrefix("/7", b).ServeHTTP(inner, r)
				rewrite := strings.NewReplacer(serviceRoot, prefixInLinks+serviceRoot)
				for key := range inner.Header() {
					w.Header().Set(key, rewrite.Replace(inner.Header().Get(key)))
				}
				return reply(w, inner.Code, rewrite.Replace(inner.Body.String()))
			})
			e.URL += "/7/"
			connect(t, b, e).install(Media, "Cd", nil)
		})
	}
}

func TestNoOtherAddressIsContacted(t *testing.T) {
	t.Parallel()
	other := bmcsim.Start(t, bmcsim.Options{})
	b := bmcsim.Start(t, bmcsim.Options{Edit: func(tree bmcsim.Tree) {
		tree[hostPath]["VirtualMedia"] = ref(other.URL + drivesPath)
	}})
	r := connect(t, b, gateway(t, b, func(w http.ResponseWriter, r *http.Request) bool {
		if strings.HasSuffix(r.URL.Path, ".Reset") {
			http.Redirect(w, r, other.URL+r.URL.Path, http.StatusTemporaryRedirect)
			return true
		}
		return false
	}))
	wantError(t, r.PowerOn(r.ctx), nil, "another address")
	wantError(t, r.Insert(r.ctx, iso(t)), nil, "another address")
	equal(t, "requests elsewhere", len(other.Requests()), 0)
}

func TestRedirectsWithinTheBMC(t *testing.T) {
	t.Parallel()
	b := bmcsim.Start(t, bmcsim.Options{Faults: bmcsim.Faults{ETags: bmcsim.ETagRequired}})
	connect(t, b, gateway(t, b, func(w http.ResponseWriter, r *http.Request) bool {
		if strings.HasSuffix(r.URL.Path, "/") {
			return false
		}
		http.Redirect(w, r, "https://"+r.Host+r.URL.Path+"/", http.StatusPermanentRedirect)
		return true
	})).install(Media, "Cd", nil)
}

func TestBadAnswers(t *testing.T) {
	t.Parallel()
	noisy := fmt.Sprintf(`{"error": {"message": "no\u001b[2J\n%s at /boot/%s/ %s"}}`, bmcsim.Password, bootSecret, strings.Repeat("long ", 1000))
	for name, c := range map[string]struct {
		status int
		body   string
		kind   error
		text   string
	}{
		"too large":       {http.StatusOK, strings.Repeat(" ", maxBody+1), nil, "limit of 4 MiB"},
		"not JSON":        {http.StatusOK, "<html>", ErrNoAnswer, "not a JSON object"},
		"no power state":  {http.StatusOK, `{"PowerState": null, "Model": 7}`, ErrBusy, "no power state"},
		"internal error":  {http.StatusInternalServerError, "", ErrBusy, "500"},
		"gateway timeout": {http.StatusGatewayTimeout, "", ErrNoAnswer, "504"},
		"noisy":           {http.StatusBadRequest, noisy, nil, "no [2J [password] at [URL] long"},
	} {
		t.Run(name, func(t *testing.T) {
			r := answering(t, bmcsim.Options{}, http.MethodGet, hostPath, c.status, c.body)
			_, err := r.Power(r.ctx)
			wantError(t, err, c.kind, c.text)
			if len(err.Error()) > 2*maxText {
				t.Errorf("the error has %d bytes", len(err.Error()))
			}
		})
	}
}
