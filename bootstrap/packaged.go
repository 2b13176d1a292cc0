package bootstrap

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/version"
)

// VersionOf asks another build of berth for its version.
func VersionOf(ctx context.Context, program string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, "version", "-o", "json")
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	var info version.Info
	if err == nil {
		err = json.Unmarshal(out, &info)
	}
	if err != nil {
		return "", fmt.Errorf("asking %s for its version: %w", program, err)
	}
	return info.Version, nil
}

// Live reports whether this root runs systemd. A chroot does not, even if it can see its host's.
func Live() bool {
	root, err := os.Stat("/")
	ofInit, errInit := os.Stat("/proc/1/root")
	return err == nil && errInit == nil && os.SameFile(root, ofInit) && exists("/run/systemd/system")
}

// ReplaceAgent makes this program the agent, with no trial and no way back. The caller starts it.
func ReplaceAgent(ctx context.Context, state hostpath.State) error {
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	release, err := TakeOver(ctx)
	if err != nil {
		return err
	}
	defer release()
	if leaving, err := PendingReset(state); leaving || err != nil {
		return errors.Join(errors.New("this host is being reset"), err)
	}
	durable.Sweep(state.Binary())
	if err := durable.WriteFile(state.Binary(), self, 0o755); err != nil {
		return err
	}
	return UpdateUnits(ctx, state)
}
