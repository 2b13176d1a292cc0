package nspawn

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/sysctl"
)

// Setup runs inside the machine before containerd, and does what nspawn has no option for.
func Setup() error {
	if err := insideMachine(); err != nil {
		return err
	}
	// Volume drivers and some CNIs ask for mounts that propagate both ways.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""); err != nil {
		return fmt.Errorf("sharing the machine's mounts: %w", err)
	}
	if err := openCgroupV1(); err != nil {
		return err
	}
	if sysctl.OwnsKernel() {
		return uncoverProc()
	}
	return standInForKernel()
}

// uncoverProc lets pods in user namespaces mount /proc. The kernel allows that only beside a /proc of which nothing is
// hidden, and nspawn covers the boot ID in the machine's.
func uncoverProc() error {
	const dir = "/run/berth-proc/proc"
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := unix.Mount("proc", dir, "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mounting %s: %w", dir, err)
	}
	return nil
}

// openCgroupV1 undoes nspawn's read-only mounts of the controllers.
func openCgroupV1() error {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup"))
	if err != nil {
		return err
	}
	for _, m := range mounts {
		const flags = unix.MS_REMOUNT | unix.MS_BIND | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
		if err := unix.Mount("", m.Mountpoint, "", flags, ""); err != nil {
			return fmt.Errorf("making %s writable: %w", m.Mountpoint, err)
		}
	}
	return nil
}

// standInForKernel lets a kubelet start on a host that is a container, where the kernel's log and settings are not
// ours: it gets an empty log, and plain files that hold the settings it insists on.
func standInForKernel() error {
	if err := os.Symlink("/dev/null", "/dev/kmsg"); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	for key, want := range sysctl.Kubelet {
		if have, err := sysctl.Get(key); err != nil || have == want {
			continue
		}
		file := filepath.Join("/run/berth-sysctl", key)
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(file, []byte(want+"\n"), 0o644); err != nil {
			return err
		}
		if err := unix.Mount(file, sysctl.Path(key), "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("covering %s: %w", sysctl.Path(key), err)
		}
	}
	return nil
}
