package installer

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/imaging"
	"github.com/berth-project/berth/internal/isolated"
)

const (
	gptLayout = `label: gpt
label-id: 00000000-0000-0000-0000-000000000001
p1 : start=4096, size=8192, type=L, name=root, attrs="GUID:59"
p15 : start=2048, size=2048, type=U, uuid=01020304-0506-0708-090a-0b0c0d0e0f10`
	mbrLayout = "label: dos\nlabel-id: 0x04030201\nstart=2048, size=2048, type=ef\nstart=4096, size=8192, type=83"
	imageSize = 7 * mib
	// diskSize is no multiple of a MiB, as with real disks.
	diskSize = 16*mib + 3*4096
)

func TestMain(m *testing.M) { isolated.Main(m) }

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

func command(t *testing.T, input string, args ...string) string {
	t.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", args, err, out)
	}
	return string(out)
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func fileWith(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "p")
	check(t, os.WriteFile(path, content, 0o600))
	return path
}

func noise(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size / mib)}).Read(content)
	return content
}

// partitioned returns noise with a partition table.
func partitioned(t *testing.T, size int, layout string) []byte {
	content := noise(size)
	clear(content[mbrDiskID:512])
	path := fileWith(t, content)
	command(t, layout, "sfdisk", "--quiet", "--no-tell-kernel", path)
	return must(os.ReadFile(path))
}

func deflate(raw []byte) []byte {
	var stream bytes.Buffer
	w := must(gzip.NewWriterLevel(&stream, gzip.NoCompression))
	must(w.Write(raw))
	w.Close()
	return stream.Bytes()
}

// rig is a server, and a host whose only disk holds an older system.
type rig struct {
	*testing.T
	server *httptest.Server
	ticket imaging.Ticket
	host   Host
	old    []byte

	plan   imaging.Plan
	seed   imaging.Seed
	stream []byte
	// intercept may answer a request in the server's place. count is 1 for the first request to its path.
	intercept func(w http.ResponseWriter, r *http.Request, count int) bool

	mu     sync.Mutex
	counts map[string]int
	hello  imaging.Hello
	claim  imaging.Claim
	last   imaging.Progress
	end    imaging.End
}

func newRig(t *testing.T, image []byte) *rig {
	command(t, "", "ip", "link", "set", "lo", "up")
	r := &rig{T: t, counts: map[string]int{}, old: partitioned(t, diskSize, "label: gpt\n,")}
	r.host = Host{BootID: "boot-1", MACs: []string{"52:54:00:00:00:01"}, Disks: []Disk{
		{Path: fileWith(t, r.old), IDs: []string{byID + "ata-SYSTEM_1"}, Size: diskSize, Model: "SYSTEM"},
	}}
	r.host.ListDisks = func() []Disk { return r.host.Disks }
	r.seed.NoCloud = []imaging.File{
		{Name: "meta-data", Content: []byte("instance-id: one\n")},
		{Name: "user-data"},
		{Name: "vendor-data", Content: noise(mib - 100)},
		{Name: "network-config", Content: []byte("version: 2\n")},
	}
	r.plan.SeedSize = mib
	r.offer(deflate(image), len(image))
	r.server = httptest.NewUnstartedServer(r)
	r.server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	r.server.StartTLS()
	t.Cleanup(r.server.Close)
	r.ticket = imaging.Ticket{Server: r.server.URL, Pin: enroll.HashKey(r.server.Certificate().RawSubjectPublicKeyInfo), Secret: "secret"}
	return r
}

func (r *rig) offer(stream []byte, inflated int) {
	sum := sha256.Sum256(stream)
	r.stream = stream
	r.plan.Image = imaging.Image{Size: int64(len(stream)), SHA256: hex.EncodeToString(sum[:]), DiskSize: int64(inflated)}
}

func (r *rig) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	r.counts[request.URL.Path]++
	count := r.counts[request.URL.Path]
	r.mu.Unlock()
	if request.Header.Get("Authorization") != "Bearer secret" {
		refuse(w, "unknown ticket")
		return
	}
	if r.intercept != nil && r.intercept(w, request, count) {
		return
	}
	exchange := func(message, answer any) {
		body, _ := io.ReadAll(request.Body)
		r.mu.Lock()
		_ = json.Unmarshal(body, message)
		r.mu.Unlock()
		_ = json.NewEncoder(w).Encode(answer)
	}
	switch request.URL.Path {
	case imaging.PathHello:
		exchange(&r.hello, r.plan)
	case imaging.PathClaim:
		exchange(&r.claim, r.seed)
	case imaging.PathProgress:
		exchange(&r.last, nil)
	case imaging.PathEnd:
		exchange(&r.end, imaging.Leave{Reboot: true})
	case imaging.PathDisk:
		http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(r.stream))
	}
}

func refuse(w http.ResponseWriter, message string) {
	w.WriteHeader(http.StatusForbidden)
	_ = json.NewEncoder(w).Encode(imaging.Refusal{Message: message})
}

// install returns when the server has finished too, so that its record can be read.
func (r *rig) install() error {
	defer r.server.Close()
	return Install(r.Context(), r.ticket, r.host, slog.New(slog.NewTextHandler(r.Output(), nil)))
}

func (r *rig) path() string { return r.host.Disks[0].Path }
func (r *rig) disk() []byte { return must(os.ReadFile(r.path())) }

func (r *rig) succeeds() {
	r.Helper()
	check(r.T, r.install())
	if r.end != (imaging.End{BootID: "boot-1"}) {
		r.Fatalf("the last word is %+v", r.end)
	}
}

func (r *rig) fails(reason imaging.Reason, parts ...string) {
	r.Helper()
	if err := r.install(); err == nil || r.end.Reason != reason {
		r.Fatalf("got %v and reported %+v, want %s", err, r.end, reason)
	}
	contains(r.T, r.end.Message, parts...)
}

func (r *rig) isRefused() {
	r.Helper()
	err := r.install()
	if _, ok := errors.AsType[*imaging.Refusal](err); !ok || r.counts[imaging.PathEnd] > 0 {
		r.Fatalf("got %v and reported %+v, want a refusal and no report", err, r.end)
	}
}

func (r *rig) untouched() {
	r.Helper()
	if !bytes.Equal(r.disk(), r.old) {
		r.Error("the disk was written to")
	}
}

func (r *rig) unclaimed() {
	r.Helper()
	if r.untouched(); r.counts[imaging.PathClaim] > 0 {
		r.Error("the disk was claimed")
	}
}

func (r *rig) hasNoTable() {
	r.Helper()
	if disk := r.disk(); !bytes.Equal(disk[:headSize], make([]byte, headSize)) || bytes.Contains(disk, []byte("EFI PART")) {
		r.Error("the disk has a partition table, or the backup of one")
	}
}
