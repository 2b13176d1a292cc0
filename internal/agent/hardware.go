package agent

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/devices"
	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/inventory"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/status"
	"github.com/berth-project/berth/internal/sysctl"
	"github.com/berth-project/berth/nspawn"
)

var thisHost = inventory.Host{FS: os.DirFS("/")}

// surveyPause is the least time between two looks at all of the hardware.
const surveyPause = time.Minute

// hardware is the host as it was last surveyed.
type hardware struct {
	inventory *v1alpha3.Inventory
	at        time.Time
}

func (d *daemon) surveyHardware(ctx context.Context, asked bool) {
	if asked || time.Since(d.hardware.at) >= surveyPause {
		d.hardware = hardware{inventory: new(d.host.Inventory(ctx)), at: time.Now()}
	}
}

func cdiFile(name string) string { return filepath.Join(hostpath.MachineRuntime, node.CDIDir, name) }

// nvidiaFailure holds why NVIDIA's GPUs were not described at the machine's start.
var nvidiaFailure = cdiFile("nvidia.failure")

func nvidiaOffer() devices.Offer {
	spec, _ := os.ReadFile(cdiFile("nvidia.json"))
	failure, _ := os.ReadFile(nvidiaFailure)
	return devices.Offer{Spec: spec, Failure: string(failure)}
}

func describeDevices(gpus []v1alpha3.GPUInventory) (err error) {
	for name, spec := range devices.Specs(thisHost.FS, gpus) {
		// The machine of a container has none of its devices.
		if spec == nil || !sysctl.OwnsKernel() {
			err = errors.Join(err, os.RemoveAll(cdiFile(name)))
		} else {
			err = errors.Join(err, durable.WriteFile(cdiFile(name), spec, 0o644))
		}
	}
	return err
}

// offerDevices is for a start of the machine, which a broken GPU driver must not prevent.
func offerDevices(ctx context.Context) (binds []nspawn.Bind, err error) {
	if err := os.MkdirAll(cdiFile(""), 0o755); err != nil {
		return nil, err
	}
	gpus := thisHost.GPUs()
	if err := describeDevices(gpus); err != nil || !devices.HasNVIDIA(gpus) {
		return nil, err
	}
	driver, err := devices.FindNVIDIA(ctx)
	if err != nil {
		slog.Warn("NVIDIA's GPUs are not offered to pods", "error", err)
		return nil, durable.WriteFile(nvidiaFailure, []byte(err.Error()), 0o644)
	}
	for _, m := range driver.Mounts {
		binds = append(binds, nspawn.Bind{Host: m.Host, Machine: m.Machine})
	}
	return binds, durable.WriteFile(cdiFile("nvidia.json"), driver.Spec, 0o644)
}

// checkHardware finds what a running machine lacks of the modules and GPUs that its spec asks for.
func (m *machine) checkHardware() {
	m.modules, m.lacks = m.host.Modules(m.committed.Spec, m.committed.Modules, m.stock.err), nil
	if m.alive() {
		m.lacks = cmp.Or(moduleProblem(m.modules), m.running.Lacks(m.committed.Spec))
	}
}

func (*realBoot) Lacks(spec node.Spec) *status.Problem {
	if spec.MinGPUs == 0 {
		return nil
	}
	if err := devices.Require(spec.MinGPUs, thisHost.GPUs(), nvidiaOffer()); err != nil {
		return newProblem(reasonGPUsMissing, needsPerson, "%v", err)
	}
	return nil
}
