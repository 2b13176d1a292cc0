package inventory

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/berth-project/berth/api/v1alpha3"
)

const sectorSize = 512

// remote are the parts of a device's path that show it to come over the network, and so to come and go with pods.
var remote = []string{"/session", "/rport-", "/nvme-fabrics/"}

func (h Host) disks() (disks []v1alpha3.DiskInventory) {
	for _, name := range h.list("sys/block") {
		dir := path.Join("sys/block", name)
		if !h.exists(dir, "device") || h.read(dir, "hidden") == "1" || h.isRemote(dir) || len(disks) == v1alpha3.MaxInventoryDisks {
			continue
		}
		sectors := whole(h.read(dir, "size"))
		if sectors == 0 || sectors >= 1<<44 || strings.HasPrefix(name, "sr") {
			continue
		}
		udev := h.read("run/udev/data", "b"+h.read(dir, "dev"))
		disks = append(disks, v1alpha3.DiskInventory{
			Name: Text(name), Model: Text(h.read(dir, "device/model")), SizeBytes: number(sectors * sectorSize),
			Serial:     Text(cmp.Or(h.read(dir, "device/serial"), h.read(dir, "serial"), field(udev, "E:ID_SERIAL_SHORT", "="))),
			Rotational: h.read(dir, "queue/rotational") == "1",
		})
	}
	return disks
}

func (h Host) isRemote(disk string) bool {
	// With NVMe's own multipathing, a disk belongs to a subsystem that links to its controllers.
	targets := h.link(disk)
	for _, name := range h.list(path.Join(disk, "device")) {
		if strings.HasPrefix(name, "nvme") {
			targets += h.link(disk, "device", name)
		}
	}
	return slices.ContainsFunc(remote, func(part string) bool { return strings.Contains(targets, part) })
}

func (h Host) nics() (nics []v1alpha3.NICInventory) {
	for _, name := range h.list("sys/class/net") {
		dir := path.Join("sys/class/net", name)
		if h.exists(dir, "device") && !h.exists(dir, "device/physfn") && len(nics) < v1alpha3.MaxInventoryNICs {
			nics = append(nics, v1alpha3.NICInventory{
				Name: Text(name), MAC: Text(h.read(dir, "address")), Driver: h.driver(dir + "/device"), SpeedMbps: number(whole(h.read(dir, "speed"))),
			})
		}
	}
	return nics
}

// The makers of GPUs. A BMC's graphics chip is by none of them.
const (
	NVIDIA = "NVIDIA"
	AMD    = "AMD"
	Intel  = "Intel"
)

var gpuMakers = map[string]text{"0x10de": NVIDIA, "0x1002": AMD, "0x8086": Intel}

// GPUs lists all GPUs, in the order of their addresses.
func (h Host) GPUs() (gpus []v1alpha3.GPUInventory) {
	for _, address := range h.list("sys/bus/pci/devices") {
		dir := path.Join("sys/bus/pci/devices", address)
		// AMD's newer compute cards call themselves processing accelerators.
		class := h.read(dir, "class")
		display, accelerator := strings.HasPrefix(class, "0x03"), strings.HasPrefix(class, "0x12")
		if !display && !accelerator {
			continue
		}
		vendor := h.read(dir, "vendor")
		if maker := gpuMakers[vendor]; maker == AMD || (maker != "" && display) {
			gpus = append(gpus, v1alpha3.GPUInventory{
				Address: Text(address), Vendor: maker, Driver: h.driver(dir),
				ID:    Text(strings.ReplaceAll(vendor+":"+h.read(dir, "device"), "0x", "")),
				Model: Text(cmp.Or(field(h.read("proc/driver/nvidia/gpus", address, "information"), "Model", ":"), h.read(dir, "product_name"))),
			})
		}
	}
	return gpus
}
