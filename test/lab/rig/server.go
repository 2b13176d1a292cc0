package rig

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// The serial numbers and sizes of a server's disks.
const (
	SystemDiskSerial = "SYSTEM01"
	DataDiskSerial   = "DATA0001"
	SystemDiskSize   = 10 << 30
	DataDiskSize     = 1 << 30
)

// BootDevice is what a server's firmware tries first. If that fails, it tries the system disk.
type BootDevice int

// The devices. With BootDisk, the firmware goes on to PXE if the disk is blank.
const (
	BootDisk BootDevice = iota
	BootPXE
	BootHTTP
	BootCD
)

// Boot is how a server starts once.
type Boot struct {
	Device BootDevice
	// Disc is what the CD drive holds, or nil.
	Disc *io.SectionReader
}

// ServerOptions describe a server.
type ServerOptions struct {
	Name       string
	SecureBoot bool
	// Rebooted is asked how to go on when the server restarts itself. WentOff is told when it switches itself off, or
	// with an error that it could not start.
	Rebooted func() Boot
	WentOff  func(error)
}

// Server is a virtual machine that stands for bare metal. It has UEFI, a TPM, a blank NVMe disk, and before that on the
// bus a SATA disk with data. It takes commands once it runs the lab's host image.
type Server struct {
	vm
	options ServerOptions
	// device and monitor are those of the present boot.
	device  BootDevice
	monitor *monitor
}

// NewServer returns a server that is off.
func (c *Cluster) NewServer(ctx context.Context, o ServerOptions) (*Server, error) {
	h, err := c.newHost(HostOptions{Hostname: o.Name, VM: true})
	if err != nil {
		return nil, err
	}
	s := &Server{vm: vm{Host: h}, options: o}
	h.hardware = s
	if err := s.install(ctx); err != nil {
		return nil, errors.Join(err, removeTree(h.dir))
	}
	return s, nil
}

// ovmf is the path of OVMF's CODE or VARS. Those for Secure Boot trust Microsoft's keys, as a vendor's do.
func ovmf(part string, secureBoot bool) string {
	if secureBoot {
		return "/usr/share/OVMF/OVMF_" + part + "_4M.ms.fd"
	}
	return "/usr/share/OVMF/OVMF_" + part + "_4M.fd"
}

func (s *Server) install(ctx context.Context) (err error) {
	variables, err := os.ReadFile(ovmf("VARS", s.options.SecureBoot))
	if err != nil {
		return fmt.Errorf("%w; run `sudo go run ./test/lab/prepare -vm`", err)
	}
	if s.guest, err = labProgram(ctx, "guest"); err != nil {
		return err
	}
	data := make([]byte, 8<<20)
	rand.Read(data)
	return errors.Join(
		writeFiles(s.dir, map[string][]byte{"variables": variables, "system": nil, "data": nil, "content/records": data}),
		os.Truncate(s.path("system"), SystemDiskSize),
		os.Truncate(s.path("data"), DataDiskSize),
		s.cluster.run.Do(exec.Command("mke2fs", "-q", "-t", "ext4", "-L", "records", "-d", s.path("content"), s.path("data"))).Err())
}

// MAC is that of the server's only network card.
func (s *Server) MAC() string { return hardwareAddress(s.number).String() }

// SwitchOn starts the server, and does not wait for it to boot.
func (s *Server) SwitchOn(b Boot) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.switchOn(b)
}

func (s *Server) switchOn(b Boot) error {
	if err := errors.Join(s.Host.powerOff(), s.load(b.Disc)); err != nil {
		return err
	}
	s.device, s.poweredOn = b.Device, time.Now()
	boot, err := s.powerOn()
	if err != nil {
		return err
	}
	s.boot = boot
	go s.follow(boot)
	return nil
}

// load copies the disc, and leaves the drive empty without one.
func (s *Server) load(disc *io.SectionReader) error {
	if disc == nil {
		return os.RemoveAll(s.path("disc"))
	}
	content := make([]byte, disc.Size())
	if _, err := io.ReadFull(disc, content); err != nil {
		return fmt.Errorf("read the virtual media: %w", err)
	}
	return os.WriteFile(s.path("disc"), content, 0o644)
}

// follow acts on the end of a boot that nobody has cut short.
func (s *Server) follow(boot *Process) {
	<-boot.done
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.boot != boot {
		return
	}
	end := boot.Wait()
	if !s.monitor.wasReset() {
		s.options.WentOff(errors.Join(end.Err(), s.Host.powerOff()))
	} else if err := s.switchOn(s.options.Rebooted()); err != nil {
		s.options.WentOff(err)
	}
}

// rebooted leaves every reboot to follow.
func (s *Server) rebooted(Result) bool { return false }

func (s *Server) powerOn() (*Process, error) {
	common, err := s.connect()
	if err != nil {
		return nil, err
	}
	qemu, err := s.cluster.run.startIn(s.cluster.net, qemu, slices.Concat(common, s.firmwareArgs(), s.deviceArgs())...)
	if err != nil {
		return nil, err
	}
	return qemu, qemu.await(startTimeout, func() (err error) {
		s.monitor, err = dialMonitor(s.path("monitor"))
		return err
	})
}

func (s *Server) firmwareArgs() []string {
	args := []string{
		"-drive", "if=pflash,format=raw,readonly=on,file=" + ovmf("CODE", s.options.SecureBoot), "-drive", "if=pflash,format=raw,file=" + s.path("variables"),
		// Each way to boot from the network that nobody answers takes a minute.
		"-fw_cfg", "name=opt/org.tianocore/IPv6Support,string=n", "-fw_cfg", "name=opt/org.tianocore/IPv6PXESupport,string=n",
	}
	if s.device == BootHTTP {
		args = append(args, "-fw_cfg", "name=opt/org.tianocore/IPv4PXESupport,string=n")
	}
	if s.options.SecureBoot {
		args = append(args, "-machine", "smm=on", "-global", "driver=cfi.pflash01,property=secure,value=on")
	}
	return args
}

func (s *Server) deviceArgs() []string {
	const first, afterDisk, never = ",bootindex=1", ",bootindex=3", ""
	card, drive := afterDisk, never
	switch s.device {
	case BootPXE, BootHTTP:
		card = first
	case BootCD:
		drive = first
	case BootDisk:
	}
	disc := "if=none,id=disc,media=cdrom"
	if _, err := os.Stat(s.path("disc")); err == nil {
		disc += ",format=raw,file=" + s.path("disc")
	}
	return []string{
		"-chardev", "stdio,id=console,logappend=on,logfile=" + s.path("console"), "-serial", "chardev:console",
		"-qmp", "unix:" + s.path("monitor") + ",server=on,wait=off",
		"-device", s.card() + card,
		"-drive", disc, "-device", "ide-cd,drive=disc,bus=ide.1" + drive,
		"-drive", "if=none,id=data,format=raw,cache=unsafe,file=" + s.path("data"), "-device", "ide-hd,drive=data,bus=ide.0,serial=" + DataDiskSerial,
		"-drive", "if=none,id=system,format=raw,cache=unsafe,file=" + s.path("system"), "-device", "nvme,drive=system,bootindex=2,serial=" + SystemDiskSerial,
	}
}

// PressPowerButton asks the server's OS to shut down.
func (s *Server) PressPowerButton() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.boot.Running() {
		return nil
	}
	return s.monitor.execute("system_powerdown")
}

var terminalCodes = regexp.MustCompile(`\x1b\[[0-9;=?!]*[a-zA-Z]|[\x00\x0d\x1b]`)

// Console is what all boots so far have written to the serial port.
func (s *Server) Console() string {
	text, _ := os.ReadFile(s.path("console")) // There is none before the first boot.
	return terminalCodes.ReplaceAllString(string(text), "")
}

// DataDiskSum is the checksum of every byte of the data disk.
func (s *Server) DataDiskSum() (string, error) {
	disk, err := os.Open(s.path("data"))
	if err != nil {
		return "", err
	}
	defer disk.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, disk)
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

// SystemDiskBlank reports whether nothing was ever written to the system disk.
func (s *Server) SystemDiskBlank() (bool, error) {
	var stat unix.Stat_t
	err := unix.Stat(s.path("system"), &stat)
	return stat.Blocks == 0, err
}
