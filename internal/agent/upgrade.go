package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/agent/download"
	"github.com/berth-project/berth/internal/bootstrap"
	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fetch"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/version"
)

const downloadLimit = 30 * time.Minute

func (r *runner) download(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, downloadLimit)
	defer cancel()
	go r.cancelWhenUnwanted(ctx, cancel, r.journal.Current)

	began := time.Now()
	sum, err := r.fetchCandidate(ctx)
	if refusal, refused := errors.AsType[*enroll.Refusal](err); errors.Is(err, fetch.ErrUnfit) || (refused && !refusal.Reason.Passing()) {
		return failed(reasonDownloadFailed, "%v", err)
	}
	if err != nil {
		if time.Since(began) > time.Minute {
			r.stepSince = time.Now() // A slow link that breaks gets another try. The controller bounds the whole.
		}
		return fmt.Errorf("downloading the new agent: %w", err)
	}
	if running, _ := fetch.Sum("/proc/self/exe"); running == sum {
		return succeeded("the agent already is this build, %s", version.Version)
	}
	return r.update(func(e *entry) { e.Upgrade.SHA256 = sum })
}

// agentDownload is where a new agent arrives, before it is unpacked.
func agentDownload(state hostpath.State) string { return filepath.Join(state.Downloads(), "agent") }

// fetchCandidate returns the SHA-256 of the program. It goes on with what an earlier try has downloaded.
func (r *runner) fetchCandidate(ctx context.Context) (string, error) {
	if err := durable.MkdirAll(r.state.Downloads(), 0o700); err != nil {
		return "", err
	}
	p, to := r.journal.Current.Parameters, agentDownload(r.state)
	request := fetch.Request{URL: p.DownloadURL, SHA256: p.SHA256, MaxSize: download.MaxSize}
	var err error
	if p.DownloadURL == "" {
		err = r.link.DownloadAgent(ctx, runtime.GOARCH, request, to)
	} else {
		conns := r.route().Transport()
		defer conns.CloseIdleConnections()
		request.Transport = conns
		_, err = fetch.File(ctx, request, to)
	}
	if err != nil {
		return "", err
	}
	sum, err := download.Program(to, r.state.Candidate())
	return sum, errors.Join(err, fetch.Discard(to))
}

// route is that of the committed spec, or the host's own before there is one.
func (d *daemon) route() egress.Route {
	if c := d.machine.committed; c != nil {
		return c.Spec.Route()
	}
	return egress.Route{Proxy: d.cfg.Node.Proxy, ExtraCA: d.cfg.Node.ExtraCA}
}

// dropCandidate deletes all that an AgentUpgrade has downloaded and not installed.
func dropCandidate(state hostpath.State) error {
	return errors.Join(durable.Remove(state.Candidate()), fetch.Discard(agentDownload(state)))
}

// cancelWhenUnwanted lets a deletion end a step that blocks.
func (r *runner) cancelWhenUnwanted(ctx context.Context, cancel func(), e *entry) {
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		ops := r.link.Operations()
		if ops != nil && !slices.ContainsFunc(ops, func(op *v1alpha3.MachineOperation) bool { return op.UID == e.UID && wanted(op) }) {
			cancel()
		}
	}
}

func (r *runner) saveUpgrade(u upgrade) error { return r.update(func(e *entry) { e.Upgrade = u }) }

// tryAgent has the daemon hand the host to the new agent for a while, and judges by what came of it.
func (r *runner) tryAgent(ctx context.Context) error {
	u := r.journal.Current.Upgrade
	if u.passed() {
		return nil
	}
	return stepResult(r.tryCandidate(ctx, u, r.saveUpgrade), "trying the new agent")
}

// switchAgent runs twice: in the old agent, which puts the new in its place and exits, and then in the new.
func (r *runner) switchAgent(ctx context.Context) error {
	u := r.journal.Current.Upgrade
	if running, _ := fetch.Sum("/proc/self/exe"); running != u.SHA256 {
		return stepResult(r.switchToCandidate(u, r.saveUpgrade), "switching to the new agent")
	}
	if err := bootstrap.UpdateUnits(ctx, r.state); err != nil {
		return succeeded("the agent is now %s, with the old one's units: %v", version.Version, err)
	}
	return succeeded("the agent is now %s", version.Version)
}

// stepResult is for a step that is not over when it has set the handover, since the next daemon runs it again.
func stepResult(err error, waiting string) error {
	if no, ok := errors.AsType[*rejection](err); ok {
		return failed(no.reason, "the new agent %s; agent %s runs on", no.fault, version.Version)
	}
	return cmp.Or(err, errors.New(waiting))
}
