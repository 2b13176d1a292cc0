package bootimage

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/berth-project/berth/internal/image/oci"
)

const diskPath = "disk/disk.img.gz"

var anonymous = oci.Client{Transport: http.DefaultTransport, Logins: oci.Logins{}}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, cause error, text string) {
	t.Helper()
	if !errors.Is(err, cause) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want %q with %q", err, cause, text)
	}
}

// rawDisk has an MBR with one partition, and content that does not compress.
func rawDisk(seed byte, size int) []byte {
	disk := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(disk[headSize:])
	disk[446+4] = 0x83
	binary.LittleEndian.PutUint32(disk[446+8:], 16)
	binary.LittleEndian.PutUint32(disk[446+12:], uint32(size/512-16))
	copy(disk[510:], "\x55\xaa")
	return disk
}

// stream is a disk's gzip stream, a little larger than size.
func stream(seed byte, size int) []byte { return gzipped(rawDisk(seed, size+headSize)) }

func gzipped(plain []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(plain)
	w.Close()
	return out.Bytes()
}

func zstded(plain []byte, options ...zstd.EOption) []byte {
	var out bytes.Buffer
	w, _ := zstd.NewWriter(&out, options...)
	_, _ = w.Write(plain)
	w.Flush()
	w.Close()
	return out.Bytes()
}

// member is a file of a layer, or a symbolic link.
type member struct {
	name    string
	content []byte
	link    string
}

func archive(members ...member) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, m := range members {
		header := &tar.Header{Name: m.name, Size: int64(len(m.content)), Mode: 0o644, Linkname: m.link}
		if m.link != "" {
			header.Typeflag = tar.TypeSymlink
		}
		_ = w.WriteHeader(header)
		_, _ = w.Write(m.content)
	}
	w.Close()
	return out.Bytes()
}

func diskLayer(content []byte) []byte { return archive(member{name: diskPath, content: content}) }

// image has its layers from the bottom up. All claim to be gzip, whatever they are.
func image(t *testing.T, architecture string, layers ...[]byte) v1.Image {
	t.Helper()
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: architecture})
	must(t, err)
	for _, layer := range layers {
		img, err = mutate.AppendLayers(img, static.NewLayer(layer, types.DockerLayer))
		must(t, err)
	}
	return img
}

type testRegistry struct {
	*httptest.Server
	mu   sync.Mutex
	gets map[string]int
	// gate, if set, comes before the registry, and reports whether it has answered.
	gate func(http.ResponseWriter, *http.Request) bool
}

func newRegistry(t *testing.T) *testRegistry {
	reg, handler := &testRegistry{gets: map[string]int{}}, registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	reg.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reg.mu.Lock()
		gate := reg.gate
		if r.Method == http.MethodGet {
			reg.gets[path.Base(r.URL.Path)]++
		}
		reg.mu.Unlock()
		if gate == nil || !gate(w, r) {
			handler.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(reg.Close)
	return reg
}

func (reg *testRegistry) push(t *testing.T, tag string, artifact remote.Taggable) string {
	t.Helper()
	ref, err := name.NewTag(reg.Listener.Addr().String() + "/image:" + tag)
	must(t, err)
	must(t, remote.Push(ref, artifact))
	return ref.String()
}

func (reg *testRegistry) pushDisk(t *testing.T, tag string, content []byte) string {
	t.Helper()
	return reg.push(t, tag, image(t, "amd64", diskLayer(content)))
}

func (reg *testRegistry) setGate(gate func(http.ResponseWriter, *http.Request) bool) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	reg.gate = gate
}

// serve has h answer the requests for one layer.
func (reg *testRegistry) serve(layer []byte, h http.HandlerFunc) {
	digest := oci.Digest(layer).String()
	reg.setGate(func(w http.ResponseWriter, r *http.Request) bool {
		if path.Base(r.URL.Path) != digest {
			return false
		}
		h(w, r)
		return true
	})
}

// stall sends half of a layer, and the rest once resume is closed. halfway gets a value for each request.
func (reg *testRegistry) stall(layer []byte) (halfway, resume chan struct{}) {
	halfway, resume = make(chan struct{}, 8), make(chan struct{})
	reg.serve(layer, func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(layer[:len(layer)/2])
		w.(http.Flusher).Flush()
		halfway <- struct{}{}
		select {
		case <-resume:
			_, _ = w.Write(layer[len(layer)/2:])
		case <-r.Context().Done():
		}
	})
	return halfway, resume
}

func (reg *testRegistry) downloads(layer []byte) int {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	return reg.gets[oci.Digest(layer).String()]
}

func open(t *testing.T, dir string, limit int64) *Cache {
	t.Helper()
	c, err := Open(dir, limit)
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// wantDisk returns the image, still held.
func wantDisk(t *testing.T, c *Cache, ref string, want []byte) *Disk {
	t.Helper()
	d, err := c.Disk(t.Context(), anonymous, ref, "amd64")
	must(t, err)
	wantFile(t, d.Path, want)
	return d
}

func wantFile(t *testing.T, path string, want []byte) {
	t.Helper()
	got, err := os.ReadFile(path)
	must(t, err)
	if !bytes.Equal(got, want) {
		t.Fatalf("%s has other content than the image", path)
	}
}

// wantEntries also checks that the cache counts just what is on the disk.
func wantEntries(t *testing.T, c *Cache, want int) {
	t.Helper()
	dirs, err := filepath.Glob(filepath.Join(c.dir, "*-*-*"))
	must(t, err)
	var size int64
	for _, dir := range dirs {
		sizes, err := measure(dir)
		must(t, err)
		size += total(sizes)
	}
	if len(dirs) != want || size != c.used || size > c.limit {
		t.Fatalf("the cache has %d entries of %d bytes and counts %d; want %d entries within %d", len(dirs), size, c.used, want, c.limit)
	}
}

// until waits for a state of the cache.
func until(t *testing.T, c *Cache, reached func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		c.mu.Lock()
		done := reached()
		c.mu.Unlock()
		if done {
			return
		}
	}
	t.Fatal("the cache never reached the state")
}
