package bootstrap

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/version"
)

// ReadPackaged returns the program at the packages' path, and its SHA-256. Both are empty unless it is a build of berth
// that only root can change. The agent runs it as root, and others have programs of that name too.
func ReadPackaged(path string) (program []byte, sum string, err error) {
	// Go writes this into each build, as `go version -m` shows.
	const mark = "path\tgithub.com/berth-project/berth/cmd/berth\n"
	const maxSize = 256 << 20
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, "", nil
	}
	if err != nil {
		return nil, "", err
	}
	owner, ok := info.Sys().(*syscall.Stat_t)
	if !ok || owner.Uid != 0 || !info.Mode().IsRegular() || info.Mode()&0o022 != 0 || info.Size() > maxSize {
		return nil, "", nil
	}
	if program, err = os.ReadFile(path); err != nil || !bytes.Contains(program, []byte(mark)) {
		return nil, "", err
	}
	return program, fmt.Sprintf("%x", sha256.Sum256(program)), nil
}

// VersionOf asks another build of berth for its version.
func VersionOf(ctx context.Context, program string) (string, error) {
	const limit = 20 * time.Second
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer within %s", limit))
	defer cancel()
	cmd := exec.CommandContext(ctx, program, "version", "-o", "json")
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	var info version.Info
	if err == nil {
		err = json.Unmarshal(out, &info)
	}
	if err != nil {
		return "", fmt.Errorf("asking %s for its version: %w", program, cmp.Or(context.Cause(ctx), err))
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
		return cmp.Or(err, errors.New("this host is being reset"))
	}
	durable.Sweep(state.Binary())
	if err := durable.WriteFile(state.Binary(), self, 0o755); err != nil {
		return err
	}
	return UpdateUnits(ctx, state)
}
