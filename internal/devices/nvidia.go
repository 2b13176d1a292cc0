package devices

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/inventory"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/systemd"
)

// nvidiaLimit is how long nvidia-ctk may take. It wakes each GPU in turn, and hangs on a broken one.
const nvidiaLimit = time.Minute

// Driver is NVIDIA's driver, as the machine is to see it.
type Driver struct {
	// Spec describes the GPUs, with paths of the machine.
	Spec []byte
	// Mounts show the host's libraries and programs below node.NVIDIARoot.
	Mounts []node.HostMount
}

// HasNVIDIA reports whether one of the GPUs has NVIDIA's driver, or may get it when that is first used.
func HasNVIDIA(gpus []v1alpha3.GPUInventory) bool {
	return slices.ContainsFunc(gpus, func(g v1alpha3.GPUInventory) bool {
		return g.Vendor == inventory.NVIDIA && (g.Driver == nvidiaDriver || g.Driver == "")
	})
}

// FindNVIDIA has the host's NVIDIA Container Toolkit describe the GPUs and the driver.
func FindNVIDIA(ctx context.Context) (Driver, error) {
	if _, err := exec.LookPath("nvidia-ctk"); err != nil {
		return Driver{}, errors.New("the host has no nvidia-ctk; install nvidia-container-toolkit-base")
	}
	// CUDA makes /dev/nvidia-uvm at its first use, which it cannot do from a pod. Not every driver package has this program.
	_, _ = systemd.RunApart(ctx, nvidiaLimit/2, "nvidia-modprobe", "--unified-memory", "--create-nvidia-device-file=0")
	raw, err := systemd.RunApart(ctx, nvidiaLimit, "nvidia-ctk", "cdi", "generate", "--format=json")
	if err != nil {
		return Driver{}, err
	}
	return moveSpec(raw)
}

// driverRoot are the parts of the host in which NVIDIA's device plugin looks for the driver by itself.
var driverRoot = []string{"/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/ld.so.cache"}

// moveSpec rewrites the host's paths in a spec to where the machine will have them.
func moveSpec(raw []byte) (Driver, error) {
	var spec cdi.Spec
	if err := json.Unmarshal(raw, &spec); err != nil || len(spec.Devices) == 0 {
		return Driver{}, errors.New("nvidia-ctk printed no CDI specification with a GPU")
	}
	var d Driver
	for _, dir := range driverRoot {
		if _, err := os.Stat(dir); err == nil {
			d.show(dir)
		}
	}
	err := d.move(&spec.ContainerEdits)
	for i := range spec.Devices {
		err = errors.Join(err, d.move(&spec.Devices[i].ContainerEdits))
	}
	if err != nil {
		return Driver{}, fmt.Errorf("nvidia-ctk names a file that cannot be used: %w", err)
	}
	d.Spec, err = json.MarshalIndent(spec, "", "  ")
	return d, err
}

func (d *Driver) move(edits *cdi.ContainerEdits) error {
	var paths []*string
	for _, m := range edits.Mounts {
		if m != nil && filepath.IsAbs(m.HostPath) {
			paths = append(paths, &m.HostPath)
		}
	}
	for _, hook := range edits.Hooks {
		if hook != nil {
			paths = append(paths, &hook.Path)
		}
	}
	for _, path := range paths {
		// In the machine, an absolute link would lead out of the driver's root.
		target, err := filepath.EvalSymlinks(*path)
		if err != nil {
			return err
		}
		*path = node.NVIDIARoot + target
		// A daemon makes its socket anew when it restarts.
		if info, err := os.Stat(target); err == nil && info.Mode().Type() == os.ModeSocket && strings.Count(target, "/") > 2 {
			target = filepath.Dir(target)
		}
		d.show(target)
	}
	return nil
}

func (d *Driver) show(path string) {
	if !slices.ContainsFunc(d.Mounts, func(m node.HostMount) bool { return node.Within(path, m.Host) }) {
		d.Mounts = append(d.Mounts, node.HostMount{Host: path, Machine: node.NVIDIARoot + path, ReadOnly: true})
	}
}
