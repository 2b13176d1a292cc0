package agent

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/berth-project/berth/internal/bootstrap"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/controllerlink"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/platform"
)

// farewellTimeout bounds the wait for a cluster that may be gone for good.
const farewellTimeout = 5 * time.Second

// ReportReset tells the cluster that this host is leaving, and returns the Machine's name. That is empty for a host
// that was never admitted, or whose reset has got past this. The caller holds the host's lock and has stopped the
// machine, or the kubelet would register again the Node that the controller is about to remove.
func ReportReset(ctx context.Context, stateDir string) (machine string, err error) {
	state := hostpath.State(stateDir)
	if _, err := os.Stat(state.Credential()); err != nil {
		return "", nil //nolint:nilerr // There is nobody to tell.
	}
	cfg, _ := config.LastGood(state).Load()
	if cfg == nil {
		installed, err := config.Installed.Load()
		if err != nil {
			return "", err
		}
		cfg = &installed
	}
	link, err := openLink(*cfg, state, &realHost{}, func() {})
	if err != nil {
		return cfg.Name, err
	}
	ctx, cancel := context.WithTimeout(ctx, farewellTimeout)
	defer cancel()
	// A stored credential that has expired is replaced by proving the key.
	if err = link.ReportReset(ctx); err != nil && link.Renew(ctx) == nil {
		err = link.ReportReset(ctx)
	}
	return cfg.Name, err
}

// finishReset takes over from an AgentReset that has been reported, or from a `berth reset` that was cut short.
func finishReset(ctx context.Context, state hostpath.State) error {
	slog.Info("finishing the reset of this host")
	if err := machineUnit.Stop(ctx); err != nil {
		return err
	}
	if _, err := ReportReset(ctx, string(state)); err != nil {
		slog.Warn("the cluster was not told", "error", err)
	}
	_, err := bootstrap.FinishReset(ctx, state)
	return err
}

func openLink(cfg config.Config, state hostpath.State, host platform.OS, changed func()) (*controllerlink.Link, error) {
	c := cfg.Controller
	bootID, err := host.BootID()
	if err != nil {
		return nil, err
	}
	return controllerlink.Open(controllerlink.Options{
		Name:       cfg.Name,
		Controller: controllerlink.Controller{URL: c.URL, CAHash: c.CAHash, CA: c.CA, Proxy: cfg.Node.Proxy},
		TPM:        cfg.Identity.Chip(),
		Hardware:   host.Hardware(),
		BootID:     bootID,
		StateDir:   string(state),
		Changed:    changed,
	})
}
