package rig

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
)

// BerthPath is where a host has the built berth, as if it had just been downloaded.
const BerthPath = "/root/berth"

// HostOptions says how a host differs from a container with a TPM and a name of the lab's choice.
type HostOptions struct {
	Hostname string
	NoTPM    bool
	// VM makes it a virtual machine with its own kernel, cgroup v2 and /dev/tpmrm0.
	VM bool
	// OneCore is for one of several virtual machines, whose cores would otherwise spin while they wait for each other.
	OneCore bool
	// UEFI starts a virtual machine's kernel through OVMF, which measures the boot. KernelArgs are added at the next one.
	UEFI       bool
	KernelArgs string
	// Serial is a virtual machine's serial number.
	Serial string
	// CloudInit is user data, and Ignition a config, for a virtual machine's first boot.
	CloudInit, Ignition string
	// SELinux makes a virtual machine enforce Debian's default policy.
	SELinux bool
	// StateDisk, in bytes, gives a container host a file system of that size at /var/lib/berth.
	StateDisk int64
	// Pulled gives a host without a StateDisk the default node image in its store.
	Pulled bool
	// Packages are more Debian packages that the host has. Each list makes a tree of its own in the cache.
	Packages []string
}

// hardware is what differs between a container and a virtual machine.
type hardware interface {
	// install makes the host's disk: the cached system with the files in Host.path("upper") on top.
	install(ctx context.Context) error
	// powerOn returns a process that lasts as long as this boot, and is connected to the cluster's bridge.
	powerOn() (*Process, error)
	// command fails while the host cannot take commands.
	command(args []string) (*exec.Cmd, error)
	// powerOff removes what is left once that process has ended.
	powerOff() error
	// rebooted tells from the end of that process whether the host wants to come back.
	rebooted(Result) bool
}

// Host is a Debian 12 system with systemd on the cluster's network.
type Host struct {
	HostOptions
	IP string

	cluster  *Cluster
	number   int
	dir      string
	hardware hardware

	// mu is held while the power changes.
	mu        sync.Mutex
	boot      *Process
	bootErr   error
	poweredOn time.Time
}

// newHost gives a host its number, address and folder.
func (c *Cluster) newHost(o HostOptions) (*Host, error) {
	number := int(c.hosts.Add(1))
	o.Hostname = cmp.Or(o.Hostname, fmt.Sprint("host-", number))
	dir, err := c.run.newDir("host")
	return &Host{HostOptions: o, IP: fmt.Sprintf("10.77.%d.%d", 1+number/250, number%250), cluster: c, number: number, dir: dir}, err
}

// NewHost boots a host, and waits until its systemd has started all units.
func (c *Cluster) NewHost(ctx context.Context, o HostOptions) (*Host, error) {
	h, err := c.newHost(o)
	if err != nil {
		return nil, err
	}
	h.hardware = &container{Host: h}
	if o.VM {
		h.hardware = &vm{Host: h}
	}
	if err := h.install(ctx); err != nil {
		return nil, errors.Join(err, removeTree(h.dir))
	}
	if err := h.PowerCycle(); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

func (h *Host) path(name ...string) string { return filepath.Join(h.dir, filepath.Join(name...)) }

func (h *Host) install(ctx context.Context) error {
	berth, err := h.cluster.run.Program("berth")
	if err != nil {
		return err
	}
	if err := CopyProgram(berth, h.path("upper", BerthPath)); err != nil {
		return err
	}
	id := make([]byte, 16)
	rand.Read(id)
	err = writeFiles(h.path("upper/etc"), map[string][]byte{
		"hostname":    []byte(h.Hostname + "\n"),
		"hosts":       []byte("127.0.0.1 localhost\n127.0.1.1 " + h.Hostname + "\n"),
		"machine-id":  fmt.Appendf(nil, "%x\n", id),
		"resolv.conf": []byte("nameserver " + Gateway + "\n"),
	})
	if err != nil {
		return err
	}
	return h.hardware.install(ctx)
}

func hardwareAddress(host int) net.HardwareAddr {
	return net.HardwareAddr{2, 0x77, 0, 0, byte(host >> 8), byte(host)}
}

// port names the host's link on the bridge.
func (h *Host) port() string { return fmt.Sprint("port", h.number) }

// plugIn makes that link.
func (h *Host) plugIn(link netlink.Link) error {
	return h.cluster.net.enter(func() error {
		master, err := netlink.LinkByName(bridge)
		if err != nil {
			return err
		}
		link.Attrs().Name = h.port()
		if err := netlink.LinkAdd(link); err != nil {
			return fmt.Errorf("add the link %s: %w", h.port(), err)
		}
		return errors.Join(netlink.LinkSetMaster(link, master), netlink.LinkSetUp(link))
	})
}

func (h *Host) unplug() error {
	return h.cluster.net.enter(func() error {
		link, err := netlink.LinkByName(h.port())
		if errors.As(err, &netlink.LinkNotFoundError{}) {
			return nil
		}
		if err != nil {
			return err
		}
		return netlink.LinkDel(link)
	})
}

// PowerCycle kills the host without warning, boots it again and waits until it is up.
func (h *Host) PowerCycle() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.bootErr = h.restart()
	return h.bootErr
}

// PowerOff kills the host without warning. PowerCycle brings it back.
func (h *Host) PowerOff() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.powerOff()
}

func (h *Host) powerOff() error {
	h.boot.Kill()
	h.boot = nil
	return errors.Join(h.unplug(), h.hardware.powerOff())
}

func (h *Host) restart() error {
	if err := h.powerOff(); err != nil {
		return err
	}
	h.poweredOn = time.Now()
	boot, err := h.hardware.powerOn()
	if err != nil {
		return err
	}
	h.boot, boot.name = boot, h.Hostname
	go h.comeBack(boot)
	return boot.await(5*time.Minute, func() error {
		cmd, err := h.hardware.command([]string{"systemctl", "is-system-running", "--wait"})
		if err != nil {
			return err
		}
		// A unit that fails is for the test to find.
		if state := h.cluster.run.Do(cmd); state.Stdout != "degraded\n" {
			return state.Err()
		}
		return nil
	})
}

// comeBack is the firmware's part in a reboot.
func (h *Host) comeBack(boot *Process) {
	<-boot.done
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.boot == boot && h.hardware.rebooted(boot.Wait()) {
		h.bootErr = h.restart()
	}
}

// Command prepares a command that runs on the host as root. During a boot it waits until the host is up.
func (h *Host) Command(args ...string) (*exec.Cmd, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.boot.Running() {
		return nil, errors.Join(fmt.Errorf("%s is down", h.Hostname), h.bootErr)
	}
	return h.hardware.command(args)
}

// Run runs a command on the host. The code is 255 if the host is down, as with ssh.
func (h *Host) Run(args ...string) Result { return h.runWith("", args...) }

func (h *Host) runWith(stdin string, args ...string) Result {
	cmd, err := h.Command(args...)
	if err != nil {
		return Result{Stderr: err.Error(), Code: 255}
	}
	cmd.Stdin = strings.NewReader(stdin)
	return h.cluster.run.Do(cmd)
}

// WriteFile writes a file on the host, making its folder if need be.
func (h *Host) WriteFile(path, content string, mode fs.FileMode) error {
	return h.runWith(content, "install", "-D", fmt.Sprintf("--mode=%o", mode), "/dev/stdin", path).Err()
}

// JoinArgs are berth's arguments that join this host with a token.
func (h *Host) JoinArgs(t Token) []string {
	args := []string{"join", t.Endpoint, "--token", t.Token, "--ca-hash", t.CAHash}
	switch {
	case h.NoTPM:
		return append(args, "--no-tpm")
	case h.VM:
		return args
	default:
		return append(args, "--tpm", TPMSocket)
	}
}

// ReplaceTPM gives the host a new TPM, with another endorsement key. Like the real repair, it takes a power cycle.
func (h *Host) ReplaceTPM() error {
	if err := h.PowerOff(); err != nil {
		return err
	}
	if err := removeTree(h.path("tpm")); err != nil {
		return err
	}
	return h.PowerCycle()
}

// Close kills the host and removes its disk.
func (h *Host) Close() error {
	if err := h.PowerOff(); err != nil {
		return err
	}
	return removeTree(h.dir)
}
