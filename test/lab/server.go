package lab

import (
	"io"
	"sync/atomic"
	"testing"

	"github.com/berth-project/berth/test/lab/bmcsim"
	"github.com/berth-project/berth/test/lab/rig"
)

// The serial numbers of a server's disks.
const (
	SystemDiskSerial = rig.SystemDiskSerial
	DataDiskSerial   = rig.DataDiskSerial
)

// Server is a virtual machine that stands for bare metal: UEFI, a TPM, a blank disk and a disk with data. The methods
// of TestHost that run commands work once it has booted the image of PushHostImage. Change its power through its BMC.
type Server struct {
	*TestHost
	BMC *bmcsim.BMC

	server *rig.Server
	// picked is what someone will pick from the firmware's menu at the next boot.
	picked atomic.Pointer[rig.BootDevice]
}

// BootDevice is an entry of a server's boot menu. If it fails, the server boots from its system disk.
type BootDevice = rig.BootDevice

// The ways to boot from the network.
const (
	BootPXE  = rig.BootPXE
	BootHTTP = rig.BootHTTP
)

// Firmware is a setting of a server's UEFI.
type Firmware bool

// The settings. With SecureBoot, the firmware trusts only Microsoft's keys and Debian's.
const (
	AnyLoader  Firmware = false
	SecureBoot Firmware = true
)

// NewServer returns a server that is off. When the test ends it is gone, with its Machine, Node and pods.
func (c *Cluster) NewServer(t testing.TB, name string, firmware Firmware) *Server {
	t.Helper()
	takeTurn(t)
	s := &Server{}
	report := func(err error) {
		if err != nil {
			t.Errorf("lab: the power of %s: %v", name, err)
		}
	}
	var err error
	s.server, err = c.cluster.NewServer(t.Context(), rig.ServerOptions{
		Name: name, SecureBoot: firmware == SecureBoot,
		Rebooted: s.nextBoot,
		WentOff:  func(err error) { report(err); s.BMC.HostOff() },
	})
	must(t, err)
	s.TestHost = &TestHost{Cluster: c, t: t, host: s.server.Host}
	s.rename(name)
	atEnd(t, func() error {
		if t.Failed() {
			show(t, name+": its serial console", s.Console())
		}
		return s.remove()
	})

	s.BMC = c.StartBMC(t, bmcsim.Options{Host: bmcsim.Host{
		PowerOn:  func(b bmcsim.Boot) { report(s.server.SwitchOn(bootOf(b))) },
		PowerOff: func() { report(s.server.PowerOff()) },
		Shutdown: func() { report(s.server.PressPowerButton()) },
	}})
	return s
}

func (s *Server) nextBoot() rig.Boot {
	boot := bootOf(s.BMC.HostRebooted())
	if picked := s.picked.Swap(nil); picked != nil {
		boot.Device = *picked
	}
	return boot
}

func bootOf(b bmcsim.Boot) rig.Boot {
	boot := rig.Boot{Device: map[string]rig.BootDevice{"Pxe": rig.BootPXE, "UefiHttp": rig.BootHTTP}[b.Target]}
	if b.FromDisc {
		boot.Device = rig.BootCD
	}
	if b.Disc != nil {
		boot.Disc = io.NewSectionReader(b.Disc, 0, b.Disc.Size)
	}
	return boot
}

// MAC is that of the server's only network card.
func (s *Server) MAC() string { return s.server.MAC() }

// Console is what all boots so far have written to the serial port.
func (s *Server) Console() string { return s.server.Console() }

// SwitchOn is a person at the rack who cuts the power, if it is on, and starts the server.
func (s *Server) SwitchOn() {
	s.t.Helper()
	must(s.t, s.server.SwitchOn(s.nextBoot()))
}

// RebootFrom types `systemctl reboot`, picks a device from the firmware's menu, and waits for the OS to come back.
func (s *Server) RebootFrom(device BootDevice) {
	s.t.Helper()
	s.picked.Store(&device)
	s.Reboot()
}

// DataDiskSum is the checksum of every byte of the data disk.
func (s *Server) DataDiskSum() string {
	s.t.Helper()
	sum, err := s.server.DataDiskSum()
	must(s.t, err)
	return sum
}

// SystemDiskBlank reports whether nothing was ever written to the system disk.
func (s *Server) SystemDiskBlank() bool {
	s.t.Helper()
	blank, err := s.server.SystemDiskBlank()
	must(s.t, err)
	return blank
}

// StartSiteDHCP has a DHCP server that is not Berth's give the server its address, until the test ends.
func (s *Server) StartSiteDHCP() {
	s.t.Helper()
	stop, err := s.Cluster.cluster.StartSiteDHCP(s.t.Context(), s.server)
	if stop != nil {
		atEnd(s.t, stop)
	}
	must(s.t, err)
}

// PushNetbootImage pushes the netboot image, made of the built berth-installer.
func (c *Cluster) PushNetbootImage(t testing.TB) Image {
	t.Helper()
	image, err := run.NetbootImage(t.Context())
	must(t, err)
	return c.PushImage(t, "netboot:lab", image)
}

// PushHostImage pushes the example host image, with the program through which a Server takes commands.
func (c *Cluster) PushHostImage(t testing.TB) Image {
	t.Helper()
	image, err := rig.HostImage(t.Context())
	must(t, err)
	return c.PushImage(t, "host:cloud-init", image)
}

// PushIgnitionHostImage is PushHostImage with Ignition in place of cloud-init, and a read-only /usr.
func (c *Cluster) PushIgnitionHostImage(t testing.TB) Image {
	t.Helper()
	image, err := rig.IgnitionHostImage(t.Context())
	must(t, err)
	return c.PushImage(t, "host:ignition", image)
}
