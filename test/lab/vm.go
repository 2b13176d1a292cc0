package lab

import (
	"errors"

	"github.com/berth-project/berth/test/lab/rig"
)

// StoragePackages make a virtual machine a server of NFS and iSCSI.
var StoragePackages = rig.StoragePackages

// VM makes the host a virtual machine, with its own kernel, cgroup v2 and /dev/tpmrm0. It is slow.
func VM() HostOption { return func(c *hostConfig) { c.VM = true } }

// SmallVM is VM with one core, for a test that has several.
func SmallVM() HostOption { return func(c *hostConfig) { c.VM, c.OneCore = true, true } }

// UEFI makes the host a virtual machine whose firmware measures its boot.
func UEFI() HostOption { return func(c *hostConfig) { c.VM, c.UEFI = true, true } }

// BootWith cuts a virtual machine's power, and boots it with more arguments for its kernel.
func (h *TestHost) BootWith(kernelArgs string) {
	h.t.Helper()
	h.host.KernelArgs = kernelArgs
	h.PowerCycle()
}

// Serial makes the host a virtual machine whose firmware has this serial number.
func Serial(number string) HostOption { return func(c *hostConfig) { c.VM, c.Serial = true, number } }

// CloudInit makes the host a virtual machine in which cloud-init finds this user data.
func CloudInit(userData string) HostOption {
	return func(c *hostConfig) { c.VM, c.CloudInit = true, userData }
}

// Ignition makes the host a virtual machine with a read-only /usr, to which Ignition applies this config before systemd starts.
func Ignition(config string) HostOption {
	return func(c *hostConfig) { c.VM, c.Ignition = true, config }
}

// SELinux makes the host a virtual machine that enforces Debian's default policy.
func SELinux() HostOption { return func(c *hostConfig) { c.VM, c.SELinux = true, true } }

// CutPowerWhen calls start, and kills a virtual machine within milliseconds of each pattern matching a path in it.
// PowerCycle brings it back.
func (h *TestHost) CutPowerWhen(start func(), patterns ...string) {
	h.t.Helper()
	watcher := h.Start(append([]string{"lab-guest", "await"}, patterns...)...)
	Await(h.t, "the watcher to start", func() error {
		if watcher.Log() == "" {
			return errors.New("it has printed nothing")
		}
		return nil
	})
	cut := make(chan error, 1)
	go func() { cut <- errors.Join(watcher.Wait().Err(), h.host.PowerOff()) }()
	start()
	must(h.t, <-cut)
}
