package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/resolve"
	"github.com/berth-project/berth/internal/systemd"
	"github.com/berth-project/berth/nspawn"
)

// hostBinds follows the host's links, and refuses a mount that is missing or leads to Berth's own folders. The mounts
// exist only in the machine's namespace, so nothing that a reset deletes on the host leads to their data.
func hostBinds(ctx context.Context, state hostpath.State, mounts []node.HostMount) ([]nspawn.Bind, error) {
	absent, err := systemd.AbsentMounts(ctx)
	if err != nil {
		return nil, err
	}
	return bindsWithout(absent, state, mounts)
}

func bindsWithout(absent []string, state hostpath.State, mounts []node.HostMount) ([]nspawn.Bind, error) {
	stateDir, err := filepath.EvalSymlinks(string(state))
	if err != nil {
		return nil, err
	}
	// A disk that the owner has put below the machine's root counts too.
	if i := slices.IndexFunc(absent, func(dir string) bool { return node.Within(dir, stateDir) }); i >= 0 {
		return nil, newProblem(reasonHostMountFailed, needsPerson, "%v", notMounted(absent[i]))
	}
	var binds []nspawn.Bind
	for _, m := range mounts {
		source, err := hostSource(m, absent)
		if err == nil {
			err = resolve.CheckHostPath(source, stateDir)
		}
		if err != nil {
			return nil, newProblem(reasonHostMountFailed, needsPerson, "spec.template.agent.hostMounts: %s: %v", m.Host, err)
		}
		binds = append(binds, nspawn.Bind{Host: source, Machine: m.Machine, Writable: !m.ReadOnly})
	}
	return binds, nil
}

func notMounted(dir string) error {
	return fmt.Errorf("the host is set to mount a disk at %s, and has not; the machine waits for it, so that pods do not fill the disk below", dir)
}

func hostSource(m node.HostMount, absent []string) (string, error) {
	source, err := filepath.EvalSymlinks(m.Host)
	for _, dir := range absent {
		if node.Within(m.Host, dir) || (err == nil && node.Overlap(source, dir)) {
			return "", notMounted(dir)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return "", errors.New("the host has no such file or folder; create it, or mount its disk")
	}
	if err != nil || !m.RequireMount {
		return source, err
	}
	if mounted, err := mountinfo.Mounted(source); err != nil || !mounted {
		return "", errors.Join(errors.New("nothing is mounted there, and requireMount is set; the machine waits for its disk"), err)
	}
	return source, nil
}
