// Package devices describes the host's devices in the Container Device Interface, by which a device plugin or a DRA
// driver can give them to pods that are not privileged.
package devices

import (
	"encoding/json"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/berth-project/berth/api/v1alpha3"
)

// The kinds that Berth describes itself.
const (
	genericKind = "berth.unbounded-cloud.io/device"
	amdKind     = "amd.com/gpu"
)

// cdiVersion is the first that allows names to start with a digit.
const cdiVersion = "0.5.0"

// generic has the patterns of the nodes that are offered one by one, with the node that each needs beside it.
var generic = []struct{ pattern, with string }{
	{"dev/kvm", ""},
	{"dev/net/tun", ""},
	{"dev/vhost-*", ""},
	{"dev/vfio/[0-9]*", "dev/vfio/vfio"},
	{"dev/infiniband/u*[0-9]", "dev/infiniband/rdma_cm"},
	{"dev/dri/card[0-9]*", ""},
	{"dev/dri/renderD[0-9]*", ""},
}

// Specs returns the files that describe all but NVIDIA's GPUs. One is nil if the host has no device of its kind.
func Specs(root fs.FS, gpus []v1alpha3.GPUInventory) map[string][]byte {
	return map[string][]byte{"devices.json": encode(genericKind, genericDevices(root)), "amd.json": encode(amdKind, amdDevices(root, gpus))}
}

func genericDevices(root fs.FS) (devices []cdi.Device) {
	for _, g := range generic {
		for _, node := range glob(root, g.pattern) {
			name := strings.ReplaceAll(strings.TrimPrefix(strings.TrimPrefix(node, "dev/"), "net/"), "/", "-")
			devices = append(devices, device(name, append(glob(root, g.with), node)))
		}
	}
	return devices
}

// amdDevices are numbered as AMD's own tool does it. ROCm's libraries come with the pod's image.
func amdDevices(root fs.FS, gpus []v1alpha3.GPUInventory) (devices []cdi.Device) {
	compute := glob(root, "dev/kfd")
	all := slices.Clone(compute)
	for _, gpu := range gpus {
		var nodes []string
		for _, drm := range glob(root, path.Join("sys/bus/pci/devices", string(gpu.Address), "drm/*")) {
			nodes = append(nodes, glob(root, "dev/dri/"+path.Base(drm))...)
		}
		if gpu.Driver == amdDriver && len(nodes) > 0 {
			devices, all = append(devices, device(strconv.Itoa(len(devices)), slices.Concat(compute, nodes))), append(all, nodes...)
		}
	}
	if len(devices) == 0 {
		return nil
	}
	return append(devices, device("all", all))
}

func glob(root fs.FS, pattern string) []string {
	found, _ := fs.Glob(root, pattern) // Only a pattern can be wrong.
	return found
}

func device(name string, nodes []string) cdi.Device {
	d := cdi.Device{Name: name}
	for _, node := range nodes {
		d.ContainerEdits.DeviceNodes = append(d.ContainerEdits.DeviceNodes, &cdi.DeviceNode{Path: "/" + node})
	}
	return d
}

func encode(kind string, devices []cdi.Device) []byte {
	if len(devices) == 0 {
		return nil
	}
	raw, _ := json.MarshalIndent(cdi.Spec{Version: cdiVersion, Kind: kind, Devices: devices}, "", "  ") // It holds only strings.
	return raw
}
