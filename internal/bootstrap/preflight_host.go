package bootstrap

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/berth-project/berth/internal/image"
	"github.com/berth-project/berth/internal/selinux"
	"github.com/berth-project/berth/internal/systemd"
)

const (
	// minSystemd is the first whose journalctl reads the machine's journal, and whose nspawn has /run/host.
	minSystemd = 247
	minKernel  = "5.4"

	// Below minFree not even the agent can be installed. Below comfortableFree a node image and some pods' do not fit.
	minFree         = 64 << 20
	comfortableFree = 2 << 30
)

func (p *preflight) systemd(ctx context.Context) {
	if _, err := os.Stat("/run/systemd/system"); err != nil {
		p.fail("use a host that boots with systemd", "systemd is not running")
		return
	}
	switch have, err := systemd.Version(ctx); {
	case err != nil:
		p.fail("check that `systemctl status` works", "%v", err)
	case have < minSystemd:
		p.fail("upgrade the host's operating system", "systemd %d is older than %d", have, minSystemd)
	}
}

func (p *preflight) programs(context.Context) {
	installer := "install the package "
	if _, err := exec.LookPath("apt-get"); err == nil {
		installer = "apt-get install "
	} else if _, err := exec.LookPath("dnf"); err == nil {
		installer = "dnf install "
	}
	for _, need := range []struct{ program, from string }{
		{"systemd-nspawn", "systemd-container"},
		{"nsenter", "util-linux"},
	} {
		if _, err := exec.LookPath(need.program); err != nil {
			p.fail(installer+need.from, "%s is missing", need.program)
		}
	}
}

func (p *preflight) kernel(ctx context.Context) {
	var uname unix.Utsname
	if unix.Uname(&uname) == nil {
		release := unix.ByteSliceToString(uname.Release[:])
		if have, err := version.ParseGeneric(release); err == nil && have.LessThan(version.MustParseGeneric(minKernel)) {
			p.fail("upgrade the kernel", "Linux %s is older than %s", release, minKernel)
		}
	}
	known, _ := os.ReadFile("/proc/filesystems")
	if !bytes.Contains(known, []byte("\toverlay\n")) && exec.CommandContext(ctx, "modprobe", "--dry-run", "overlay").Run() != nil {
		p.fail("install the kernel's modules, or reboot if the kernel was just upgraded", "the kernel has no overlay file system")
	}
}

func (p *preflight) cgroups(context.Context) {
	enabled, err := os.ReadFile("/sys/fs/cgroup/cgroup.controllers")
	v1 := err != nil
	if v1 {
		p.warn("boot with systemd.unified_cgroup_hierarchy=1", "the host uses cgroup v1, which Kubernetes is phasing out")
	}
	for _, controller := range []string{"cpu", "cpuset", "memory", "pids"} {
		_, err := os.Stat("/sys/fs/cgroup/" + controller)
		if (v1 && err != nil) || (!v1 && !slices.Contains(strings.Fields(string(enabled)), controller)) {
			p.fail("boot with cgroup_enable="+controller+", or delegate it if the host is a container",
				"the %s controller is not available", controller)
		}
	}
}

// unfitFileSystems cannot hold an overlay's upper folder, or forget everything at a reboot.
var unfitFileSystems = map[uint32]string{
	unix.OVERLAYFS_SUPER_MAGIC: "overlay",
	unix.NFS_SUPER_MAGIC:       "NFS",
	unix.CIFS_SUPER_MAGIC:      "CIFS",
	unix.SMB2_SUPER_MAGIC:      "SMB",
	unix.FUSE_SUPER_MAGIC:      "FUSE",
	unix.MSDOS_SUPER_MAGIC:     "FAT",
	unix.RAMFS_MAGIC:           "ramfs",
}

func (p *preflight) storage(context.Context) {
	const move = "give --state-dir a new folder on a local file system such as ext4 or XFS"
	state := p.cfg.State()
	dir := string(state)
	var fs unix.Statfs_t
	for near := dir; unix.Statfs(near, &fs) != nil && near != "/"; {
		near = filepath.Dir(near)
	}
	if name, unfit := unfitFileSystems[uint32(fs.Type)]; unfit {
		p.fail(move, "%s is on %s, which cannot hold the machine", dir, name)
	}
	if uint32(fs.Type) == unix.TMPFS_MAGIC {
		p.warn(move, "%s is in memory, so a reboot loses the node and its data", dir)
	}
	switch {
	case fs.Flags&unix.ST_RDONLY != 0:
		p.fail(move, "%s is read-only", dir)
	case fs.Flags&unix.ST_NOEXEC != 0:
		p.fail("remount it with exec, or "+move, "%s is mounted noexec, and the agent and CNI plugins run from there", dir)
	}

	_, err := os.Stat(state.Committed())
	switch free := fs.Bavail * uint64(fs.Bsize); {
	case err == nil:
	case free < minFree:
		p.fail("free some space, or "+move, "%s has only %d MiB free", dir, free>>20)
	case free < comfortableFree:
		p.warn("free at least 2 GiB", "%s has only %d MiB free", dir, free>>20)
	}

	if OwnsState(state) {
		return
	}
	// A reset would take a folder of the owner's named data or store for Berth's own.
	entries, err := os.ReadDir(dir)
	if err != nil && !os.IsNotExist(err) {
		p.fail(move, "%v", err)
	}
	for _, e := range entries {
		name, path := e.Name(), filepath.Join(dir, e.Name())
		if name != "lost+found" && name[0] != '.' && (path != state.Store() || !image.IsStore(path)) {
			p.fail(move, "%s already holds %s, which is not Berth's", dir, name)
			return
		}
	}
}

func (p *preflight) identity(context.Context) {
	path := p.cfg.Identity.TPMPath()
	if path == "" {
		return
	}
	const fix = "turn the TPM on in the firmware or add one to the VM, or name it with --tpm; " +
		"a host without one joins with --no-tpm and a token made with --allow-key-file"
	if _, err := os.Stat(path); err != nil {
		p.fail(fix, "there is no TPM 2.0 at %s", path)
		return
	}
	chip, err := p.cfg.Identity.Chip().Open()
	if err != nil {
		p.fail(fix, "%v", err)
		return
	}
	chip.Close()
}

func (p *preflight) selinux(context.Context) {
	if !selinux.Enforcing() {
		return
	}
	const audit = "if the agent or the machine does not start, look for denials with `" + selinux.FindDenials + "`"
	switch domain, unconfined, err := selinux.ServiceDomain(); {
	case err != nil:
		p.warn(audit, "SELinux is enforcing, and does not say in which domain Berth would run: %v", err)
	case !unconfined:
		p.warn("use the targeted policy with its module unconfined; "+audit,
			"SELinux is enforcing, and would run Berth as %s, which is probably too confined for a node", domain)
	default:
		p.warn(audit, "SELinux is enforcing and stays so; Berth and all pods run as %s, so it does not keep pods apart", domain)
	}
}
