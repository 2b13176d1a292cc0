package rig

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"
)

// cgroupRecord lists, in a run's folder, the cgroup folders that the run made.
const cgroupRecord = "cgroups"

// cgroup is one group's folder in each mounted hierarchy: one on cgroup v2, several on v1.
type cgroup []string

// makeCgroup makes the group that holds all of a run's container hosts.
func (r *Run) makeCgroup() (cgroup, error) {
	parent, err := cgroupOf(os.Getpid())
	if err != nil {
		return nil, err
	}
	if len(parent) == 1 {
		if parent, err = r.delegated(parent[0]); err != nil {
			return nil, err
		}
	}
	name := filepath.Base(r.dir)
	record := strings.Join(parent.below(name), "\n")
	if err := os.WriteFile(filepath.Join(r.dir, cgroupRecord), []byte(record), 0o600); err != nil {
		return nil, err
	}
	group, err := parent.child(name)
	if err != nil {
		return nil, err
	}
	return group, errors.Join(group.shareControllers(), group.guardSysctls())
}

// delegated finds a parent on cgroup v2, where a group with processes, such as our own, cannot pass controllers on.
func (r *Run) delegated(own string) (cgroup, error) {
	if _, err := os.Stat("/run/systemd/system"); err == nil {
		return r.scope()
	}
	for dir := own; ; dir = filepath.Dir(dir) {
		shared, err := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
		if err != nil {
			return nil, fmt.Errorf("no cgroup at or above %s passes on the memory controller; enable it in cgroup.subtree_control", own)
		}
		if strings.Contains(string(shared), "memory") {
			return cgroup{dir}, nil
		}
	}
}

// scope has systemd hand over a group, which it takes back when the run's last process is gone.
func (r *Run) scope() (cgroup, error) {
	unit := filepath.Base(r.dir) + ".scope"
	holder, err := r.Start(exec.Command("systemd-run", "--quiet", "--scope", "--collect", "--unit", unit,
		"--property=Delegate=yes", "--property=TasksMax=infinity", "sleep", "infinity"))
	if err != nil {
		return nil, err
	}
	var scope cgroup
	err = holder.await(startTimeout, func() (err error) {
		if scope, err = cgroupOf(holder.cmd.Process.Pid); err == nil && filepath.Base(scope[0]) != unit {
			return fmt.Errorf("not yet in %s", unit)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	leaf, err := scope.child("holder")
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(leaf[0], "cgroup.procs"), []byte(strconv.Itoa(holder.cmd.Process.Pid)), 0); err != nil {
		return nil, err
	}
	return scope, scope.shareControllers()
}

func cgroupOf(pid int) (cgroup, error) {
	memberships, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return nil, err
	}
	var group cgroup
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		controller, _, _ := strings.Cut(fields[1], ",")
		i := slices.IndexFunc(mounts, func(m *mountinfo.Info) bool {
			if controller == "" {
				return m.FSType == "cgroup2"
			}
			return slices.Contains(strings.Split(m.VFSOptions, ","), controller)
		})
		if i >= 0 {
			group = append(group, filepath.Join(mounts[i].Mountpoint, strings.TrimPrefix(fields[2], mounts[i].Root)))
		}
	}
	if len(group) == 0 {
		return nil, errors.New("no cgroup file system is mounted")
	}
	return group, nil
}

func (g cgroup) below(name string) cgroup {
	child := make(cgroup, len(g))
	for i, dir := range g {
		child[i] = filepath.Join(dir, name)
	}
	return child
}

func (g cgroup) child(name string) (cgroup, error) {
	child := g.below(name)
	for i, dir := range child {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return nil, err
		}
		if len(g) == 1 {
			continue
		}
		// On v1 a new cpuset is empty, and takes no process.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			if value, err := os.ReadFile(filepath.Join(g[i], file)); err == nil {
				if err := os.WriteFile(filepath.Join(dir, file), value, 0); err != nil {
					return nil, err
				}
			}
		}
	}
	return child, nil
}

// shareControllers passes a v2 group's controllers on to its children.
func (g cgroup) shareControllers() error {
	if len(g) > 1 {
		return nil
	}
	available, err := os.ReadFile(filepath.Join(g[0], "cgroup.controllers"))
	if err != nil {
		return err
	}
	for controller := range strings.FieldsSeq(string(available)) {
		if err := os.WriteFile(filepath.Join(g[0], "cgroup.subtree_control"), []byte("+"+controller), 0); err != nil {
			return err
		}
	}
	return nil
}

// wrap returns a command line that runs args inside the group.
func (g cgroup) wrap(args ...string) []string {
	const enter = `while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs" || exit; shift; done; shift; exec "$@"`
	return slices.Concat([]string{"sh", "-c", enter, "sh"}, g, []string{"--"}, args)
}

// remove kills every process in and below the group, and deletes its folders.
func (g cgroup) remove() error {
	return Poll(time.Minute, func() (err error) {
		for _, root := range g {
			err = errors.Join(err, removeCgroupTree(root))
		}
		return err
	})
}

func removeCgroupTree(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		switch path := filepath.Join(dir, entry.Name()); {
		case entry.IsDir():
			err = errors.Join(err, removeCgroupTree(path))
		case entry.Name() == "freezer.state":
			// On v1 a frozen process outlives SIGKILL.
			err = errors.Join(err, os.WriteFile(path, []byte("THAWED"), 0))
		case entry.Name() == "cgroup.procs":
			members, _ := os.ReadFile(path)
			for member := range strings.FieldsSeq(string(members)) {
				if pid, _ := strconv.Atoi(member); pid > 0 {
					_ = syscall.Kill(pid, syscall.SIGKILL) // If it lives on, the folder cannot be removed.
				}
			}
		}
	}
	return errors.Join(err, os.Remove(dir))
}

func removeRecordedCgroup(runDir string) error {
	record, err := os.ReadFile(filepath.Join(runDir, cgroupRecord))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	// A record that was cut short could end in the path of a parent, which is not ours.
	group := slices.DeleteFunc(strings.Split(string(record), "\n"), func(dir string) bool {
		return filepath.Base(dir) != filepath.Base(runDir)
	})
	return cgroup(group).remove()
}
