package netboot

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth-project/berth/internal/imaging"
	"github.com/berth-project/berth/internal/isolated"
)

func TestMain(m *testing.M) { isolated.Main(m) }

const (
	testMAC    = "02:00:00:00:00:07"
	testID     = "s3cr3t-Id_0123456789abcdef"
	testTicket = "berth.ticket=dGlja2V0"
)

var addr = netip.MustParseAddr

func testHost() Host {
	return Host{
		Name: "rack-7",
		Link: imaging.Link{
			MAC: testMAC, Address: netip.MustParsePrefix("10.1.0.7/24"), Gateway: addr("10.1.0.254"),
			DNS: []netip.Addr{addr("10.0.0.53"), addr("fd00::53"), addr("10.0.1.53")},
		},
		Boot: &Boot{ID: testID, Architecture: "amd64", Server: addr("10.1.0.1"), Argument: testTicket},
	}
}

// image makes the folder of a netboot image, with files that all differ.
func image(t *testing.T) string {
	dir, noise := t.TempDir(), rand.NewChaCha8([32]byte{})
	for i, name := range []string{shimFile, netGRUBFile, cdGRUBFile, kernelFile, initrdFile} {
		data := make([]byte, 50*sector+i*1024)
		_, _ = noise.Read(data)
		write(t, filepath.Join(dir, name), string(data))
	}
	return dir
}

func write(t *testing.T, path, data string) {
	t.Helper()
	must(t, os.WriteFile(path, []byte(data), 0o644))
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(data)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
}

// site is a running server with one host. It is the server's Directory, and its log.
type site struct {
	*Server
	t           *testing.T
	mu          sync.Mutex
	host        Host
	events, log strings.Builder
}

// serve also checks, at the end, that the server stops and that it told no secret.
func serve(t *testing.T, c Config, h Host) *site {
	t.Helper()
	isolated.Shell(t, "ip link set lo up")
	s := &site{t: t, host: h}
	c.HTTPListen = ":0"
	var err error
	s.Server, err = Listen(c, s, slog.New(slog.NewTextHandler(s, &slog.HandlerOptions{Level: slog.LevelDebug})))
	must(t, err)
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- s.Serve(ctx) }()
	t.Cleanup(func() {
		stop()
		must(t, <-done)
		if told := s.saw() + s.logged(); strings.Contains(told, testID) || strings.Contains(told, testTicket) {
			t.Errorf("a secret is in:\n%s", told)
		}
	})
	return s
}

// serveLocally serves an image and its ISO on the namespace's loopback.
func serveLocally(t *testing.T, c Config) (*site, Boot) {
	h := testHost()
	h.Boot.Dir, h.Boot.ISO, h.Boot.Server = image(t), filepath.Join(t.TempDir(), "base.iso"), addr("127.0.0.1")
	must(t, BuildISO(h.Boot.Dir, "amd64", h.Boot.ISO))
	return serve(t, c, h), *h.Boot
}

func (s *site) ByMAC(mac string) (Host, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.host, mac == s.host.Link.MAC
}

func (s *site) ByID(id string) (Host, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.host, id == testID
}

func (s *site) Saw(h Host, e Event, detail string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fmt.Fprintf(&s.events, "%s %s: %s\n", h.Name, e, detail)
}

func (s *site) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(line)
}

func (s *site) withdraw() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.host.Boot = nil
}

func (s *site) saw() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.events.String()
}

func (s *site) logged() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.String()
}

func (s *site) await(what string, done func() bool) {
	s.t.Helper()
	for end := time.Now().Add(30 * time.Second); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			s.t.Fatalf("waited in vain for %s; the events:\n%s", what, s.saw())
		}
	}
}

func (s *site) awaitEvent(part string) {
	s.t.Helper()
	s.await(part, func() bool { return strings.Contains(s.saw(), part) })
}
