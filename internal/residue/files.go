package residue

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/erase"

	"github.com/berth-project/berth/internal/network"
)

const (
	bpfRoot   = "/sys/fs/bpf"
	nspawnRun = "/run/systemd/nspawn"
)

// pins keep a CNI's maps in memory, and its programs attached.
func (s *sweep) pins() ([]thing, error) {
	return append(s.trees(bpfRoot, knownPins...), emptyFolders(bpfRoot, "tc/globals", "tc")...), nil
}

// nspawnFiles are named after the machine, in folders that nspawn makes for all machines.
func (s *sweep) nspawnFiles() ([]thing, error) {
	return append(s.trees(nspawnRun, "*/berth", "berth"), emptyFolders(nspawnRun, "propagate", "unix-export", "locks", ".")...), nil
}

func (s *sweep) trees(root string, patterns ...string) (things []thing) {
	for _, pattern := range patterns {
		names, _ := fs.Glob(os.DirFS(root), pattern)
		for _, name := range names {
			things = append(things, thing{"path " + filepath.Join(root, name), func() error {
				spared, err := erase.Below(s.ctx, root, name)
				s.left = append(s.left, spared...)
				return err
			}})
		}
	}
	return things
}

func emptyFolders(root string, names ...string) (things []thing) {
	for _, name := range names {
		dir := filepath.Join(root, name)
		if _, err := os.Lstat(dir); err == nil {
			things = append(things, thing{"folder " + dir, func() error { return erase.IfEmpty(dir) }})
		}
	}
	return things
}

// cgroups are left in those hierarchies of version 1 that the host's systemd does not manage. There the machine has
// no group of its own, and the kubelet makes its groups at the top.
func (s *sweep) cgroups() (things []thing, err error) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup"))
	for _, m := range mounts {
		for _, name := range knownCgroups {
			dir := filepath.Join(m.Mountpoint, name)
			if _, err := os.Lstat(dir); err == nil && filepath.Dir(m.Mountpoint) == "/sys/fs/cgroup" {
				things = append(things, thing{"cgroup " + dir, func() error { return removeCgroup(dir) }})
			}
		}
	}
	return things, err
}

// removeCgroup cannot do harm: the kernel refuses to remove a group that has a process.
func removeCgroup(top string) error {
	var groups []string
	err := filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			groups = append(groups, path)
		}
		return network.UnlessGone(err)
	})
	for _, group := range slices.Backward(groups) {
		if err = network.UnlessGone(unix.Rmdir(group)); errors.Is(err, unix.EBUSY) {
			return errors.New("a process is still in " + group)
		} else if err != nil {
			break
		}
	}
	return err
}
