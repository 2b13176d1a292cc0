package enrolment

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"time"

	"github.com/berth-project/berth/internal/enroll"
)

const reasonNoAgent enroll.Reason = "AgentNotFound"

var (
	archPattern = regexp.MustCompile(`^[a-z0-9]{1,16}$`)
	elfMachines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}
)

// agentFiles serves the builds of the agent in one folder. They are no secret, so anyone may fetch them.
type agentFiles struct {
	*server
	dir       string
	downloads downloads
}

func (f *agentFiles) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	no := func(status int, why *enroll.Refusal) {
		f.report.note("refused a download of the agent", "source", r.RemoteAddr, "cause", why.Message)
		if why.Reason.Passing() {
			w.Header().Set("Retry-After", retryAfter)
		}
		reply(w, status, why)
	}
	arch, source := r.PathValue("arch"), network(r.RemoteAddr)
	if !f.sources.allow(source) || !f.downloads.begin(source) {
		no(http.StatusTooManyRequests, refuse(enroll.ReasonRateLimited, "too many hosts are fetching the agent at once; try again shortly"))
		return
	}
	defer f.downloads.end(source)
	if !archPattern.MatchString(arch) {
		no(http.StatusNotFound, refuse(reasonNoAgent, "%.40q is not an architecture; ask for one such as amd64 or arm64", arch))
		return
	}
	file, modified, err := openAgent(f.dir, arch)
	if errors.Is(err, fs.ErrNotExist) {
		no(http.StatusNotFound, refuse(reasonNoAgent, "the controller has no agent for %s; put berth-linux-%[1]s.tar.gz, or a `berth` "+
			"built for %[1]s, into %s where it runs (its --agent-dir), or give the operation a downloadURL", arch, f.dir))
		return
	} else if err != nil {
		no(http.StatusServiceUnavailable, refuse(enroll.ReasonUnavailable, "the controller cannot read its agent: %v", err))
		return
	}
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Cache-Control", "no-cache")
	http.ServeContent(w, r, "", modified, paced{file, http.NewResponseController(w), time.Now().Add(downloadTimeout)})
}

// openAgent prefers the archive. The error is fs.ErrNotExist if there is no build for the architecture.
func openAgent(dir, arch string) (*os.File, time.Time, error) {
	file, modified, err := openRegular(filepath.Join(dir, "berth-linux-"+arch+".tar.gz"))
	if !errors.Is(err, fs.ErrNotExist) {
		return file, modified, err
	}
	if file, modified, err = openRegular(filepath.Join(dir, "berth")); err != nil {
		return nil, modified, err
	}
	want, known := elfMachines[arch]
	if program, err := elf.NewFile(file); err != nil || !known || program.Machine != want {
		file.Close()
		return nil, modified, fs.ErrNotExist
	}
	return file, modified, nil
}

func openRegular(path string) (*os.File, time.Time, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, time.Time{}, err
	}
	if !info.Mode().IsRegular() {
		return nil, time.Time{}, fmt.Errorf("%s is not a file: %w", path, fs.ErrNotExist)
	}
	file, err := os.Open(path)
	return file, info.ModTime(), err
}

// paced moves a response's deadline along with each piece that is read for it, up to an end.
type paced struct {
	io.ReadSeeker
	response *http.ResponseController
	end      time.Time
}

func (p paced) Read(b []byte) (int, error) {
	if err := p.response.SetWriteDeadline(time.Now().Add(min(stallTimeout, time.Until(p.end)))); err != nil {
		return 0, err
	}
	return p.ReadSeeker.Read(b)
}

// downloads counts those under way, so that they cannot take all the connections that enrolment needs.
type downloads struct {
	mu       sync.Mutex
	total    int
	bySource map[string]int
}

func (d *downloads) begin(source string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.total >= maxDownloads || d.bySource[source] >= maxSourceDownloads {
		return false
	}
	d.total++
	d.bySource[source]++
	return true
}

func (d *downloads) end(source string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.total--
	if d.bySource[source]--; d.bySource[source] == 0 {
		delete(d.bySource, source)
	}
}
