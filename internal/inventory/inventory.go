// Package inventory reads what a host is made of from its /sys, /proc and /etc. It starts no program and wakes no disk.
package inventory

import (
	"cmp"
	"io"
	"io/fs"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
)

type (
	text   = v1alpha3.InventoryText
	number = v1alpha3.InventoryNumber
)

// Host is the root of a host's files.
type Host struct{ fs.FS }

// Read returns all but the version of systemd, which no file tells.
func (h Host) Read() v1alpha3.Inventory {
	const dmi, tree = "sys/class/dmi/id/", "sys/firmware/devicetree/base/"
	reboot := h.rebootReason()
	gpus := h.GPUs()
	return v1alpha3.Inventory{
		Vendor:      h.firmware(dmi+"sys_vendor", dmi+"board_vendor"),
		Model:       h.firmware(dmi+"product_name", dmi+"board_name", tree+"model"),
		Serial:      h.firmware(dmi+"product_serial", dmi+"chassis_serial", dmi+"board_serial", tree+"serial-number"),
		CPU:         h.CPU(),
		MemoryBytes: number(h.meminfo("MemTotal")),
		Disks:       h.disks(),
		NICs:        h.nics(),
		GPUs:        gpus[:min(len(gpus), v1alpha3.MaxInventoryGPUs)],
		OS:          Text(strings.Trim(field(cmp.Or(h.read("etc/os-release"), h.read("usr/lib/os-release")), "PRETTY_NAME", "="), `"'`)),
		Kernel:      Text(h.Kernel()),

		RebootRequired: reboot != "", RebootReason: Text(reboot),
	}
}

// placeholders are what makers leave in the fields that they do not fill.
var placeholders = []string{
	"", "0", "0123456789", "123456789", "1234567890", "default string", "n/a", "none", "not applicable", "not specified",
	"system manufacturer", "system product name", "system serial number", "to be filled by o.e.m.", "unknown",
}

func (h Host) firmware(names ...string) text {
	for _, name := range names {
		if value := Text(h.read(name)); !slices.Contains(placeholders, strings.ToLower(string(value))) {
			return value
		}
	}
	return ""
}

// CPU counts the processors that are online.
func (h Host) CPU() v1alpha3.CPUInventory {
	sockets, cores := map[string]bool{}, map[string]bool{}
	threads, _ := fs.Glob(h.FS, "sys/devices/system/cpu/cpu[0-9]*/topology/thread_siblings_list")
	for _, name := range threads {
		cores[h.read(name)], sockets[h.read(path.Dir(name), "physical_package_id")] = true, true
	}
	return v1alpha3.CPUInventory{
		Model: Text(field(h.read("proc/cpuinfo"), "model name", ":")), Architecture: text(runtime.GOARCH),
		Sockets: number(len(sockets)), Cores: number(len(cores)), Threads: number(len(threads)),
	}
}

// maxFile is enough for the first processor in /proc/cpuinfo, all of which is slow to make on a large host.
const maxFile = 16 << 10

// read is empty for a file that is missing or cannot be read.
func (h Host) read(elem ...string) string {
	f, err := h.Open(path.Join(elem...))
	if err != nil {
		return ""
	}
	defer f.Close()
	head, _ := io.ReadAll(io.LimitReader(f, maxFile))
	return strings.TrimSpace(string(head))
}

func (h Host) exists(elem ...string) bool {
	_, err := fs.Stat(h.FS, path.Join(elem...))
	return err == nil
}

func (h Host) link(elem ...string) string {
	target, _ := fs.ReadLink(h.FS, path.Join(elem...))
	return target
}

func (h Host) driver(device string) text {
	if target := h.link(device, "driver"); target != "" {
		return Text(path.Base(target))
	}
	return ""
}

func (h Host) list(dir string) (names []string) {
	entries, _ := fs.ReadDir(h.FS, dir)
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

// field returns what follows the key and the separator on the first line that has them.
func field(lines, key, separator string) string {
	for line := range strings.Lines(lines) {
		if name, value, _ := strings.Cut(line, separator); strings.TrimSpace(name) == key {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// whole is zero for all that is not a positive number, such as the speed -1 of a port without a cable.
func whole(digits string) int64 {
	n, err := strconv.ParseInt(digits, 10, 53)
	if err != nil {
		return 0
	}
	return max(n, 0)
}

// Text makes a short line of text of whatever firmware has written.
func Text(raw string) v1alpha3.InventoryText {
	runes := []rune(brief.OneLine(strings.ToValidUTF8(raw, " ")))
	return text(runes[:min(len(runes), v1alpha3.MaxInventoryText)])
}
