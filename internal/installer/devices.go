package installer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	pollInterval = 200 * time.Millisecond
	// quietTime is how long no driver may have been loaded, and no disk have come or gone, for the list to count.
	quietTime = 5 * time.Second
	// quietTimeWithoutDisk holds instead while no disk is eligible.
	quietTimeWithoutDisk = 30 * time.Second
	settleTimeout        = 3 * time.Minute
)

// devices does the work of udev: it loads drivers as devices appear, and knows when that has come to rest.
type devices struct {
	sys     string
	modules *modules
	log     *slog.Logger
	// quietSince is nil while drivers are at work.
	quietSince atomic.Pointer[time.Time]
}

func (d *devices) watch(ctx context.Context) {
	seen := map[string]bool{}
	var lastEvent string
	var lastDisks []string
	for {
		if event := attribute(d.sys, "kernel/uevent_seqnum"); event != lastEvent {
			lastEvent = event
			d.loadDrivers(seen)
		}
		disks := glob(d.sys, "block/*")
		if !slices.Equal(disks, lastDisks) || d.nvmeStarting() {
			lastDisks = disks
			d.quietSince.Store(nil)
		} else {
			d.quietSince.CompareAndSwap(nil, new(time.Now()))
		}
		if sleep(ctx, pollInterval) != nil {
			return
		}
	}
}

// loadDrivers serves the devices that it has not seen before.
func (d *devices) loadDrivers(seen map[string]bool) {
	for _, device := range glob(d.sys, "bus/*/devices/*") {
		if seen[device] {
			continue
		}
		seen[device] = true
		d.quietSince.Store(nil)
		for line := range strings.Lines(attribute(device, "uevent")) {
			alias, ok := strings.CutPrefix(strings.TrimSpace(line), "MODALIAS=")
			if !ok {
				continue
			}
			if err := d.modules.load(alias); err != nil && !errors.Is(err, unix.ENODEV) && !errors.Is(err, fs.ErrNotExist) {
				d.log.Warn("a driver failed", "device", filepath.Base(device), "error", err)
			}
		}
	}
}

// nvmeStarting is true while a controller has yet to show its disks, which NVMe does after its module has loaded.
func (d *devices) nvmeStarting() bool {
	return slices.ContainsFunc(glob(d.sys, "class/nvme/*/state"), func(file string) bool {
		return slices.Contains([]string{"new", "connecting", "resetting"}, attribute(file))
	})
}

// settle waits for the list of disks to stop changing, and says why it may be incomplete all the same.
func (d *devices) settle() (disks []Disk, doubt string) {
	for start := time.Now(); time.Since(start) < settleTimeout; time.Sleep(pollInterval) {
		since := d.quietSince.Load()
		if since == nil || time.Since(*since) < quietTime {
			continue
		}
		if disks = listDisks(d.sys); slices.ContainsFunc(disks, Disk.eligible) || time.Since(*since) >= quietTimeWithoutDisk {
			return disks, cmp.Or(driverless(d.sys), deadNVMe(d.sys))
		}
	}
	return listDisks(d.sys), fmt.Sprintf("the devices had not settled after %v", settleTimeout)
}

// driverless names a storage controller whose disks cannot be seen, if there is one.
func driverless(sys string) string {
	// SCSI, RAID, SATA, SAS and NVMe. Chipsets show IDE functions that lead nowhere.
	classes := []string{"0x0100", "0x0104", "0x0106", "0x0107", "0x0108"}
	for _, device := range glob(sys, "bus/pci/devices/*") {
		class := attribute(device, "class")
		if _, err := os.Lstat(filepath.Join(device, "driver")); err != nil && slices.Contains(classes, class[:min(6, len(class))]) {
			return fmt.Sprintf("no driver has taken the storage controller %s:%s at %s",
				attribute(device, "vendor"), attribute(device, "device"), filepath.Base(device))
		}
	}
	return ""
}

// deadNVMe names a controller that its driver has given up on, if there is one.
func deadNVMe(sys string) string {
	for _, controller := range glob(sys, "class/nvme/*") {
		if attribute(controller, "state") == "dead" {
			return "the NVMe controller " + filepath.Base(controller) + " has failed"
		}
	}
	return ""
}

// attribute reads a file of the kernel's. One that is missing reads as empty.
func attribute(path ...string) string { return strings.TrimSpace(string(rawAttribute(path...))) }

func rawAttribute(path ...string) []byte {
	content, _ := os.ReadFile(filepath.Join(path...))
	return content
}

func glob(dir, pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(dir, pattern)) // Only a malformed pattern fails.
	return paths
}
