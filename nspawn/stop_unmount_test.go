package nspawn

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// inOwnProcess runs the test again in a mount namespace that all its threads share. It reports whether this is that run.
func inOwnProcess(t *testing.T) bool {
	t.Helper()
	const mark = "BERTH_TEST_OWN_MOUNTS"
	if os.Getenv(mark) != "" {
		return true
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
	cmd.Env = append(os.Environ(), mark+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return false
}

func TestUnmountBelow(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	top := t.TempDir()
	dir, volume := filepath.Join(top, "kubelet"), t.TempDir()
	mount := func(source, path, fsType string, flags uintptr, options string) string {
		path = filepath.Join(top, path)
		must(t, os.MkdirAll(path, 0o755))
		must(t, unix.Mount(source, path, fsType, flags, options))
		t.Cleanup(func() { _ = unix.Unmount(path, unix.MNT_DETACH) })
		return path
	}
	for _, path := range []string{"kubelet", "kubelet-other", "kubelet/a", "kubelet/a/with space", "kubelet/b", "kubelet/b", "kubelet/c/below"} {
		mount("tmpfs", path, "tmpfs", 0, "")
	}
	must(t, put(volume, "data", "precious"))
	busy, err := os.Open(filepath.Join(mount(volume, "kubelet/busy", "", unix.MS_BIND, ""), "data"))
	must(t, err)
	defer busy.Close()

	// One server never answers and hides a mount; the other has crashed.
	for path, crashed := range map[string]bool{"kubelet/c": false, "kubelet/d": true} {
		fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
		must(t, err)
		mount("dead", path, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fd))
		if crashed {
			must(t, unix.Close(fd))
		}
	}

	must(t, unmountBelow(dir))
	left, err := mountinfo.GetMounts(mountinfo.PrefixFilter(top))
	must(t, err)
	if len(left) != 2 || left[0].Mountpoint != dir || left[1].Mountpoint != dir+"-other" {
		t.Errorf("%d mounts are left, want only the folder's own and its neighbour's", len(left))
	}
	if data, err := os.ReadFile(filepath.Join(volume, "data")); string(data) != "precious" {
		t.Errorf("the volume holds %q: %v", data, err)
	}
}
