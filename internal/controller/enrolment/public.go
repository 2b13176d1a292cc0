package enrolment

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/packaging/installscript"
)

const reasonNoAgent enroll.Reason = "AgentNotFound"

var archPattern = regexp.MustCompile(`^[a-z0-9]{1,16}$`)

// public serves what a host needs before it can enrol. None of it is secret, so anyone may fetch it. It has allowances
// of its own, or hosts that wait for the agent would keep those at the same address from enrolling.
type public struct {
	server    *server
	agents    Agents
	sources   *buckets
	downloads *shares
	checksums checksums
}

func addPublic(routes *http.ServeMux, s *server, agents Agents) {
	p := &public{
		server: s, agents: agents, sources: newBuckets(fileRate, fileBurst),
		downloads: newShares(maxDownloads, maxSourceDownloads), checksums: checksums{byPath: map[string]checksum{}},
	}
	routes.Handle("GET "+enroll.ScriptPath, p.route(script))
	routes.Handle("GET "+enroll.BundlePath, p.route(p.bundle))
	routes.Handle("GET "+enroll.AgentPath+"{file}", p.route(p.agent))
}

func (p *public) route(serve func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-cache")
		var err error
		if p.sources.allow(network(r.RemoteAddr)) {
			err = serve(w, r)
		} else {
			err = refuse(enroll.ReasonRateLimited, "more than %d requests a second come from this address; try again shortly", fileRate)
		}
		if err == nil {
			return
		}
		no, refused := errors.AsType[*enroll.Refusal](err)
		if !refused {
			no = refuse(enroll.ReasonUnavailable, "the controller cannot read this file: %v", err)
		}
		p.server.report.note("refused a download", "source", r.RemoteAddr, "cause", no.Message)
		if no.Reason.Passing() {
			w.Header().Set("Retry-After", strconv.Itoa(minDownloadPause+rand.N(maxDownloadPause-minDownloadPause+1)))
		}
		reply(w, httpStatus(no.Reason), no)
	}
}

func serveText(w http.ResponseWriter, r *http.Request, text string) error {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(text))
	return nil
}

func script(w http.ResponseWriter, r *http.Request) error {
	return serveText(w, r, string(installscript.Script))
}

func (p *public) bundle(w http.ResponseWriter, r *http.Request) error {
	trust, err := p.server.ca()
	if err != nil {
		return err
	}
	return serveText(w, r, trust.Bundle)
}

func (p *public) agent(w http.ResponseWriter, r *http.Request) error {
	arch := r.PathValue("file")
	suffix := path.Ext(arch)
	if suffix == enroll.ChecksumSuffix || suffix == enroll.VersionSuffix {
		arch = strings.TrimSuffix(arch, suffix)
	}
	if !archPattern.MatchString(arch) {
		return refuse(reasonNoAgent, "%.40q is not an architecture; ask for one such as amd64 or arm64", arch)
	}
	b, err := p.agents.open(arch)
	if errors.Is(err, fs.ErrNotExist) {
		return refuse(reasonNoAgent, "the controller has no agent for %s; put berth-linux-%[1]s.tar.gz, or a `berth` "+
			"built for %[1]s, into %s where it runs (its --agent-dir), or name another source for the agent", arch, p.agents.Dir)
	} else if err != nil {
		return err
	}
	defer b.Close()
	sum, err := p.checksums.of(b)
	switch {
	case err != nil:
		return err
	case suffix == enroll.VersionSuffix:
		return serveText(w, r, p.agents.Version+"\n")
	case suffix == enroll.ChecksumSuffix:
		return serveText(w, r, fmt.Sprintf("%s  %s\n", sum, b.info.Name()))
	}
	source := network(r.RemoteAddr)
	if !p.downloads.take(source, 1) {
		return refuse(enroll.ReasonRateLimited, "too many hosts are fetching the agent at once; try again shortly")
	}
	defer p.downloads.giveBack(source, 1)
	w.Header().Set("Content-Type", "application/octet-stream")
	// A download may resume at another replica or version. The checksum tells those apart; an image's file times do not.
	w.Header().Set("ETag", strconv.Quote(sum))
	http.ServeContent(w, r, "", time.Time{}, paced{b, http.NewResponseController(w), time.Now().Add(downloadTimeout)})
	return nil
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
