package devices

import (
	"bytes"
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
)

// nvidiaLimit is how long NVIDIA's programs may take. They wake each GPU in turn, and hang on a broken one.
const nvidiaLimit = 90 * time.Second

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
	ctx, cancel := context.WithTimeout(ctx, nvidiaLimit)
	defer cancel()
	if _, err := exec.LookPath("nvidia-ctk"); err != nil {
		return Driver{}, errors.New("the host has no nvidia-ctk; install nvidia-container-toolkit-base")
	}
	// CUDA makes /dev/nvidia-uvm at its first use, which it cannot do from a pod. Not every driver package has this program.
	_, _ = runTool(ctx, "nvidia-modprobe", "--unified-memory", "--create-nvidia-device-file=0")
	raw, err := runTool(ctx, "nvidia-ctk", "cdi", "generate", "--format=json")
	if err != nil {
		return Driver{}, err
	}
	return moveSpec(raw)
}

func runTool(ctx context.Context, program string, args ...string) ([]byte, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	// A process that is stuck in the driver outlives SIGKILL, and the machine must start all the same.
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case <-ctx.Done():
		return nil, fmt.Errorf("%s did not end within %s", program, nvidiaLimit)
	case err := <-ended:
		if err != nil {
			log := strings.TrimSpace(stderr.String())
			return nil, fmt.Errorf("%s failed (%w): %s", program, err, log[strings.LastIndex(log, "\n")+1:])
		}
		return stdout.Bytes(), nil
	}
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
