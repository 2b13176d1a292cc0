package image

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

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
	wantError(t, pull(Credential{Registry: "other.test", Username: "node", Password: "right"}), ErrDenied, "give credentials")
	wantError(t, pull(Credential{Registry: reg.host, Username: "node", Password: "wrong"}), ErrDenied, `user "node"`)
	must(t, pull(Credential{Registry: reg.URL + "/v1/", Username: "node", Password: "right"}))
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
