package rig

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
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

func (v *vm) guestAddress() string { return net.JoinHostPort(v.IP, guestPort) }

const (
	qemu      = "qemu-system-x86_64"
	guestPort = "2222"
)

func (v *vm) powerOn() (*Process, error) {
	args, err := v.connect()
	if err != nil {
		return nil, err
	}
	if v.UEFI {
		args = append(args, "-drive", "if=pflash,format=raw,readonly=on,file="+ovmf("CODE", false), "-drive", "if=pflash,format=raw,snapshot=on,file="+ovmf("VARS", false))
	}
	return v.cluster.run.startIn(v.cluster.net, qemu, append(args,
		"-serial", "stdio", "-device", v.card(), "-qmp", "unix:"+v.path("qmp")+",server=on,wait=off",
		// A bridge is where devices can be plugged in.
		"-device", "pci-bridge,id=slots,chassis_nr=1",
		"-kernel", filepath.Join(v.tree, "vmlinuz"), "-append", v.kernelArgs(), "-smbios", "type=1,serial="+v.Serial,
		// The disk need not outlive this machine, only QEMU. The kernel has NVMe built in, so it needs no initramfs.
		"-drive", "if=none,id=disk,format=raw,cache=unsafe,file="+v.path("disk"), "-device", "nvme,drive=disk,serial=lab")...)
}

// PlugInDisk gives a running virtual machine a blank disk.
func (h *Host) PlugInDisk(serial string, size int64) error {
	file := h.path("disk-" + serial)
	if err := errors.Join(os.WriteFile(file, nil, 0o644), os.Truncate(file, size)); err != nil {
		return err
	}
	m, err := dialMonitor(h.path("qmp"))
	if err != nil {
		return err
	}
	defer m.conn.Close()
	return errors.Join(
		m.call("blockdev-add", fmt.Sprintf(`{"driver": "file", "node-name": %q, "filename": %q}`, serial, file)),
		m.call("device_add", fmt.Sprintf(`{"driver": "virtio-blk-pci", "bus": "slots", "drive": %q, "serial": %[1]q}`, serial)))
}

// connect makes the tap and starts the TPM. It returns the arguments that every virtual machine has.
func (v *vm) connect() ([]string, error) {
	if err := v.plugIn(&netlink.Tuntap{LinkAttrs: netlink.NewLinkAttrs(), Mode: netlink.TUNTAP_MODE_TAP}); err != nil {
		return nil, err
	}
	cores := "2"
	if v.OneCore {
		cores = "1"
	}
	args := []string{
		"-accel", "tcg", "-machine", "q35", "-cpu", "qemu64", "-smp", cores, "-m", "3072",
		"-nodefaults", "-display", "none", "-no-reboot", "-device", "virtio-rng-pci",
		"-netdev", "tap,id=net,script=no,downscript=no,ifname=" + v.port(),
	}
	if v.NoTPM {
		return args, nil
	}
	control, err := v.startTPM()
	return append(args, "-chardev", "socket,id=tpm,path="+control, "-tpmdev", "emulator,id=tpm,chardev=tpm", "-device", "tpm-crb,tpmdev=tpm"), err
}

func (v *vm) card() string {
	return "virtio-net-pci,netdev=net,romfile=,mac=" + hardwareAddress(v.number).String()
}

func (v *vm) kernelArgs() string {
	args := "root=/dev/nvme0n1 rootwait rw console=ttyS0 systemd.firstboot=off " + emulationArgs
	if v.Ignition != "" {
		args += " init=" + ignitePath
	}
	if v.SELinux {
		args += " security=selinux enforcing=1"
	}
	return strings.TrimSpace(args + " " + v.KernelArgs)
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
