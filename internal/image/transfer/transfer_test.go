package transfer

import (
	"bytes"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/image/oci"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error that says %q", err, words)
	}
}

var client = oci.Client{Transport: http.DefaultTransport, Logins: oci.Logins{}}

type testRegistry struct {
	host   string
	writes atomic.Int32
	// spoil, if set, may change a blob on its way out.
	spoil atomic.Pointer[func(w http.ResponseWriter, blob []byte)]
}

func newRegistry(t *testing.T) *testRegistry {
	reg, handler := &testRegistry{}, registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			reg.writes.Add(1)
		}
		if spoil := reg.spoil.Load(); spoil != nil && r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/blobs/") {
			whole := httptest.NewRecorder()
			r.Header.Del("Range")
			handler.ServeHTTP(whole, r)
			(*spoil)(w, whole.Body.Bytes())
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	reg.host = server.Listener.Addr().String()
	return reg
}

// breakEach cuts the first download of each blob, and then sends it whole.
func (reg *testRegistry) breakEach() {
	var seen sync.Map
	spoil := func(w http.ResponseWriter, blob []byte) {
		if _, again := seen.LoadOrStore(string(blob), true); !again {
			_, _ = w.Write(blob[:len(blob)/2])
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		}
		_, _ = w.Write(blob)
	}
	reg.spoil.Store(&spoil)
}

func (reg *testRegistry) corruptEach() {
	spoil := func(w http.ResponseWriter, blob []byte) { _, _ = w.Write(make([]byte, len(blob))) }
	reg.spoil.Store(&spoil)
}

// push stores an image for two platforms, and returns its name and digest.
func (reg *testRegistry) push(t *testing.T) (oci.Reference, string) {
	var index v1.ImageIndex = empty.Index
	for _, arch := range []string{"amd64", "arm64"} {
		image := must(random.Image(50_000, 2))
		config := must(image.ConfigFile())
		config.OS, config.Architecture = "linux", arch
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: must(mutate.ConfigFile(image, config)), Descriptor: v1.Descriptor{Platform: config.Platform()},
		})
	}
	ref := reg.host + "/shop/till:v1"
	check(t, remote.WriteIndex(must(name.ParseReference(ref)), index))
	return must(oci.ParseReference(ref)), must(index.Digest()).String()
}

func named(t *testing.T, origin *oci.Origin, ref oci.Reference, platforms ...v1.Platform) oci.Named {
	return oci.Named{Content: must(origin.Gather(t.Context(), platforms)), Ref: ref}
}

func save(t *testing.T, o Output, images ...oci.Named) error {
	_, err := Save(t.Context(), o, images, func(_, _ int64) {})
	return err
}

func TestSave(t *testing.T) {
	reg, dir := newRegistry(t), t.TempDir()
	ref, digest := reg.push(t)
	image, archive := named(t, client.Origin(ref), ref), Output{Path: filepath.Join(dir, "b.tar")}
	check(t, save(t, archive, image))
	first := must(os.ReadFile(archive.Path))

	reg.breakEach()
	if check(t, save(t, archive, image)); !bytes.Equal(first, must(os.ReadFile(archive.Path))) {
		t.Error("the same images gave another archive")
	}
	folder, unpacked := Output{Path: t.TempDir(), Folder: true}, t.TempDir()
	check(t, save(t, folder, image))
	check(t, exec.Command("tar", "-C", unpacked, "-xf", archive.Path).Run())
	for _, path := range []string{folder.Path, unpacked} {
		check(t, validate.Index(must(must(layout.ImageIndexFromPath(path)).ImageIndex(must(v1.NewHash(digest))))))
	}

	reg.corruptEach()
	wantError(t, save(t, archive, image), "corrupt")
	if files := must(os.ReadDir(dir)); len(files) != 1 || !bytes.Equal(first, must(os.ReadFile(archive.Path))) {
		t.Errorf("a failed save changed the bundle, or left something in %v", files)
	}

	wantError(t, folder.Check(), "not an empty folder")
	wantError(t, Output{Path: dir}.Check(), "is a folder")
	wantError(t, Output{Path: filepath.Join(unpacked, "index.json")}.Check(), "not a bundle")
	check(t, os.WriteFile(filepath.Join(unpacked, "index.json"), []byte(`{"title": "a web site"}`), 0o644))
	check(t, exec.Command("tar", "-C", unpacked, "-cf", archive.Path, "index.json").Run())
	wantError(t, archive.Check(), "not a bundle")
	if _, err := client.Origin(ref).Gather(t.Context(), []v1.Platform{{OS: "linux", Architecture: "s390x"}}); !errors.Is(err, oci.ErrPlatform) {
		t.Errorf("got %v", err)
	}
}

func TestCopy(t *testing.T) {
	from, to := newRegistry(t), newRegistry(t)
	ref, digest := from.push(t)
	target := must(ParseTarget("http://"+to.host+"/site/", nil))
	image := named(t, client.Origin(ref), ref)

	from.corruptEach()
	_, err := target.Copy(t.Context(), client, image)
	wantError(t, err, "corrupt")

	from.breakEach()
	copied := must(target.Copy(t.Context(), client, image))
	if copied.Digest != digest || copied.Unchanged || copied.Trimmed {
		t.Errorf("got %+v, want a copy of %s", copied, digest)
	}
	check(t, validate.Index(must(remote.Index(must(name.ParseReference(copied.Copy))))))
	writes := to.writes.Load()
	if !must(target.Copy(t.Context(), client, image)).Unchanged || to.writes.Load() != writes {
		t.Error("the second copy wrote something")
	}

	from.corruptEach()
	host := client
	host.Mirrors = []egress.Mirror{must(egress.ParseMirror(target.Mirror(ref.Registry).String()))}
	for _, ref := range []oci.Reference{ref, ref.At(digest)} {
		_, _, err := host.Origin(ref).Resolve(t.Context(), "arm64")
		check(t, err)
	}
}

func TestCopyFromABundleOfOnePlatform(t *testing.T) {
	from, to, out := newRegistry(t), newRegistry(t), Output{Path: filepath.Join(t.TempDir(), "b.tar")}
	ref, digest := from.push(t)
	check(t, save(t, out, named(t, client.Origin(ref), ref, v1.Platform{OS: "linux", Architecture: "arm64"})))
	bundle := must(oci.OpenBundle(out.Path))
	defer bundle.Close()
	if found := must(bundle.Find(ref)); found != digest {
		t.Errorf("the bundle has the digest %s, want %s", found, digest)
	}
	_, _, err := bundle.Origin(digest).Resolve(t.Context(), "amd64")
	wantError(t, err, `is for "linux/arm64"`)

	target := must(ParseTarget(to.host, nil))
	_, err = target.Copy(t.Context(), client, named(t, bundle.Origin(digest), ref.At(digest)))
	wantError(t, err, "without --platform")
	copied := must(target.Copy(t.Context(), client, named(t, bundle.Origin(digest), ref)))
	if !copied.Trimmed || copied.Digest == digest {
		t.Errorf("got %+v", copied)
	}
	check(t, validate.Index(must(remote.Index(must(name.ParseReference(copied.Copy))))))
}
