package installscript_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth-project/berth/internal/ca"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/packaging/installscript"
)

const (
	// agent stands in for berth, and says how it was run.
	agent       = "#!/bin/sh\necho \"ran $0\" \"$@\"\n"
	agentPath   = enroll.AgentPath + runtime.GOARCH
	archiveName = "berth-linux-" + runtime.GOARCH + ".tar.gz"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func checksum(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func archive(t *testing.T) string {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	files := tar.NewWriter(zip)
	must(t, files.WriteHeader(&tar.Header{Name: "berth", Mode: 0o755, Size: int64(len(agent))}))
	_, err := io.WriteString(files, agent)
	must(t, err)
	must(t, files.Close())
	must(t, zip.Close())
	return packed.String()
}

func fileHolding(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "a file")
	must(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func newCA(t *testing.T) *ca.CA {
	data, err := ca.Generate(time.Now())
	must(t, err)
	authority, err := ca.Load(data)
	must(t, err)
	return authority
}

// site is a controller or a mirror. A test changes it before its first request.
type site struct {
	*httptest.Server
	ca *ca.CA
	// front, if set, signs the certificate for all but the pinned server name.
	front *ca.CA
	// ahead is how far the site's clock is ahead of the host's.
	ahead time.Duration
	files map[string]string
	// faults answer the first requests for the agent, one each.
	faults []http.HandlerFunc

	mu       sync.Mutex
	requests []string
}

func newSite(t *testing.T) *site {
	s := &site{ca: newCA(t)}
	s.files = map[string]string{
		enroll.BundlePath: s.ca.PEM(), agentPath: agent,
		agentPath + enroll.ChecksumSuffix: checksum(agent) + "  berth\n", agentPath + enroll.VersionSuffix: "v1.2.3\n",
	}
	s.Server = httptest.NewUnstartedServer(s)
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.TLS = &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		signer := s.ca
		if s.front != nil && hello.ServerName != enroll.PinnedServerName {
			signer = s.front
		}
		leaf, err := signer.Serving([]string{"127.0.0.1", enroll.PinnedServerName}, time.Now().Add(s.ahead))
		if err != nil {
			return nil, err
		}
		return &tls.Config{Certificates: []tls.Certificate{*leaf}}, nil
	}}
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, strings.TrimSpace(r.URL.Path+" "+r.Header.Get("Range")))
	text, found := s.files[r.URL.Path]
	switch {
	case r.URL.Path == agentPath && len(s.faults) > 0:
		fault := s.faults[0]
		s.faults = s.faults[1:]
		fault(w, r)
	case found:
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(text))
	default:
		http.NotFound(w, r)
	}
}

func (s *site) asked(request string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Contains(s.requests, request)
}

func (s *site) args(more ...string) []string {
	return append([]string{s.URL, "--ca-hash", string(s.ca.Hash())}, more...)
}

// newProxy returns a proxy for HTTPS that serves only the given sites, and what tells whether it was used for one.
func newProxy(t *testing.T, sites ...*site) (url string, carried func(*site) bool) {
	var seen sync.Map
	address := func(s *site) string { return s.Listener.Addr().String() }
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !slices.ContainsFunc(sites, func(s *site) bool { return address(s) == r.Host }) {
			http.Error(w, "unknown site", http.StatusForbidden)
			return
		}
		seen.Store(r.Host, true)
		server, err := net.Dial("tcp", r.Host)
		if err != nil {
			t.Error(err)
			return
		}
		defer server.Close()
		client, _, _ := http.NewResponseController(w).Hijack()
		defer client.Close()
		fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(server, client)
			server.Close()
		}()
		_, _ = io.Copy(client, server)
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL, func(s *site) bool {
		_, ok := seen.Load(address(s))
		return ok
	}
}

// host runs the script in a mount namespace in which it can change nothing of this machine.
type host struct {
	// setup is a shell command that runs first.
	setup string
	env   []string
	shell string
}

const sandbox = `
for dir in /run /var/lib /var/cache /var/log /opt /etc/apt /etc/ssl/certs; do mount -t tmpfs -o mode=755 tmpfs $dir; done
mkdir -p /run/systemd/system /run/upper /run/work
mount -t overlay -o lowerdir=/usr,upperdir=/run/upper,workdir=/run/work overlay /usr
rm -f /usr/bin/berth /usr/sbin/berth /usr/local/bin/berth /usr/local/sbin/berth
`

type result struct {
	code           int
	stdout, stderr string
}

func (h host) run(t *testing.T, args ...string) result {
	t.Helper()
	command := sandbox + h.setup + "\nstatus=0\n${shell:-sh} -s -- \"$@\" || status=$?\nfind /var/lib /opt -name berth-install -printf 'left %p\\n'\nexit $status"
	cmd := exec.CommandContext(t.Context(), "unshare", append([]string{"--mount", "sh", "-ec", command, "sh"}, args...)...)
	var stdout, stderr strings.Builder
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(installscript.Script), &stdout, &stderr
	cmd.Env = append([]string{"PATH=/usr/bin:/bin", "shell=" + h.shell}, h.env...)
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func (r result) wantJoin(t *testing.T) {
	t.Helper()
	if r.code != 0 || !strings.Contains(r.stdout, "/berth join") || strings.Contains(r.stdout, "left ") {
		t.Errorf("want a join that leaves nothing, got %+v", r)
	}
}

func (r result) wantFailure(t *testing.T, code int, cause string) {
	t.Helper()
	if r.code != code || !strings.Contains(r.stderr, cause) || strings.Contains(r.stdout, "ran ") {
		t.Errorf("want status %d, the cause %q and no join, got %+v", code, cause, r)
	}
}
