package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/berth-project/berth/internal/bootstrap"
	"github.com/berth-project/berth/internal/cri"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/platform"
	"github.com/berth-project/berth/nspawn"
)

// realBoot is a running systemd-nspawn machine.
type realBoot struct {
	*nspawn.Machine
	state hostpath.State
	// dnsHungSince is since when CoreDNS has been running without answering.
	dnsHungSince time.Time
}

func (b *realBoot) ID() string { return b.BootID }

func (b *realBoot) stopping(ctx context.Context) bool {
	return stopping(ctx, realUnit{machineUnit, b.state})
}

func (b *realBoot) Follow(ctx context.Context, run platform.Run) error {
	if err := errors.Join(bootstrap.RaiseMinimums(b.state), followNetwork(ctx, b.state, run.Spec, run.UsualIP), b.allowForHost(run)); err != nil {
		return err
	}
	for _, unit := range run.Spec.Units() {
		if !stale(unit).isSet() || b.stopping(ctx) {
			continue
		}
		slog.Info("restarting a unit, because a file that it reads at its start has changed", "unit", unit)
		if err := b.RestartUnit(ctx, unit); err != nil {
			return err
		}
		if err := stale(unit).clear(); err != nil {
			return err
		}
	}
	return b.keepDNS(ctx, run.Spec.LocalDNS)
}

// Units counts a restart or a reload that is due as one under way.
func (b *realBoot) Units(ctx context.Context, names ...string) ([]nspawn.Unit, error) {
	units, err := b.Machine.Units(ctx, names...)
	for i, u := range units {
		units[i].Changing = u.Changing || stale(u.Name).isSet() || outdated(u.Name).isSet()
	}
	return units, err
}

func (b *realBoot) HoldUnit(ctx context.Context, unit string) error {
	if err := stale(unit).set(); err != nil {
		return err
	}
	return b.StopUnit(ctx, unit)
}

func (b *realBoot) Silent(ctx context.Context, spec node.Spec) string {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if spec.LocalDNS != nil && b.knockAtDNS(ctx, spec.LocalDNS) != nil {
		return node.CoreDNSUnit
	}
	if conn, err := (&net.Dialer{}).DialContext(ctx, "unix", b.Path(node.ContainerdSocket)); err != nil || conn.Close() != nil {
		return node.ContainerdUnit
	}
	if !kubeletHealthy(ctx) {
		return node.KubeletUnit
	}
	return ""
}

// direct uses no proxy, and keeps no connection.
var direct = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func kubeletHealthy(ctx context.Context) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d/healthz", node.KubeletHealthPort), nil)
	if err != nil {
		return false
	}
	response, err := direct.Do(request)
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}

func (b *realBoot) TrySandbox(ctx context.Context, spec node.Spec) error {
	ctx, cancel := context.WithTimeout(ctx, sandboxTimeout)
	defer cancel()
	runtime := cri.New(b.Path(node.ContainerdSocket))
	runtime.SandboxImage = spec.Sandbox()
	return runtime.TrySandbox(ctx)
}
