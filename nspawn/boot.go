package nspawn

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/selinux"
	"github.com/berth-project/berth/internal/sysctl"
)

// Boot is one start of the machine.
type Boot struct {
	Hostname string
	Slot     Slot
	// Root is the folder that holds all but the slot's part of the machine's root.
	Root   string
	Shared []Bind
	// Iptables is the back end that the machine's iptables is to use: legacy or nft.
	Iptables string
}

// Bind shows a file or folder of the host in the machine.
type Bind struct {
	Host, Machine string
	Writable      bool
}

// argument escapes the signs with which nspawn parts the paths and options of a mount.
func (b Bind) argument() string {
	flag, escape := "--bind-ro=", strings.NewReplacer(`\`, `\\`, ":", `\:`).Replace
	if b.Writable {
		flag = "--bind="
	}
	return flag + escape(b.Host) + ":" + escape(b.Machine)
}

// Exec assembles the machine's root and turns this process into systemd-nspawn. It must be the main process of a
// service with Type=notify and Delegate=yes, and returns only on failure.
func (b Boot) Exec() error {
	program, err := exec.LookPath("systemd-nspawn")
	if err != nil {
		return fmt.Errorf("%w; install the package systemd-container", err)
	}
	runtime.LockOSThread()
	if err := unshareMounts(); err != nil {
		return err
	}
	if err := b.Slot.mount(b.Slot.upper(), b.Slot.work()); err != nil {
		return err
	}
	if err := useIptables(b.Slot.mountPoint(), b.Iptables); err != nil {
		return fmt.Errorf("choosing the machine's iptables: %w", err)
	}
	if err := assembleRoot(b.Slot.mountPoint(), b.Root); err != nil {
		return fmt.Errorf("assembling the machine's root in %s: %w", b.Root, err)
	}
	if err := selinux.KeepDomain(); err != nil {
		return err
	}
	args, env := b.command(findHost())
	return unix.Exec(program, args, append(os.Environ(), env...))
}

// host is what the command line depends on.
type host struct {
	// ownsKernel is false on a host that is itself a container. Its machine gets no more than it has.
	ownsKernel bool
	cgroupV1   bool
	// binds are the optional parts of the host that exist, as nspawn's arguments.
	binds []string
}

func findHost() host {
	h := host{ownsKernel: sysctl.OwnsKernel(), cgroupV1: !isMount("/sys/fs/cgroup", unix.CGROUP2_SUPER_MAGIC)}
	if modules, err := filepath.EvalSymlinks("/lib/modules"); err == nil {
		h.binds = append(h.binds, "--bind-ro="+modules+":/usr/lib/modules")
	}
	if _, err := os.Stat("/run/udev"); err == nil {
		h.binds = append(h.binds, "--bind-ro=/run/udev")
	}
	// Legacy iptables replaces a whole table at a time, and loses rules unless all who write take this lock.
	if _, err := os.Stat("/run/xtables.lock"); err == nil {
		h.binds = append(h.binds, "--bind=/run/xtables.lock")
	}
	if isMount("/sys/fs/bpf", unix.BPF_FS_MAGIC) {
		h.binds = append(h.binds, "--bind=/sys/fs/bpf")
	}
	return h
}

func isMount(path string, fsType uint32) bool {
	var fs unix.Statfs_t
	return unix.Statfs(path, &fs) == nil && uint32(fs.Type) == fsType
}

func (b Boot) command(h host) (args, env []string) {
	args = []string{
		"systemd-nspawn", "--boot", "--quiet", "--notify-ready=yes", "--console=pipe",
		"--machine=berth", "--hostname=" + b.Hostname, "--directory=" + b.Root,
		// Nothing depends on machined, which SELinux may block, or on the owner's settings for other machines.
		"--keep-unit", "--register=no", "--settings=no",
		"--resolv-conf=off", "--timezone=off", "--link-journal=no",
		// runc and eBPF need these calls, which nspawn filters whatever the capabilities.
		"--capability=all", "--system-call-filter=@keyring bpf",
	}
	env = []string{"SYSTEMD_SECCOMP=0", "SYSTEMD_NSPAWN_TMPFS_TMP=0", "SYSTEMD_NSPAWN_LOCK=0"}
	if h.ownsKernel {
		// The host's own /dev, so that devices come and go in the machine too; but not its console.
		args = append(args, "--bind=/dev", "--bind=/dev/null:/dev/console")
		// LVM and cryptsetup wait for the host's udev on a semaphore.
		env = append(env, "SYSTEMD_NSPAWN_API_VFS_WRITABLE=yes", "SYSTEMD_NSPAWN_SHARE_NS_IPC=1")
	} else {
		env = append(env, "SYSTEMD_NSPAWN_API_VFS_WRITABLE=network")
	}
	args = append(args, h.binds...)
	for _, bind := range b.Shared {
		args = append(args, bind.argument())
	}
	if h.cgroupV1 {
		// These go to the machine's systemd, which since version 256 refuses cgroup v1 without them.
		args = append(args, "SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1", "systemd.unified_cgroup_hierarchy=0")
	}
	return args, env
}
