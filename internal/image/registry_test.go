package image

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
)

// connectThrough sends every connection, whatever its address, to a server of the test.
func connectThrough(t *testing.T, server *httptest.Server, host string, plain ...string) (*repository, error) {
	conns := server.Client().Transport.(*http.Transport).Clone()
	conns.Proxy = nil
	conns.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
	}
	t.Cleanup(conns.CloseIdleConnections)
	repo, err := name.NewRepository(host + "/node")
	must(t, err)
	hosts, err := parsePlainHosts(plain)
	must(t, err)
	return connect(t.Context(), repo, &wire{next: conns, plain: hosts, patience: time.Minute}, nil)
}

func TestPlainHTTPOnlyWhereAllowed(t *testing.T) {
	for _, host := range []string{"10.1.2.3:5000", "192.168.0.9", "registry.local:5000", "a.localhost", "registry.test"} {
		t.Run(host, func(t *testing.T) {
			reg := newRegistry(t)
			_, err := connectThrough(t, reg.Server, host, "other.test", strings.TrimSuffix(host, ":5000")+":1")
			wantError(t, err, nil, host, "list it as a plain HTTP registry")
			if len(reg.gets) > 0 {
				t.Errorf("requests in plain HTTP: %v", reg.gets)
			}
			_, err = connectThrough(t, reg.Server, host, strings.ToUpper(host))
			must(t, err)
		})
	}
	_, err := parsePlainHosts([]string{"http://registry.test"})
	wantError(t, err, nil, "HOST or HOST:PORT")
}

func TestTLS(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v2/" {
			http.Redirect(w, r, "http://cdn.test/blob?signature=secret", http.StatusFound)
		}
	}))
	defer server.Close()
	repo, err := connectThrough(t, server, "example.com") // the name in the server's certificate
	must(t, err)
	_, err = repo.get(t.Context(), "blobs", "x")
	wantError(t, err, nil, "refusing plain HTTP to cdn.test")
	if strings.Contains(err.Error(), "secret") {
		t.Error("the error shows a signed URL")
	}
	_, err = connectThrough(t, server, "registry.test")
	wantError(t, err, nil, "trusted CAs")
}

func TestLogin(t *testing.T) {
	reg, s := newRegistry(t), newStore(t)
	img := imageOf(t, members{file("f", "f")})
	ref := reg.push(t, "v1", img)
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the token followed a redirect")
		}
		_, _ = w.Write(img.blobs[0])
	}))
	defer storage.Close()
	var token atomic.Int32 // each is good for one request
	reg.inject(func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		user, password, _ := r.BasicAuth()
		switch {
		case r.URL.Path == "/token" && user == "node" && password == "right":
			fmt.Fprintf(w, `{"token":"t%d"}`, token.Load())
		case r.Header.Get("Authorization") != fmt.Sprint("Bearer t", token.Load()):
			w.Header().Set("WWW-Authenticate", `Bearer realm="`+reg.URL+`/token"`)
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasSuffix(r.URL.Path, hashOf(img.blobs[0]).Hex):
			http.Redirect(w, r, storage.URL, http.StatusTemporaryRedirect)
		default:
			token.Add(1)
			registry.ServeHTTP(w, r)
		}
	})
	pull := func(c Credential) error {
		_, err := s.Pull(t.Context(), ref, PullOptions{Credentials: []Credential{c}})
		return err
	}
	wantError(t, pull(Credential{"other.test", "node", "right"}), ErrDenied, "give credentials")
	wantError(t, pull(Credential{reg.host, "node", "wrong"}), ErrDenied, `user "node"`)
	must(t, pull(Credential{reg.URL + "/v1/", "node", "right"}))
}

func TestRateLimit(t *testing.T) {
	reg, s := newRegistry(t), newStore(t)
	img := imageOf(t, members{file("f", "f")})
	ref := reg.push(t, "v1", img)
	refuseOnce := func(retryAfter string) {
		reg.serve(img.blobs[0], func(w http.ResponseWriter, _ *http.Request) {
			reg.inject(nil)
			w.Header().Set("Retry-After", retryAfter)
			w.WriteHeader(http.StatusTooManyRequests)
		})
	}
	refuseOnce(time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))
	_, err := s.Pull(t.Context(), ref, PullOptions{})
	wantError(t, err, nil, "rate limiting this host", "try again in")

	refuseOnce("1")
	start, pause := time.Now(), time.Duration(0)
	_, err = s.Pull(t.Context(), ref, PullOptions{Progress: func(p Progress) { pause += p.Pause }})
	must(t, err)
	if took := time.Since(start); took < time.Second || pause < time.Second {
		t.Errorf("the pull took %s and reported a pause of %s, but was told to wait a second", took, pause)
	}
}

func TestBrokenDownload(t *testing.T) {
	img := imageOf(t, members{file("f", noise(1<<20))})
	blob := img.blobs[0]
	send := func(w http.ResponseWriter, b []byte) {
		_, _ = w.Write(b)
		w.(http.Flusher).Flush()
	}
	for name, c := range map[string]struct {
		words   string
		handler http.HandlerFunc
	}{
		"no answer": {"stalled", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }},
		"half a body": {"stalled", func(w http.ResponseWriter, r *http.Request) {
			send(w, blob[:len(blob)/2])
			<-r.Context().Done()
		}},
		"trickle": {"stalled", func(w http.ResponseWriter, r *http.Request) {
			for i := 0; r.Context().Err() == nil; i++ {
				send(w, blob[i:i+1])
				time.Sleep(20 * time.Millisecond)
			}
		}},
		"closed": {"broke off after 9999 of", func(w http.ResponseWriter, _ *http.Request) {
			send(w, blob[:9999])
			panic(http.ErrAbortHandler)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			reg, s := newRegistry(t), newStore(t)
			s.patience = 2 * time.Second
			reg.serve(blob, c.handler)
			_, err := s.Pull(t.Context(), reg.push(t, "v1", img), PullOptions{})
			wantError(t, err, nil, c.words)
			if errors.Is(err, ErrCorrupt) {
				t.Error("a network failure is blamed on the image")
			}
			wantEmpty(t, s, layersDir, workDir)
		})
	}
}

func TestCancel(t *testing.T) {
	reg, s := newRegistry(t), newStore(t)
	img := imageOf(t, members{file("f", noise(1<<20))})
	reg.serve(img.blobs[0], func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(img.blobs[0][:99_999])
		<-r.Context().Done()
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := s.Pull(ctx, reg.push(t, "v1", img), PullOptions{Progress: func(Progress) { cancel() }})
	wantError(t, err, context.Canceled)
	wantEmpty(t, s, layersDir, workDir)
}
