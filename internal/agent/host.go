package agent

import (
	"context"
	"log/slog"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/bootstrap"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/controllerlink"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/inventory"
	"github.com/berth-project/berth/internal/platform"
	"github.com/berth-project/berth/internal/podnet"
	"github.com/berth-project/berth/internal/systemd"
	"github.com/berth-project/berth/nspawn"
)

// realHost is the one that the agent runs on.
type realHost struct {
	state hostpath.State
	// link gives the logins for kernel modules.
	link   *controllerlink.Link
	keeper *podnet.Keeper
	// systemd is the version of the program pid1, and machine is the boot that was last found. Both are dear to ask for.
	systemd v1alpha3.InventoryText
	pid1    os.FileInfo
	machine *nspawn.Machine
}

func (h *realHost) parts() platform.Host {
	return platform.Host{OS: h, Builder: h, Unit: realUnit{machineUnit, h.state}}
}

func hostBootID() (string, error) {
	raw, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(raw)), err
}

func (*realHost) BootID() (string, error)          { return hostBootID() }
func (*realHost) Kernel() string                   { return thisHost.Kernel() }
func (*realHost) NodeIP() netip.Addr               { return currentNodeIP() }
func (*realHost) Reboot(ctx context.Context) error { return systemd.Reboot(ctx) }
func (*realHost) Hardware() enroll.Hardware        { return config.Hardware() }

func (h *realHost) KeepPodNetwork(ctx context.Context, w podnet.Wish) podnet.Report {
	return h.keeper.Keep(ctx, w)
}

// Inventory also offers the machine the devices that have appeared since it started.
func (h *realHost) Inventory(ctx context.Context) v1alpha3.Inventory {
	found := thisHost.Read()
	if pid1, _ := os.Stat("/proc/1/exe"); !os.SameFile(pid1, h.pid1) {
		if version, err := systemd.Version(ctx); err == nil {
			h.systemd, h.pid1 = v1alpha3.InventoryText(strconv.Itoa(version)), pid1
		}
	}
	found.Systemd = h.systemd
	if !h.machine.Alive() {
		if h.machine, _ = nspawn.Find(ctx, hostpath.MachineUnit); h.machine == nil {
			return found
		}
	}
	for i, gpu := range found.GPUs {
		found.GPUs[i].Problem = inventory.Text(nvidiaOffer().Problem(gpu))
	}
	if err := describeDevices(found.GPUs); err != nil {
		slog.Warn("the devices were not described to containerd", "error", err)
	}
	return found
}

func (h *realHost) Undo(ctx context.Context, purge bool) (left []string, err error) {
	result, err := bootstrap.UndoHost(ctx, h.state, purge)
	if result.KeptData != "" {
		left = append(left, "Workload data stays in "+result.KeptData+".")
	}
	return append(left, result.Left...), err
}

const machineUnit = systemd.Unit(hostpath.MachineUnit)

type realUnit struct {
	systemd.Unit
	state hostpath.State
}

func (u realUnit) Install(ctx context.Context) error { return bootstrap.InstallMachine(ctx, u.state) }

// Start needs no Run, since the unit reads the commit.
func (u realUnit) Start(ctx context.Context, _ platform.Run) error { return u.Unit.Start(ctx) }

func (u realUnit) Find(ctx context.Context) (platform.Boot, error) {
	m, err := nspawn.Find(ctx, hostpath.MachineUnit)
	if err != nil {
		return nil, err
	}
	return &realBoot{Machine: m, state: u.state}, nil
}
