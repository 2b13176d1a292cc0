package oci

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, w := range words {
		if err == nil || !strings.Contains(err.Error(), w) {
			t.Errorf("got %v, want an error that says %q", err, w)
		}
	}
}

// askThrough sends every connection, whatever its address, to a server of the test.
func askThrough(t *testing.T, server *httptest.Server, host string, plain ...string) error {
	conns := server.Client().Transport.(*http.Transport).Clone()
	conns.Proxy = nil
	conns.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
	}
	defer conns.CloseIdleConnections()
	hosts, err := ParsePlainHosts(plain)
	if err != nil {
		return err
	}
	client := Client{Transport: conns, PlainHTTP: hosts, Logins: Logins{}}
	_, err = client.Origin(Reference{Registry: host, Repository: "node", Tag: "v1"}).Root(t.Context())
	return err
}

func TestPlainHTTPOnlyWhereAllowed(t *testing.T) {
	for _, host := range []string{"10.1.2.3:5000", "192.168.0.9", "registry.local:5000", "a.localhost", "registry.test"} {
		t.Run(host, func(t *testing.T) {
			var requests atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				requests.Add(1)
				fmt.Fprint(w, `{"schemaVersion":2,"manifests":[]}`)
			}))
			defer server.Close()
			wantError(t, askThrough(t, server, host, "other.test", strings.TrimSuffix(host, ":5000")+":1"), host, "list it as a plain HTTP registry")
			if n := requests.Load(); n > 0 {
				t.Errorf("%d requests in plain HTTP", n)
			}
			if err := askThrough(t, server, host, strings.ToUpper(host)); err != nil {
				t.Error(err)
			}
			wantError(t, askThrough(t, server, host, "http://"+host), "HOST or HOST:PORT")
		})
	}
}

func TestTLS(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v2/" {
			http.Redirect(w, r, "http://cdn.test/blob?signature=secret", http.StatusFound)
		}
	}))
	defer server.Close()
	err := askThrough(t, server, "example.com") // the name in the server's certificate
	if wantError(t, err, "refusing plain HTTP to cdn.test"); strings.Contains(fmt.Sprint(err), "secret") {
		t.Error("the error shows a signed URL")
	}
	wantError(t, askThrough(t, server, "registry.test"), "trusted CAs")
}

func TestParseReference(t *testing.T) {
	digest := Digest(nil).String()
	for text, want := range map[string]string{
		"busybox":                       "docker.io/library/busybox:latest",
		"index.docker.io/a/b:1\r\n":     "docker.io/a/b:1",
		"localhost/app":                 "localhost/app:latest",
		"Reg.test:5000/app@" + digest:   "reg.test:5000/app@" + digest,
		"reg.test/app:v1@" + digest:     "reg.test/app:v1@" + digest,
		"[::1]:5000/app":                "[::1]:5000/app:latest",
		"":                              "",
		"reg.test/App":                  "",
		"reg.test/app@":                 "",
		"reg.test/../app":               "",
		"-x/app":                        "",
		"https://reg.test/app":          "",
		"reg.test/app@sha256:../../etc": "",
	} {
		if ref, err := ParseReference(text); (err != nil) != (want == "") || (err == nil && ref.String() != want) {
			t.Errorf("%q gives %s, %v; want %q", text, ref, err, want)
		}
	}
}
