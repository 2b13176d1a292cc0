package bootstrap

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/erase"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/systemd"
)

// ignitionPreset is where Ignition lists the units that it enables.
const ignitionPreset = "/etc/systemd/system-preset/20-ignition.preset"

// RemoveFirstBoot deletes all that user data put on the host. The first-boot unit may call it, and goes on running.
func RemoveFirstBoot(ctx context.Context) error {
	unit := filepath.Join(hostpath.UnitDir, hostpath.FirstBootUnit)
	// The token goes while there is still a unit to finish a removal that is cut short.
	paths := []string{
		filepath.Join(hostpath.FirstBootDir, hostpath.FirstBootConfig), hostpath.InstallDir, hostpath.OtherInstallDir,
		hostpath.FirstBootLink, unit, hostpath.FirstBootDir,
	}
	hadUnit := exists(unit)
	for _, path := range paths {
		if !exists(path) {
			continue
		}
		if _, err := erase.Paths(ctx, path); err != nil {
			return err
		}
		if err := durable.SyncDir(filepath.Dir(path)); err != nil {
			return err
		}
	}
	if err := errors.Join(removePreset(), erase.IfEmpty(hostpath.ConfigDir)); err != nil || !hadUnit {
		return err
	}
	return systemd.Reload(ctx)
}

// CancelFirstBoot also stops the first-boot unit, which would otherwise join a host that is being reset.
func CancelFirstBoot(ctx context.Context) error {
	const unit = systemd.Unit(hostpath.FirstBootUnit)
	state, err := unit.State(ctx)
	if err == nil && !state.Stopped() {
		err = unit.Stop(ctx)
	}
	if err != nil {
		return err
	}
	return RemoveFirstBoot(ctx)
}

func removePreset() error {
	text, _ := os.ReadFile(ignitionPreset)
	kept := bytes.Join(slices.DeleteFunc(slices.Collect(bytes.Lines(text)), func(line []byte) bool {
		return string(bytes.TrimSpace(line)) == "enable "+hostpath.FirstBootUnit
	}), nil)
	switch len(kept) {
	case len(text):
		return nil
	case 0:
		return durable.Remove(ignitionPreset)
	}
	return durable.WriteFile(ignitionPreset, kept, 0o644)
}
