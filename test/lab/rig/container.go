package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/swtpm"
)

const (
	tpmDir = "/run/swtpm"
	// TPMSocket is where a container host finds its TPM.
	TPMSocket = tpmDir + "/sock"
	// nspawnReboot is how systemd-nspawn exits when its container asks for a reboot.
	nspawnReboot = 133
)

// container is a host that shares this machine's kernel.
type container struct {
	*Host
	tree string
	tpm  swtpm.TPM
	// Each boot has its own of these.
	group, commands cgroup
	net             *namespace
	launcher        *Process
	pid1            int
}

func (c *container) install(ctx context.Context) (err error) {
	if c.tree, err = with(hostTree, c.Packages).Dir(ctx); err != nil {
		return err
	}
	c.tpm.Dir = c.path("tpm")
	for _, dir := range []string{"work", "root", "state"} {
		if err := os.Mkdir(c.path(dir), 0o755); err != nil {
			return err
		}
	}
	// An overlay's upper folder cannot lie on an overlay, and both Berth and containerd keep theirs here.
	if err := c.cluster.run.Do(exec.Command("cp", "-a", filepath.Join(c.tree, "var/lib"), c.path("var-lib"))).Err(); err != nil {
		return err
	}
	switch {
	case c.StateDisk > 0:
		return c.mountStateDisk(0, c.StateDisk)
	case c.Pulled:
		return c.linkStore(c.StateDir())
	}
	return nil
}

// StateDir is where this machine finds a container host's /var/lib/berth, in any boot.
func (h *Host) StateDir() string { return h.path("var-lib", "berth") }

func (h *Host) mountStateDisk(flags uintptr, size int64) error {
	if err := unix.Mount("tmpfs", h.path("state"), "tmpfs", flags, fmt.Sprint("mode=755,size=", size)); err != nil {
		return fmt.Errorf("make the state disk of %s %d bytes: %w", h.Hostname, size, err)
	}
	return nil
}

// ResizeStateDisk changes, while the host runs, the size of the disk that HostOptions.StateDisk gave it.
func (h *Host) ResizeStateDisk(size int64) error {
	if h.StateDisk == 0 {
		return fmt.Errorf("%s was made without a state disk", h.Hostname)
	}
	return h.mountStateDisk(unix.MS_REMOUNT, size)
}

func (c *container) powerOn() (*Process, error) {
	boot, err := c.makeCgroups()
	if err != nil {
		return nil, err
	}
	if err := c.connect(); err != nil {
		return nil, err
	}
	script, err := files.ReadFile("files/launch.sh")
	if err != nil {
		return nil, err
	}
	// On cgroup v2 nspawn can pass controllers on only if it is alone in its group, so unshare waits in the other.
	args := slices.Concat(
		c.commands.wrap("unshare", "--mount", "--pid", "--mount-proc", "--kill-child"),
		boot.wrap("sh", "-c", string(script), "launch", c.dir, c.tree, "--hostname="+c.Hostname))
	if c.StateDisk > 0 {
		args = append(args, "--bind="+c.path("state")+":"+string(hostpath.DefaultState))
	}
	if !c.NoTPM {
		if err := c.tpm.Start(); err != nil {
			return nil, err
		}
		args = append(args, "--bind="+c.tpm.Dir+":"+tpmDir)
	}
	c.launcher, err = c.cluster.run.startIn(c.net, args[0], args[1:]...)
	return c.launcher, err
}

func (c *container) makeCgroups() (boot cgroup, err error) {
	parent, err := c.cluster.run.cgroup()
	if err != nil {
		return nil, err
	}
	if c.group, err = parent.child(filepath.Base(c.dir)); err != nil {
		return nil, err
	}
	if err := c.group.shareControllers(); err != nil {
		return nil, err
	}
	if c.commands, err = c.group.child("commands"); err != nil {
		return nil, err
	}
	return c.group.child("boot")
}

// connect makes a new network namespace, so that a boot finds no link or rule of the last.
func (c *container) connect() (err error) {
	if c.net, err = newNamespace(); err != nil {
		return err
	}
	cable := netlink.NewVeth(netlink.NewLinkAttrs())
	cable.PeerName, cable.PeerHardwareAddr, cable.PeerNamespace = "eth0", hardwareAddress(c.number), netlink.NsFd(c.net.file.Fd())
	if err := c.plugIn(cable); err != nil {
		return err
	}
	return c.net.enter(func() error {
		if err := bringUp("eth0", c.IP); err != nil {
			return err
		}
		return netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP(Gateway)})
	})
}

func (c *container) command(args []string) (_ *exec.Cmd, err error) {
	if c.pid1 == 0 {
		if c.pid1, err = findSystemd(c.launcher.cmd.Process.Pid); err != nil {
			return nil, err
		}
	}
	// A shutdown stops and continues every process. nsenter would stop with its child, but lies outside the host and so
	// would never go on to reap it, and the host could not end. A shell waits through the stop.
	enter := []string{"nsenter", "--all", "--no-fork", "--target", strconv.Itoa(c.pid1), "/bin/sh", "-c", `(exec "$@"); exit`, "enter", "env"}
	line := c.commands.wrap(slices.Concat(enter, hostEnv, args)...)
	return exec.Command(line[0], line[1:]...), nil
}

// hostEnv are the arguments with which env starts a command as root's login would.
var hostEnv = []string{
	"--ignore-environment", "--chdir=/root",
	"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root", "LANG=C.UTF-8",
}

// findSystemd returns the host's first process, which is the child of nspawn, itself the child of the launcher.
func findSystemd(launcher int) (int, error) {
	processes, err := os.ReadDir("/proc")
	if err != nil {
		return 0, err
	}
	for _, process := range processes {
		pid, _ := strconv.Atoi(process.Name())
		if name, parent := describe(pid); name == "systemd" {
			if _, grandparent := describe(parent); grandparent == launcher {
				return pid, nil
			}
		}
	}
	return 0, errors.New("systemd has not started")
}

func describe(pid int) (name string, parent int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	for line := range strings.Lines(string(status)) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), ":\t"); key {
		case "Name":
			name = value
		case "PPid":
			parent, _ = strconv.Atoi(value)
		}
	}
	return name, parent
}

func (c *container) powerOff() error {
	c.net.close()
	c.net, c.pid1 = nil, 0
	return errors.Join(c.group.remove(), c.tpm.Kill())
}

func (c *container) rebooted(end Result) bool { return end.Code == nspawnReboot }
