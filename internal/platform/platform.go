// Package platform is what the agent needs of a host, beside its state folder. The agent has the real one, and package
// hollow a simulated one.
package platform

import (
	"context"
	"net/netip"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/image"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/podnet"
	"github.com/berth-project/berth/internal/programs"
	"github.com/berth-project/berth/internal/status"
	"github.com/berth-project/berth/internal/support"
	"github.com/berth-project/berth/internal/systemd"
	"github.com/berth-project/berth/nspawn"
)

// Host has three parts, which one goroutine uses. Only a Builder's Pull and Complete run beside it.
type Host struct {
	OS
	Builder
	Unit Unit
}

// OS is the host's own system.
type OS interface {
	BootID() (string, error)
	Kernel() string
	Inventory(context.Context) v1alpha3.Inventory
	// Hardware is shown to whoever is asked to approve the host.
	Hardware() enroll.Hardware
	// Log returns what it can of the last entries that pass journalctl's filters, in the journal that holds a unit's log.
	Log(ctx context.Context, unit string, filters ...string) string
	// Diagnostics are the logs and listings of a support bundle.
	Diagnostics(context.Context) []support.File
	// KeepPodNetwork does what is due, and is cheap when nothing is.
	KeepPodNetwork(context.Context, podnet.Wish) podnet.Report
	// Modules says how each of a spec's kernel modules fares. pullErr is why one of the images may be missing.
	Modules(spec node.Spec, images []image.Image, pullErr error) []v1alpha3.KernelModuleStatus
	// NodeIP is the address that the kubelet was given, if any.
	NodeIP() netip.Addr
	// Reboot returns once the host has begun to shut down.
	Reboot(context.Context) error
	// Undo is for a host whose machine is stopped. It returns a sentence for each thing that stays.
	Undo(ctx context.Context, purge bool) ([]string, error)
}

// Contents is what a slot is made of, beside its rendered files.
type Contents struct {
	// Image has a layer for each of the Downloads on top of its own.
	Image     image.Image
	Downloads []programs.Download
	// ImageKubelet is for the field of that name in the slot's spec.
	ImageKubelet string
	// Modules are the images of the kernel modules, which are no part of the slot but change with it.
	Modules []image.Image
}

// Order is what to fetch.
type Order struct {
	Spec node.Spec
	// APIServer is that server's version.
	APIServer string
	// KeepModules says that only the kubelet is to change. Otherwise HadModules are those that the machine has now.
	KeepModules bool
	HadModules  []node.KernelModule
	// Show is told of the progress.
	Show func(string)
}

// Builder makes what a machine runs, and leaves the running one alone.
type Builder interface {
	Pull(context.Context, Order) (image.Image, error)
	// Complete adds what the image lacks.
	Complete(context.Context, Order, image.Image) (Contents, error)
	// Stage fills a slot, and StageKubelet brings only the kubelet to the running one. Each completes the spec, rejects
	// what could not be a node, and returns the kubelet's version.
	Stage(ctx context.Context, slot string, spec *node.Spec, c Contents) (string, error)
	StageKubelet(ctx context.Context, spec *node.Spec, c Contents) (string, error)
}

// Run is what is committed.
type Run struct {
	Slot    string
	Spec    node.Spec
	Kubelet string
	// UsualIP is the address that the node has served on.
	UsualIP netip.Addr
	// Updating says that it is on probation, or on its way back.
	Updating bool
}

// Unit runs the machine.
type Unit interface {
	Install(context.Context) error
	State(context.Context) (systemd.State, error)
	// Start does not wait, and Stop does.
	Start(context.Context, Run) error
	Stop(context.Context) error
	// Find returns nspawn.ErrNotRunning if there is no Boot.
	Find(context.Context) (Boot, error)
}

// Boot is the machine from one start to its end.
type Boot interface {
	Services
	// ID is what the kubelet reports on its Node.
	ID() string
	Alive() bool
	// Follow brings the machine in line with what is committed and with the host's network.
	Follow(context.Context, Run) error
	// Silent names a service that does not answer, if there is one.
	Silent(context.Context, node.Spec) string
	// Lacks is a device that the spec asks for in vain.
	Lacks(node.Spec) *status.Problem
	TrySandbox(context.Context, node.Spec) error
	// AskDNS looks up the API server's Service where a pod would.
	AskDNS(context.Context, node.Spec) error
	// TryDNS tries new settings of LocalDNS before they replace those that work.
	TryDNS(ctx context.Context, now Run, next node.Spec) error
}

// Services are the machine's own units.
type Services interface {
	// Started is zero for one that is not running.
	Started(unit string) time.Time
	Units(ctx context.Context, names ...string) ([]nspawn.Unit, error)
	RestartUnit(ctx context.Context, unit string) error
	// HoldUnit stops one until the next Follow.
	HoldUnit(ctx context.Context, unit string) error
}
