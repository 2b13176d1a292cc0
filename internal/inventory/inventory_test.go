package inventory

import (
	"io/fs"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/node"
)

// host takes lines of a path and its content, in which | ends a line. Content that starts with > is a link.
func host(lines string) (Host, fstest.MapFS) {
	files := fstest.MapFS{}
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		name, content, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		files[name] = &fstest.MapFile{Data: []byte(strings.ReplaceAll(content, "|", "\n") + "\n")}
		if target, isLink := strings.CutPrefix(content, ">"); isLink {
			files[name] = &fstest.MapFile{Data: []byte(target), Mode: fs.ModeSymlink}
		}
	}
	return Host{files}, files
}

func TestAServer(t *testing.T) {
	h, _ := host(`
sys/class/dmi/id/sys_vendor Super` + "\x00\xff" + `micro  
sys/class/dmi/id/product_name ` + strings.Repeat("é", 200) + `
sys/class/dmi/id/product_serial To Be Filled By O.E.M.
sys/class/dmi/id/board_serial B-17
usr/lib/os-release NAME=Other|PRETTY_NAME="Some Linux 9"
proc/sys/kernel/osrelease 6.1.0-1
proc/meminfo MemTotal:  2048 kB
proc/cpuinfo processor	: 0|model name	: Fast: 3 GHz
sys/devices/system/cpu/cpu0/topology/thread_siblings_list 0,2
sys/devices/system/cpu/cpu1/topology/thread_siblings_list 1
sys/devices/system/cpu/cpu1/topology/physical_package_id 1
sys/devices/system/cpu/cpu2/topology/thread_siblings_list 0,2
sys/block/loop0/size 100
sys/block/sda/size 2000
sys/block/sda/dev 8:0
sys/block/sda/device/model Disk    One
sys/block/sda/queue/rotational 1
run/udev/data/b8:0 S:disk/by-id/x|E:ID_SERIAL_SHORT=S1
sys/block/sdb >../devices/platform/host3/session1/sdb
sys/devices/platform/host3/session1/sdb/size 2000
sys/devices/platform/host3/session1/sdb/device/model iSCSI
sys/block/sdc/size 0
sys/block/sdc/device/model A BMC's empty drive
sys/class/net/lo/address 00:00:00:00:00:00
sys/class/net/eno1/address 02:00:00:00:00:01
sys/class/net/eno1/speed -1
sys/class/net/eno1/device/driver >../../drivers/ice
sys/class/net/eno1v0/device/physfn/class 0x020000
sys/bus/pci/devices/0000:01:00.0/class 0x030000
sys/bus/pci/devices/0000:01:00.0/vendor 0x1a03
sys/bus/pci/devices/0000:02:00.0/class 0x030200
sys/bus/pci/devices/0000:02:00.0/vendor 0x10de
sys/bus/pci/devices/0000:02:00.0/device 0x20b5
sys/bus/pci/devices/0000:02:00.0/driver >../drivers/nvidia
proc/driver/nvidia/gpus/0000:02:00.0/information Model: 		 NVIDIA A100|IRQ: 1
sys/bus/pci/devices/0000:02:00.1/class 0x040300
sys/bus/pci/devices/0000:02:00.1/vendor 0x10de
sys/bus/pci/devices/0000:03:00.0/class 0x120000
sys/bus/pci/devices/0000:03:00.0/vendor 0x1002
sys/bus/pci/devices/0000:03:00.0/device 0x74a1`)
	want := v1alpha3.Inventory{
		Vendor: "Super micro", Model: text(strings.Repeat("é", 128)), Serial: "B-17", OS: "Some Linux 9", Kernel: "6.1.0-1", MemoryBytes: 2 << 20,
		CPU:   v1alpha3.CPUInventory{Model: "Fast: 3 GHz", Architecture: text(runtime.GOARCH), Sockets: 2, Cores: 2, Threads: 3},
		Disks: []v1alpha3.DiskInventory{{Name: "sda", Model: "Disk One", Serial: "S1", SizeBytes: 1024000, Rotational: true}},
		NICs:  []v1alpha3.NICInventory{{Name: "eno1", MAC: "02:00:00:00:00:01", Driver: "ice"}},
		GPUs: []v1alpha3.GPUInventory{
			{Address: "0000:02:00.0", Vendor: NVIDIA, ID: "10de:20b5", Model: "NVIDIA A100", Driver: "nvidia"},
			{Address: "0000:03:00.0", Vendor: AMD, ID: "1002:74a1"},
		},
	}
	if diff := cmp.Diff(want, h.Read()); diff != "" {
		t.Error(diff)
	}
}

func TestWantingAReboot(t *testing.T) {
	h, files := host("proc/sys/kernel/osrelease 2\nproc/uptime 3600.50 1.00\nlib/modules/removed/modules.dep")
	install := func(kernel string, ago time.Duration) {
		files["lib/modules/"+kernel+"/kernel"] = &fstest.MapFile{Mode: fs.ModeDir, ModTime: time.Now().Add(-ago)}
	}
	install("1", 9*time.Hour)
	install("2", 5*time.Hour)
	install("3", 2*time.Hour)
	if got := h.rebootReason(); got != "" || !cmp.Equal(h.NewKernels(), []string{"3"}) {
		t.Errorf("on a host that was booted into an older kernel: %q, with %q", got, h.NewKernels())
	}
	if install("4", time.Minute); !strings.Contains(h.rebootReason(), "kernel 4") {
		t.Errorf("with a new kernel: %q", h.rebootReason())
	}
	if files["run/reboot-required"] = (&fstest.MapFile{}); h.rebootReason() != "/run/reboot-required exists" {
		t.Errorf("with Debian's mark: %q", h.rebootReason())
	}
}

func TestMemory(t *testing.T) {
	h, _ := host(`
proc/meminfo MemTotal: 100 kB|MemAvailable: 10 kB|Hugetlb: 4 kB
proc/spl/kstat/zfs/arcstats c_min                           4    1024|size                            4    3072
v2/memory.current 5000
v2/memory.stat active_file 7|inactive_file 1000
v1/memory/memory.usage_in_bytes 5000
v1/memory/memory.stat inactive_file 7|total_inactive_file 2000`)
	for cgroups, machine := range map[string]int64{"": 0, "v2": 4000, "v1": 3000} {
		if got, want := h.Memory(cgroups), (node.Memory{Total: 100 << 10, Available: 12 << 10, HugePages: 4 << 10, Machine: machine}); got != want {
			t.Errorf("%q: got %+v, want %+v", cgroups, got, want)
		}
	}
}
