package image

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"
)

// TestMain runs the tests in a mount namespace of their own, so that no mount outlives them.
func TestMain(m *testing.M) {
	if ref := os.Getenv("IMAGE_TEST_PULL"); ref != "" {
		os.Exit(pullAsChild(ref))
	}
	if os.Getenv("IMAGE_TEST_UNSHARED") != "" {
		unix.Umask(0o022) // umoci's implied folders depend on it
		os.Exit(m.Run())
	}
	runtime.LockOSThread() // Pdeathsig watches the thread
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), "IMAGE_TEST_UNSHARED=1", "RAPID_SEED="+cmp.Or(os.Getenv("RAPID_SEED"), "1"))
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		log.Fatalf("these tests need root: %v", err)
	}
	if cmd.Wait() != nil {
		os.Exit(1)
	}
}

// tb is what testing.T and rapid.T have in common.
type tb interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

func must(t tb, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func wantError(t *testing.T, err, kind error, words ...string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) {
		t.Fatalf("got error %v, want one matching %v", err, kind)
	}
	t.Log(err)
	for _, w := range words {
		if !strings.Contains(err.Error(), w) {
			t.Errorf("the error does not say %q", w)
		}
	}
}

// member is an entry of a layer.
type member struct {
	tar.Header
	body string
}

type members []member

func special(kind byte, name, link string) member {
	return member{Header: tar.Header{Typeflag: kind, Name: name, Linkname: link, Mode: 0o755, ModTime: time.Unix(1e9, 0)}}
}

func file(name, body string) member {
	m := special(tar.TypeReg, name, "")
	m.body, m.Size = body, int64(len(body))
	return m
}

func folder(name string) member           { return special(tar.TypeDir, name, "") }
func symlink(name, target string) member  { return special(tar.TypeSymlink, name, target) }
func hardlink(name, target string) member { return special(tar.TypeLink, name, target) }

func device(kind byte, name string, major, minor int64) member {
	m := special(kind, name, "")
	m.Devmajor, m.Devminor = major, minor
	return m
}

func (m member) with(mode int64, owner int) member {
	m.Mode, m.Uid, m.Gid, m.ModTime = mode, owner, owner+1, time.Unix(1e9+int64(owner), 0)
	return m
}

func (m member) xattr(key, value string) member {
	if m.PAXRecords == nil {
		m.PAXRecords = map[string]string{}
	}
	m.PAXRecords["SCHILY.xattr."+key] = value
	return m
}

func (ms members) tar(t tb) []byte {
	var buf bytes.Buffer
	tw := tar.NewWriter(&buf)
	for _, m := range ms {
		must(t, tw.WriteHeader(&m.Header))
		_, err := io.WriteString(tw, m.body)
		must(t, err)
	}
	must(t, tw.Close())
	return buf.Bytes()
}

func gzipped(t tb, raw []byte) []byte {
	var buf bytes.Buffer
	return compress(t, &buf, gzip.NewWriter(&buf), raw)
}

func zstded(t tb, raw []byte) []byte {
	var buf bytes.Buffer
	w, err := zstd.NewWriter(&buf)
	must(t, err)
	return compress(t, &buf, w, raw)
}

func compress(t tb, buf *bytes.Buffer, w io.WriteCloser, raw []byte) []byte {
	_, err := w.Write(raw)
	must(t, errors.Join(err, w.Close()))
	return buf.Bytes()
}

func hashOf(raw []byte) v1.Hash {
	return v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", sha256.Sum256(raw))}
}

func marshal[T any](t tb, value T) []byte {
	raw, err := json.Marshal(value)
	must(t, err)
	return raw
}

// testImage is an image that a test may spoil before it is pushed.
type testImage struct {
	config v1.ConfigFile
	blobs  [][]byte
}

func imageOf(t tb, layers ...members) testImage {
	img := testImage{config: v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}}}
	for _, l := range layers {
		raw := l.tar(t)
		img.config.RootFS.DiffIDs = append(img.config.RootFS.DiffIDs, hashOf(raw))
		img.blobs = append(img.blobs, raw)
	}
	return img
}

func describe(kind types.MediaType, raw []byte) v1.Descriptor {
	return v1.Descriptor{MediaType: kind, Digest: hashOf(raw), Size: int64(len(raw))}
}

// parts returns the manifest and all that it lists. Layers are labelled as plain tar, whatever they are.
func (img testImage) parts(t tb) (manifest []byte, blobs [][]byte) {
	config := marshal(t, img.config)
	m := v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: describe(types.OCIConfigJSON, config)}
	for _, b := range img.blobs {
		m.Layers = append(m.Layers, describe(types.OCIUncompressedLayer, b))
	}
	return marshal(t, m), append([][]byte{config}, img.blobs...)
}

// fault answers a request in place of the registry, or passes it on.
type fault func(w http.ResponseWriter, r *http.Request, registry http.Handler)

// testRegistry is a registry on loopback that counts downloads.
type testRegistry struct {
	*httptest.Server
	host    string
	handler http.Handler
	mu      sync.Mutex
	gets    map[string]int
	fault   fault
}

func newRegistry(t tb) *testRegistry {
	reg := &testRegistry{gets: map[string]int{}, handler: registry.New(registry.Logger(log.New(io.Discard, "", 0)))}
	reg.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reg.mu.Lock()
		reg.gets[filepath.Base(r.URL.Path)]++
		fault := reg.fault
		reg.mu.Unlock()
		if fault != nil {
			fault(w, r, reg.handler)
		} else {
			reg.handler.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(reg.Close)
	reg.host = reg.Listener.Addr().String()
	return reg
}

func (reg *testRegistry) inject(f fault) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	reg.fault = f
}

// serve has h answer the requests for one blob.
func (reg *testRegistry) serve(blob []byte, h http.HandlerFunc) {
	reg.inject(func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		if strings.HasSuffix(r.URL.Path, hashOf(blob).Hex) {
			registry = h
		}
		registry.ServeHTTP(w, r)
	})
}

func (reg *testRegistry) downloads(blob []byte) int {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	return reg.gets[hashOf(blob).String()]
}

func (reg *testRegistry) upload(t tb, method, path string, kind types.MediaType, raw []byte) {
	req, answer := httptest.NewRequest(method, "/v2/node/"+path, bytes.NewReader(raw)), httptest.NewRecorder()
	req.Header.Set("Content-Type", string(kind))
	reg.handler.ServeHTTP(answer, req)
	if answer.Code != http.StatusCreated {
		t.Fatalf("upload %s: %d %s", path, answer.Code, answer.Body)
	}
}

func (reg *testRegistry) push(t tb, tag string, img testImage) (ref string) {
	manifest, blobs := img.parts(t)
	for _, b := range blobs {
		reg.upload(t, http.MethodPost, "blobs/uploads/?digest="+hashOf(b).String(), "", b)
	}
	reg.upload(t, http.MethodPut, "manifests/"+tag, types.OCIManifestSchema1, manifest)
	return reg.host + "/node:" + tag
}

// scratch is a folder in memory, where a sync does not wait for other tests' files.
func scratch(t tb, size string) string {
	dir, err := os.MkdirTemp("", "image-test-")
	must(t, err)
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size="+size))
	t.Cleanup(func() { must(t, errors.Join(unix.Unmount(dir, unix.MNT_DETACH), os.Remove(dir))) })
	return dir
}

func openStore(t tb, parent string) *Store {
	s, err := Open(filepath.Join(parent, "store"))
	must(t, err)
	return s
}

func newStore(t tb) *Store { return openStore(t, scratch(t, "256m")) }

func mountImage(t tb, s *Store, img Image) string {
	lowers, err := s.Dirs(img)
	must(t, err)
	target := scratch(t, "1m")
	must(t, MountOverlay(target, lowers, "", ""))
	t.Cleanup(func() { must(t, unix.Unmount(target, unix.MNT_DETACH)) })
	return target
}

func wantFile(t *testing.T, root, name, body string) {
	t.Helper()
	got, err := os.ReadFile(filepath.Join(root, name))
	if err != nil || string(got) != body {
		t.Errorf("%s holds %.40q (%v), want %.40q", name, got, err, body)
	}
}

func wantEmpty(t *testing.T, s *Store, folders ...string) {
	t.Helper()
	for _, f := range folders {
		if found, err := fs.Glob(os.DirFS(s.dir), f+"/*"); err != nil || len(found) > 0 {
			t.Errorf("the store holds %v (%v)", found, err)
		}
	}
}
