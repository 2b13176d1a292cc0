package installer

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
)

func someModules(t *testing.T, commandLine string) *modules {
	dir := t.TempDir()
	files{
		"modules.dep": `kernel/ahci.ko.xz: kernel/libata.ko.xz kernel/scsi_mod.ko.xz
kernel/libata.ko.xz: kernel/scsi_mod.ko.xz
kernel/scsi_mod.ko.xz:
kernel/sd_mod.ko: kernel/scsi_mod.ko.xz
kernel/btrfs.ko:
kernel/crc32c-intel.ko:
kernel/crc32c_generic.ko:
kernel/board.ko:
`,
		"modules.alias": `# Aliases extracted from modules themselves.
alias pci:v*d*sv*sd*bc01sc06i01* ahci
alias scsi:t-0x0[0e]* sd_mod
alias crc32c crc32c_intel
alias crc32c crc32c_generic
alias dmi:*:pnRack*: board
`,
		"modules.softdep": "softdep btrfs pre: crc32c post: board\nsoftdep board pre: btrfs\n",
	}.writeTo(t, dir)
	return must(readModules(dir, commandLine))
}

const sataController = "pci:v00008086d00002922sv00001AF4sd00001100bc01sc06i01"

func TestLoadsModulesInOrder(t *testing.T) {
	t.Parallel()
	m := someModules(t, "quiet libata.force=noncq berth.ticket=abc")
	var loaded []string
	m.insert = func(file, parameters string) error {
		loaded = append(loaded, strings.TrimSpace(filepath.Base(file)+" "+parameters))
		if strings.Contains(file, "intel") {
			return unix.ENODEV
		}
		return nil
	}
	for _, alias := range []string{sataController, sataController, "scsi:t-0x05", "scsi:t-0x00", "built_in", "btrfs"} {
		check(t, m.load(alias))
	}
	want := []string{"scsi_mod.ko.xz scan=sync", "libata.ko.xz force=noncq", "ahci.ko.xz", "sd_mod.ko", "crc32c-intel.ko", "crc32c_generic.ko", "btrfs.ko", "board.ko"}
	if !slices.Equal(loaded, want) {
		t.Errorf("loaded %q", loaded)
	}
	if got := m.resolve("dmi:bd01/02/2024:pnRack7:"); !slices.Equal(got, []string{"board"}) {
		t.Errorf("an alias with slashes stands for %q", got)
	}
}

func TestWaitsForLateDisks(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		sys, m := t.TempDir(), someModules(t, "")
		addBlock(t, sys, "pci/virtio1/block/vda", files{"device/vendor": "0x1af4"})
		files{"kernel/uevent_seqnum": "1", "bus/pci/devices/sata/uevent": "PCI_CLASS=10601\nMODALIAS=" + sataController + "\n"}.writeTo(t, sys)
		m.insert = func(file, _ string) error {
			switch moduleName(file) {
			case "ahci":
				time.Sleep(time.Minute)
				files{"kernel/uevent_seqnum": "2", "bus/scsi/devices/0:0:0:0/uevent": "MODALIAS=scsi:t-0x00\n"}.writeTo(t, sys)
			case "sd_mod":
				time.AfterFunc(3*time.Second, func() {
					addBlock(t, sys, "pci/ata1/block/sda", files{"device/model": "late"})
					files{"class/nvme/nvme0/state": "connecting\n"}.writeTo(t, sys)
					time.Sleep(20 * time.Second)
					files{"class/nvme/nvme0/state": "live\n"}.writeTo(t, sys)
					time.Sleep(time.Second)
					addBlock(t, sys, "pci/nvme0/nvme0n1", files{"device/model": "later"})
				})
			}
			return nil
		}
		d := &devices{sys: sys, modules: m, log: slog.New(slog.DiscardHandler)}
		go d.watch(t.Context())
		if disks, doubt := d.settle(); len(disks) != 3 || doubt != "" {
			t.Errorf("settled on %+v, %q", disks, doubt)
		}

		raid := filepath.Join(sys, "bus/pci/devices/0000:18:00.0")
		files{"class": "0x010400\n", "vendor": "0x1000\n", "device": "0x10e2\n"}.writeTo(t, raid)
		_, doubt := d.settle()
		contains(t, doubt, "no driver has taken the storage controller 0x1000:0x10e2 at 0000:18:00.0")
		check(t, os.Symlink("megaraid_sas", filepath.Join(raid, "driver")))
		if _, doubt := d.settle(); doubt != "" {
			t.Error(doubt)
		}

		files{"class/nvme/nvme0/state": "dead\n"}.writeTo(t, sys)
		_, doubt = d.settle()
		contains(t, doubt, "nvme0 has failed")

		files{"class/nvme/nvme0/state": "resetting\n"}.writeTo(t, sys)
		time.Sleep(time.Second)
		_, doubt = d.settle()
		contains(t, doubt, "had not settled")
	})
}
