// Package rig runs real control planes and test hosts on this machine. Package lab dresses it for tests, and the demo
// uses it as it is.
//
// Every process dies with its owner, and every namespace with its last user. So an owner that is killed leaves only
// its folder, the mounts below it and the cgroups listed in it, which the next run sweeps away.
package rig

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/parts"
)

const (
	// Unlike /tmp this is on a real disk, and its name is short enough for the sockets below it.
	runsDir   = "/var/tmp"
	runPrefix = "berth-lab-"
	// ownerFile is locked for as long as the run's owner lives.
	ownerFile = "owner"
)

// Run owns everything that one test binary or demo starts.
type Run struct {
	dir      string
	owner    *os.File
	programs func() (string, error)
	cgroup   func() (cgroup, error)
	pulled   struct {
		sync.Once
		state hostpath.State
		err   error
	}

	mu        sync.Mutex
	closed    bool
	processes map[*Process]struct{}
}

// NewRun begins a run, after sweeping away what dead ones left.
func NewRun() (*Run, error) {
	if err := Sweep(); err != nil {
		fmt.Fprintln(os.Stderr, "An earlier run could not be swept away:", err)
	}
	dir, err := os.MkdirTemp(runsDir, runPrefix)
	if err != nil {
		return nil, err
	}
	// The file gets its name only once it is locked, or a sweep could take this run for a dead one.
	owner, err := parts.Lock(filepath.Join(dir, ownerFile+".new"))
	if err != nil {
		return nil, err
	}
	if err := os.Rename(owner.Name(), filepath.Join(dir, ownerFile)); err != nil {
		return nil, errors.Join(err, owner.Close())
	}
	r := &Run{dir: dir, owner: owner, processes: map[*Process]struct{}{}}
	r.programs = sync.OnceValues(r.build)
	r.cgroup = sync.OnceValues(r.makeCgroup)
	return r, nil
}

// Close ends every process of the run and removes all that it made. It may be called while others use the run.
func (r *Run) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil
	}
	r.closed = true
	for p := range r.processes {
		p.Kill()
	}
	return errors.Join(removeRun(r.dir), r.owner.Close())
}

// Sweep removes what this user's dead runs left behind.
func Sweep() error {
	dirs, err := filepath.Glob(filepath.Join(runsDir, runPrefix+"*"))
	for _, dir := range dirs {
		err = errors.Join(err, sweep(dir))
	}
	return err
}

func sweep(dir string) error {
	// Anyone can write in runsDir, and the records in a run's folder say what to kill.
	info, err := os.Lstat(dir)
	if err != nil || info.Mode() != os.ModeDir|0o700 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return nil
	}
	owner, err := os.Open(filepath.Join(dir, ownerFile))
	if err != nil {
		return nil
	}
	defer owner.Close()
	if unix.Flock(int(owner.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		return nil
	}
	return removeRun(dir)
}

// removeRun deletes the owner file last, so that a removal that is cut short is taken up again.
func removeRun(dir string) error {
	if err := removeRecordedCgroup(dir); err != nil {
		return err
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Name() != ownerFile {
			if err := removeTree(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	return os.RemoveAll(dir)
}

func removeTree(dir string) error {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	if err != nil {
		return err
	}
	for _, m := range slices.Backward(mounts) {
		if err := unix.Unmount(m.Mountpoint, unix.MNT_DETACH); err != nil {
			return fmt.Errorf("unmount %s: %w", m.Mountpoint, err)
		}
	}
	return os.RemoveAll(dir)
}

func (r *Run) newDir(kind string) (string, error) {
	return os.MkdirTemp(r.dir, kind+"-")
}
