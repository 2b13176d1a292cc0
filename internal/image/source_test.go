package image

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/berth-project/berth/internal/egress"
)

// guard has a registry demand its own login, and fails the test if it is sent another's.
func guard(t *testing.T, reg *testRegistry, prefix string, f fault) Credential {
	reg.inject(func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		user, _, given := r.BasicAuth()
		if given && user != reg.URL[len("http://127.0.0.1:"):] {
			t.Errorf("%s was sent the login of %s", reg.host, user)
		}
		if !given {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if r.URL.Path != "/v2/" && !strings.HasPrefix(r.URL.Path, "/v2"+prefix+"/node/") {
			t.Errorf("%s was asked for %s", reg.host, r.URL)
		}
		r.URL.Path = strings.Replace(r.URL.Path, prefix, "", 1)
		f(w, r, registry)
	})
	return Credential{Registry: reg.host, Username: reg.URL[len("http://127.0.0.1:"):], Password: "secret"}
}

func TestMirrors(t *testing.T) {
	img := imageOf(t, members{file("a", "a")}, members{file("b", "b")}, members{file("c", "c")})
	origin, down, patchy, second := newRegistry(t), newRegistry(t), newRegistry(t), newRegistry(t)
	ref := origin.push(t, "v1", img)
	patchy.push(t, "v1", img)
	second.push(t, "v1", img)
	is := func(r *http.Request, layer int) bool {
		return strings.HasSuffix(r.URL.Path, hashOf(img.blobs[layer]).Hex)
	}
	down.Close()
	o := PullOptions{Credentials: []Credential{
		guard(t, origin, "", func(w http.ResponseWriter, r *http.Request, registry http.Handler) { registry.ServeHTTP(w, r) }),
		guard(t, patchy, "/site/a", func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
			switch {
			case is(r, 1):
				http.NotFound(w, r)
			case is(r, 2):
				_, _ = w.Write(bytes.ToUpper(img.blobs[2]))
			default:
				registry.ServeHTTP(w, r)
			}
		}),
		guard(t, second, "", func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
			if is(r, 2) {
				registry = http.NotFoundHandler()
			}
			registry.ServeHTTP(w, r)
		}),
	}}
	for _, url := range []string{down.URL, patchy.URL + "/site/a", second.URL} {
		o.Mirrors = append(o.Mirrors, egress.Mirror{Registry: origin.host, URL: url})
	}

	s := newStore(t)
	pulled, err := s.Pull(t.Context(), ref, o)
	must(t, err)
	wantFile(t, mountImage(t, s, pulled), "c", "c")
	var asked []int
	for _, blob := range img.blobs {
		asked = append(asked, patchy.downloads(blob), second.downloads(blob), origin.downloads(blob))
	}
	if got, want := fmt.Sprint(asked), "[1 0 0 1 1 0 1 1 1]"; got != want {
		t.Errorf("by layer, the sources were asked %s times, want %s", got, want)
	}

	origin.Close()
	_, err = newStore(t).Pull(t.Context(), ref, o)
	wantError(t, err, ErrCorrupt, "layer 3", "mirror "+down.host, "refused", "mirror "+patchy.host+"/site/a/node: corrupt",
		"mirror "+second.host+"/node: not found", "the registry: "+origin.host)
	_, err = s.Pull(t.Context(), origin.host+"/node:absent", o)
	if wantError(t, err, nil, "not found", "refused"); errors.Is(err, ErrNotFound) {
		t.Error("an image counts as missing while its registry is down")
	}
}

func TestProxyAndExtraCA(t *testing.T) {
	reg := newRegistry(t)
	reg.push(t, "v1", imageOf(t, members{file("f", "f")}))
	var proxied atomic.Bool
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodConnect || r.URL.Host != "registry.test" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		proxied.Store(true)
		reg.handler.ServeHTTP(w, r)
	}))
	defer proxy.Close()
	route := egress.Route{Proxy: egress.Proxy{HTTP: proxy.URL, HTTPS: proxy.URL}}
	_, err := newStore(t).Pull(t.Context(), "registry.test/node:v1", PullOptions{Route: route, PlainHTTP: []string{"registry.test"}})
	if must(t, err); !proxied.Load() {
		t.Error("the proxy was not used")
	}

	private := httptest.NewTLSServer(reg.handler)
	defer private.Close()
	ref := private.Listener.Addr().String() + "/node:v1"
	_, err = newStore(t).Pull(t.Context(), ref, PullOptions{})
	wantError(t, err, nil, "trusted CAs")
	route.ExtraCA = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: private.Certificate().Raw}))
	_, err = newStore(t).Pull(t.Context(), ref, PullOptions{Route: route})
	must(t, err)
}

// layoutOf writes an OCI layout in which the image has a name, as other tools write it.
func layoutOf(t *testing.T, name string, img testImage) (dir string, digest v1.Hash) {
	dir = t.TempDir()
	manifest, blobs := img.parts(t)
	must(t, os.MkdirAll(filepath.Join(dir, "blobs/sha256"), 0o755))
	for _, b := range append(blobs, manifest) {
		must(t, os.WriteFile(filepath.Join(dir, "blobs/sha256", hashOf(b).Hex), b, 0o644))
	}
	entry := describe(types.OCIManifestSchema1, manifest)
	entry.Annotations = map[string]string{"org.opencontainers.image.ref.name": name}
	must(t, os.WriteFile(filepath.Join(dir, "index.json"), marshal(t, v1.IndexManifest{SchemaVersion: 2, Manifests: []v1.Descriptor{entry}}), 0o644))
	return dir, entry.Digest
}

func TestBundle(t *testing.T) {
	reg := newRegistry(t)
	img, ref := imageOf(t, members{file("f", noise(9999))}), reg.host+"/berth/node:v1"
	pull := func(s *Store, ref, bundle string) error {
		pulled, err := s.Pull(t.Context(), ref, PullOptions{Bundle: bundle})
		if err == nil {
			wantFile(t, mountImage(t, s, pulled), "f", noise(9999))
		}
		return err
	}
	for _, name := range []string{ref, "v1", "node", "latest", ""} {
		dir, _ := layoutOf(t, name, img)
		must(t, pull(newStore(t), ref, dir))
	}
	dir, digest := layoutOf(t, "v0", img)
	pinned, archive := ref+"@"+digest.String(), filepath.Join(t.TempDir(), "bundle")
	must(t, exec.Command("tar", "-C", dir, "-cf", archive, ".").Run())
	must(t, pull(newStore(t), pinned, archive))

	must(t, os.Truncate(archive, 5000))
	wantError(t, pull(newStore(t), pinned, archive), ErrCorrupt, "cut short", archive)
	must(t, exec.Command("tar", "-C", dir, "-czf", archive, ".").Run())
	wantError(t, pull(newStore(t), pinned, archive), ErrCorrupt, "decompress it")
	wantError(t, pull(newStore(t), pinned, t.TempDir()), ErrCorrupt, "no index.json")
	blob := filepath.Join(dir, "blobs/sha256", hashOf(img.blobs[0]).Hex)
	must(t, os.WriteFile(blob, make([]byte, len(img.blobs[0])), 0o644))
	wantError(t, pull(newStore(t), pinned, dir), ErrCorrupt, "its sha256 is", "save the bundle again")
	must(t, os.Remove(blob))
	wantError(t, pull(newStore(t), pinned, dir), ErrCorrupt, "missing from the bundle")

	s := newStore(t)
	deleted, _ := layoutOf(t, ref, img)
	must(t, errors.Join(pull(s, ref, deleted), os.RemoveAll(deleted), pull(s, ref, deleted)))
	if len(reg.gets) > 0 {
		t.Errorf("the registry was asked for %v", reg.gets)
	}
	wantError(t, pull(s, ref, dir), ErrNotFound, `which holds "v0"`, reg.host+" answered 404")
}
