package api_test

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/controllerlink"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/packaging/installscript"
	"github.com/berth-project/berth/test/lab"
)

// ask makes a request with headers in pairs, and returns the whole answer.
func (h wireHost) ask(t *testing.T, method, path string, headers ...string) (status int, header http.Header, body string) {
	t.Helper()
	request, err := http.NewRequest(method, h.url+path, nil)
	succeed(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := h.http.Do(request)
	succeed(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	succeed(t, err)
	return response.StatusCode, response.Header, string(text)
}

func publishedBundle(t *testing.T, c *lab.ControlPlane) string {
	t.Helper()
	return inBerthSystem(t, c, "get", "configmap", clusterconfig.CAName, "-o", `jsonpath={.data.ca\.crt}`)
}

func TestPublicFiles(t *testing.T) {
	t.Parallel()
	c, dir := lab.API(t), t.TempDir()
	h := keyFileHost(t, c, freshName("public")).via(c.StartController(t, "--agent-dir", dir, "--agent-version", "v1.2.3").URL)
	const agent, file = enroll.AgentPath + "arm64", "berth-linux-arm64.tar.gz"
	wants := func(status int, body, method, path string, headers ...string) http.Header {
		t.Helper()
		gotStatus, header, got := h.ask(t, method, path, headers...)
		if gotStatus != status || got != body {
			t.Errorf("%s %s %q: got %d and %.80q, want %d and %.80q", method, path, headers, gotStatus, got, status, body)
		}
		return header
	}
	holds := func(content string) {
		t.Helper()
		succeed(t, os.WriteFile(filepath.Join(dir, file), []byte(content), 0o644))
		wants(http.StatusOK, fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(content)), file), http.MethodGet, agent+enroll.ChecksumSuffix)
	}
	wants(http.StatusOK, string(installscript.Script), http.MethodGet, enroll.ScriptPath)
	wants(http.StatusOK, publishedBundle(t, c), http.MethodGet, enroll.BundlePath)
	wants(http.StatusNotFound, "", http.MethodHead, agent+enroll.VersionSuffix)

	holds("the first build")
	wants(http.StatusOK, "v1.2.3\n", http.MethodGet, agent+enroll.VersionSuffix)
	tag := wants(http.StatusOK, "", http.MethodHead, agent).Get("ETag")
	wants(http.StatusPartialContent, "build", http.MethodGet, agent, "Range", "bytes=10-", "If-Range", tag)
	holds("another build")
	wants(http.StatusOK, "another build", http.MethodGet, agent, "Range", "bytes=10-", "If-Range", tag)

	// Hosts behind one address that are slow to read take all of its downloads. The file outgrows a socket's buffers.
	holds(strings.Repeat("0", 16<<20))
	for range 256 {
		response, err := h.http.Get(h.url + agent)
		succeed(t, err)
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			t.Fatalf("a download within the limit got %s", response.Status)
		}
	}
	pauses := map[int]bool{}
	for range 1100 { // That is more than enrolment would allow at once.
		status, header, _ := h.ask(t, http.MethodGet, agent)
		pause, _ := strconv.Atoi(header.Get("Retry-After"))
		if pauses[pause] = true; status != http.StatusTooManyRequests || pause < 5 || pause > 30 {
			t.Fatalf("a download past the limit got %d, and a pause of %d s", status, pause)
		}
	}
	if len(pauses) < 10 {
		t.Errorf("the hosts would come back together, after %v", pauses)
	}
	wants(http.StatusOK, "v1.2.3\n", http.MethodGet, agent+enroll.VersionSuffix)
	h.joins(t, c.Token(t, "--allow-key-file").Token)
}

func TestOwnCertificate(t *testing.T) {
	t.Parallel()
	c := lab.NewControlPlane(t)
	c.Install(t)
	c.StartController(t)
	token := c.Token(t, "--allow-key-file", "--uses=0")
	berthsOnly := publishedBundle(t, c)
	var hosts []*controllerlink.Link
	joins := func(name string, trust controllerlink.Controller) {
		t.Helper()
		state := t.TempDir()
		succeed(t, os.WriteFile(hostpath.State(state).JoinToken(), []byte(token.Token), 0o600))
		trust.URL = c.Endpoint
		link, err := controllerlink.Open(controllerlink.Options{Name: name, Controller: trust, StateDir: state, Changed: func() {}})
		succeed(t, err)
		succeed(t, link.Connect(t.Context()))
		hosts = append(hosts, link)
	}
	verifies := func(roots, serverName string) error {
		config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: serverName}
		config.RootCAs.AppendCertsFromPEM([]byte(roots))
		conn, err := tls.Dial("tcp", strings.TrimPrefix(c.Endpoint, "https://"), config)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	shows := func(anchor string) {
		t.Helper()
		lab.Await(t, "the certificate to change", func() error { return verifies(anchor, "") })
		succeed(t, verifies(berthsOnly, enroll.PinnedServerName))
		if bundle := publishedBundle(t, c); bundle != berthsOnly+strings.TrimPrefix(anchor, berthsOnly) {
			t.Errorf("the published bundle is:\n%s", bundle)
		}
		if hash := c.Token(t).CAHash; hash != token.CAHash {
			t.Errorf("the join command's hash became %s", hash)
		}
		for _, host := range hosts {
			succeed(t, host.Renew(t.Context()))
		}
	}
	joins("before", controllerlink.Controller{CAHash: token.CAHash})

	first, second := lab.NewIssuer(t), lab.NewIssuer(t)
	succeed(t, c.Client.Create(t.Context(), first.Secret(t, "elsewhere", "192.0.2.1")))
	pluginSays(t, c, []string{"install", "--tls-secret=elsewhere"}, 1, "--tls-secret:", "does not name the endpoint's host 127.0.0.1")
	pluginSays(t, c, []string{"install", "--tls-secret=own"}, 0, "create secret tls own")
	shows(berthsOnly)
	succeed(t, c.Client.Create(t.Context(), first.Secret(t, "own", "127.0.0.1")))
	shows(first.PEM)
	joins("by-hash", controllerlink.Controller{CAHash: token.CAHash})
	joins("by-bundle", controllerlink.Controller{CA: publishedBundle(t, c)})
	joins("by-own-file", controllerlink.Controller{CA: first.PEM})
	joins("by-own-hash", controllerlink.Controller{CAHash: string(enroll.HashKey(first.Certificate.RawSubjectPublicKeyInfo))})

	rotated := second.Secret(t, "own", "127.0.0.1")
	succeed(t, c.Client.Update(t.Context(), rotated))
	shows(second.PEM)

	// A replica that starts while the Secret is damaged has only Berth's certificate, and leaves the bundle alone.
	rotated.Data["tls.key"] = []byte("damaged")
	succeed(t, c.Client.Update(t.Context(), rotated))
	if _, _, bundle := newWireHost(t, c, "").via(c.StartController(t).URL).ask(t, http.MethodGet, enroll.BundlePath); bundle != berthsOnly+second.PEM {
		t.Errorf("the new replica serves the bundle:\n%s", bundle)
	}
	shows(second.PEM)

	pluginSays(t, c, []string{"install", "--tls-secret="}, 0)
	shows(berthsOnly)
}
