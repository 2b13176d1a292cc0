package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
)

// vm is a host under QEMU's software emulation, which works wherever the tests run.
type vm struct {
	*Host
	tree, guest string
	tpm         *Process
}

func (v *vm) guestAddress() string { return net.JoinHostPort(v.IP, "2222") }

func (v *vm) install(ctx context.Context) (err error) {
	if v.StateDisk > 0 || runtime.GOARCH != "amd64" {
		return errors.New("a virtual machine runs only on amd64, and has no separate state disk")
	}
	if _, err := exec.LookPath(qemu); err != nil {
		return fmt.Errorf("%w; run `sudo go run ./test/lab/prepare -vm`", err)
	}
	if v.tree, err = with(vmTree, v.Packages).Dir(ctx); err != nil {
		return err
	}
	if v.guest, err = labProgram(ctx, "guest"); err != nil {
		return err
	}
	if err := v.addGuest(); err != nil {
		return err
	}
	const format = `mkdir "$1/root"; mount -t overlay overlay -o "lowerdir=$1/upper:$2" "$1/root"; mke2fs -q -t ext4 -d "$1/root" "$1/disk" 10G`
	return v.cluster.run.Do(exec.Command("unshare", "--mount", "sh", "-ec", format, "sh", v.dir, v.tree)).Err()
}

func (v *vm) addGuest() error {
	if err := CopyProgram(v.guest, v.path("upper/usr/local/sbin/lab-guest")); err != nil {
		return err
	}
	etc := v.path("upper/etc/systemd")
	facts := struct{ Address, MAC, CIDR, Gateway string }{v.guestAddress(), hardwareAddress(v.number).String(), v.IP + prefix, Gateway}
	wants := filepath.Join(etc, "system/multi-user.target.wants")
	return errors.Join(
		render(filepath.Join(etc, "system"), "guest.service", facts),
		render(filepath.Join(etc, "network"), "eth.network", facts),
		os.MkdirAll(wants, 0o755),
		os.Symlink("../guest.service", filepath.Join(wants, "guest.service")),
		os.Symlink("/lib/systemd/system/systemd-networkd.service", filepath.Join(wants, "systemd-networkd.service")),
	)
}

const qemu = "qemu-system-x86_64"

func (v *vm) powerOn() (*Process, error) {
	if err := v.plugIn(&netlink.Tuntap{LinkAttrs: netlink.NewLinkAttrs(), Mode: netlink.TUNTAP_MODE_TAP}); err != nil {
		return nil, err
	}
	args := []string{
		"-accel", "tcg", "-machine", "q35", "-cpu", "qemu64", "-smp", "2", "-m", "3072",
		"-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot", "-device", "virtio-rng-pci",
		"-kernel", filepath.Join(v.tree, "vmlinuz"), "-initrd", filepath.Join(v.tree, "initrd.img"),
		"-append", "root=/dev/vda rw console=ttyS0 loglevel=4 mitigations=off",
		// The disk need not outlive this machine, only QEMU.
		"-drive", "if=virtio,format=raw,cache=unsafe,file=" + v.path("disk"),
		"-netdev", "tap,id=net,script=no,downscript=no,ifname=" + v.port(),
		"-device", "virtio-net-pci,netdev=net,romfile=,mac=" + hardwareAddress(v.number).String(),
	}
	if !v.NoTPM {
		control, err := v.startTPM()
		if err != nil {
			return nil, err
		}
		args = append(args, "-chardev", "socket,id=tpm,path="+control, "-tpmdev", "emulator,id=tpm,chardev=tpm", "-device", "tpm-crb,tpmdev=tpm")
	}
	return v.cluster.run.startIn(v.cluster.net, qemu, args...)
}

// startTPM starts a swtpm that QEMU drives through its control socket.
func (v *vm) startTPM() (control string, err error) {
	dir := v.path("tpm")
	control = filepath.Join(dir, "control")
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.RemoveAll(control)); err != nil {
		return "", err
	}
	v.tpm, err = v.cluster.run.Start(exec.Command("swtpm", "socket", "--tpm2", "--tpmstate", "dir="+dir, "--ctrl", "type=unixio,path="+control))
	if err != nil {
		return "", err
	}
	return control, v.tpm.await(startTimeout, func() error {
		conn, err := net.Dial("unix", control)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func (v *vm) command(args []string) (*exec.Cmd, error) {
	return v.cluster.net.command(v.guest, slices.Concat([]string{"run", v.guestAddress()}, hostEnv, args)...), nil
}

func (v *vm) powerOff() error {
	v.tpm.Kill()
	return nil
}

// rebooted reads the kernel's last words, since QEMU ends in the same way after a reboot and a power-off.
func (v *vm) rebooted(end Result) bool {
	return strings.Contains(Tail(end.Stdout, 5), "reboot: Restarting system")
}
