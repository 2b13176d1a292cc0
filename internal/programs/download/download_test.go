package download

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth-project/berth/internal/image"
	"github.com/berth-project/berth/internal/programs"
	"github.com/berth-project/berth/nspawn"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sumOf(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

// tgz gives each regular file its own name as content.
func tgz(headers ...tar.Header) string {
	var out bytes.Buffer
	packer := gzip.NewWriter(&out)
	archive := tar.NewWriter(packer)
	for _, h := range headers {
		if h.Typeflag == 0 && h.Size == 0 {
			h.Size = int64(len(h.Name))
		}
		_ = archive.WriteHeader(&h)
		_, _ = io.WriteString(archive, h.Name)
	}
	_, _ = archive.Close(), packer.Close() // An entry may claim more than it holds.
	return out.String()
}

// fixture is a store with a system in it, and a mirror that serves files by their last name.
type fixture struct {
	Client
	store   *image.Store
	system  image.Image
	baseURL string

	mu    sync.Mutex
	files map[string]string
	// ranges lists the Range header of each request, by file.
	ranges map[string][]string
	// stallAt, if set, is where an answer that starts at the beginning stops.
	stallAt int
}

func newFixture(t *testing.T, files map[string]string) *fixture {
	f := &fixture{files: files, ranges: map[string][]string{}}
	server := httptest.NewTLSServer(f)
	t.Cleanup(server.Close)
	f.baseURL = strings.Replace(server.URL, "//", "//me:secret@", 1) + "/mirror?key=secret"
	f.Client = Client{Transport: server.Client().Transport, Dir: filepath.Join(t.TempDir(), "downloads")}
	var err error
	f.store, err = image.Open(t.TempDir())
	check(t, err)
	// As in systems whose /usr is read-only, both /usr/local and /opt are links.
	id, err := f.store.MakeLayer(t.Context(), "system", func(w *tar.Writer) error {
		return errors.Join(
			w.WriteHeader(&tar.Header{Name: "usr/own", Mode: 0o755}),
			w.WriteHeader(&tar.Header{Name: "usr/local", Typeflag: tar.TypeSymlink, Linkname: "../var/local"}),
			w.WriteHeader(&tar.Header{Name: "var/local/bin/own", Mode: 0o755}),
			w.WriteHeader(&tar.Header{Name: "opt", Typeflag: tar.TypeSymlink, Linkname: "/var/opt"}))
	})
	check(t, err)
	f.system = image.Image{Layers: []string{id}}
	return f
}

func (f *fixture) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name := path.Base(r.URL.Path)
	f.mu.Lock()
	content, found := f.files[name]
	f.ranges[name] = append(f.ranges[name], r.Header.Get("Range"))
	f.mu.Unlock()
	switch _, password, _ := r.BasicAuth(); {
	case password != "secret" || r.URL.RawQuery != "key=secret" || content == "forbidden":
		w.WriteHeader(http.StatusForbidden)
	case !found:
		http.NotFound(w, r)
	case f.stallAt > 0 && len(content) > f.stallAt && r.Header.Get("Range") == "":
		w.Header().Set("Content-Length", fmt.Sprint(len(content)))
		_, _ = io.WriteString(w, content[:f.stallAt])
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	default:
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	}
}

// extend asks for programs at the given versions, in an image that has them all at others.
func (f *fixture) extend(ctx context.Context, t *testing.T, versions map[programs.Name]string) (image.Image, []programs.Download, error) {
	wish := programs.Wish{APIServer: "v1.34.0", Arch: "amd64", Sources: map[programs.Name]programs.Source{}}
	has := programs.Image{Versions: map[programs.Name]string{}}
	for _, name := range programs.Names {
		has.Versions[name] = "1.0.0"
		wish.Sources[name] = programs.Source{BaseURL: f.baseURL, Version: versions[name]}
	}
	plan, err := programs.Decide(wish, has)
	check(t, err)
	return f.Extend(ctx, f.store, f.system, plan.Downloads)
}

const cniFile = "cni-plugins-linux-amd64-v1.2.3.tgz"

func TestOnlyTheProgramsAreTakenAndTheyGoThroughLinks(t *testing.T) {
	plugins := tgz(tar.Header{Name: "./", Typeflag: tar.TypeDir}, tar.Header{Name: "./loopback", Mode: 0o4600}, tar.Header{Name: "./LICENSE"},
		tar.Header{Name: "lib/", Typeflag: tar.TypeDir}, tar.Header{Name: "../../usr/bin/sh"}, tar.Header{Name: "bridge"})
	f := newFixture(t, map[string]string{
		cniFile: plugins, cniFile + ".sha256": "\ufeff" + strings.ToUpper(sumOf(plugins)) + "  " + cniFile + "\r\n",
		"stable-1.33.txt": "v1.33.7\n", "kubelet": "k", "kubelet.sha256": sumOf("k"),
	})
	var img image.Image
	for range 2 {
		var got []programs.Download
		var err error
		img, got, err = f.extend(t.Context(), t, map[programs.Name]string{programs.Kubernetes: "1.33", programs.CNI: "1.2.3"})
		check(t, err)
		if fmt.Sprint(got) != "[kubelet 1.33.7 cni 1.2.3]" || got[1].SHA256 != sumOf(plugins) {
			t.Errorf("got %v with the checksum %s", got, got[1].SHA256)
		}
	}
	if _, err := os.Stat(f.Dir); len(f.ranges["kubelet"]) != 1 || len(f.ranges[cniFile]) != 1 || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("each file must be fetched once and deleted: %v, %v", f.ranges, err)
	}
	layers, err := f.store.Dirs(img)
	check(t, err)
	check(t, nspawn.ExamineImage(layers, func(tree nspawn.Tree) error {
		for program, want := range map[string]bool{
			"own": true, "kubelet": true, "/var/local/bin/kubelet": true, "/var/opt/cni/bin/loopback": true, "/opt/cni/bin/bridge": true,
			"/opt/cni/bin/LICENSE": false, "sh": false,
		} {
			if _, found := tree.Find(program); found != want {
				t.Errorf("%s: found is %v", program, found)
			}
		}
		return nil
	}))
}

func TestFailuresNameFieldHostAndCause(t *testing.T) {
	served := func(content string) map[string]string {
		return map[string]string{cniFile: content, cniFile + ".sha256": sumOf(content)}
	}
	for _, c := range []struct {
		files map[string]string
		cause error
		says  string
	}{
		{map[string]string{cniFile: "x"}, ErrNoChecksum, "or set spec.agent.downloads.cni.sha256.amd64"},
		{map[string]string{cniFile + ".sha256": "<html>"}, ErrNoChecksum, "has no SHA-256 sum"},
		{map[string]string{cniFile + ".sha256": "forbidden"}, ErrRefused, "set spec.agent.downloads.cni.sha256.amd64"},
		{map[string]string{cniFile + ".sha256": sumOf("x")}, ErrNotFound, "check spec.agent.downloads.cni.version"},
		{map[string]string{cniFile + ".sha256": sumOf("x"), cniFile: "y"}, ErrMismatch, "correct the published " + cniFile + ".sha256"},
		{served("this is no archive at all"), ErrContent, "gzip"},
		{served(tgz(tar.Header{Name: "bridge"})), ErrContent, "holds no loopback"},
		{served(tgz(tar.Header{Name: "loopback", Typeflag: tar.TypeSymlink, Linkname: "/bin/sh"})), ErrContent, "not a plain file"},
		{served(tgz(tar.Header{Name: "loopback", Size: 1000})), ErrContent, "unexpected EOF"},
		{served(tgz(tar.Header{Name: "padding", Size: 1 << 40})), ErrContent, "limit of 1024 MiB"},
	} {
		f := newFixture(t, c.files)
		_, _, err := f.extend(t.Context(), t, map[programs.Name]string{programs.CNI: "1.2.3", programs.Crictl: "1.2.3"})
		text := fmt.Sprint(err)
		if !errors.Is(err, c.cause) || !strings.HasPrefix(text, "spec.agent.downloads.cni: cni 1.2.3 from 127.0.0.1:") ||
			!strings.Contains(text, c.says) || !strings.HasSuffix(text, "(also failed: crictl 1.2.3)") || strings.Contains(text, "secret") {
			t.Errorf("got %v, want %v with %q", err, c.cause, c.says)
		}
	}
}

func TestAnotherAttemptResumes(t *testing.T) {
	runc := strings.Repeat("runc", 1<<18)
	f := newFixture(t, map[string]string{"runc.amd64": runc, "runc.sha256sum": sumOf(runc) + "  runc.amd64\n"})
	f.stallAt = len(runc) / 2
	wanted := map[programs.Name]string{programs.Runc: "1.2.3"}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	f.Progress = func(_ programs.Name, done, _ int64) {
		if done > 0 {
			stop()
		}
	}
	if _, _, err := f.extend(ctx, t, wanted); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	_, _, err := f.extend(t.Context(), t, wanted)
	check(t, err)
	if got := f.ranges["runc.amd64"]; len(got) != 2 || got[1] == "" {
		t.Errorf("the requests asked for %q", got)
	}
}
