package installer

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

type files map[string]string

func (f files) writeTo(t *testing.T, dir string) {
	for name, content := range f {
		path := filepath.Join(dir, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		check(t, os.WriteFile(path, []byte(content), 0o644))
	}
}

// addBlock makes up a disk of 1 GiB at a place in the tree of devices.
func addBlock(t *testing.T, sys, place string, attributes files) {
	dir := filepath.Join(sys, "devices", place)
	files{"size": "2097152\n", "queue/logical_block_size": "512\n"}.writeTo(t, dir)
	attributes.writeTo(t, dir)
	check(t, os.MkdirAll(filepath.Join(sys, "block"), 0o755))
	check(t, os.Symlink(dir, filepath.Join(sys, "block", filepath.Base(dir))))
}

func TestListsDisksByUdevsNames(t *testing.T) {
	t.Parallel()
	const page83, naa = "\x00\x83\x00\x00", "\x01\x03\x00\x08\x50\x02\x53\x8e\x40\xa1\xb2\xc3"
	identify := make([]byte, 60+512)
	copy(identify[60+20:], "3SZ9BN1K            ")
	copy(identify[60+54:], "aSsmnu gSS D68 0VE O                    ")
	sys := t.TempDir()
	for place, attributes := range map[string]files{
		"pci/ata1/host0/0:0:0:0/block/sda": {
			"removable": "1\n", "device/vendor": "ATA     \n", "device/model": "Samsung SSD 860 \n",
			"device/vpd_pg89": string(identify), "device/vpd_pg83": page83 + naa,
		},
		"pci/host1/1:2:0:0/block/sdb": {
			"device/vendor": "DELL    \n", "device/model": "PERC H730P Mini \n", "device/vpd_pg80": "\x00\x80\x00\x06  00ab",
			// A port's designator, the disk's, and one that is cut short.
			"device/vpd_pg83": page83 + "\x61\x93\x00\x02\x11\x22" + "\x01\x03\x00\x10" + strings.Repeat("\x6d", 16) + "\x01\x03\x00\x08\x01",
		},
		"pci/host1/1:0:1:0/block/sdc": {
			"device/vpd_pg83": page83 + "\x02\x01\x00\x44ATA     ST4000NM0035/1" + strings.Repeat(" ", 38) + "ZC1A2B3C",
		},
		"pci/usb2/2-1/2-1:1.0/host3/3:0:0:1/block/sdd": {
			"device/vendor": "SanDisk \n", "device/model": "Ultra Fit\n", "../../../../../idVendor": "0781\n", "../../../../../serial": "4C53\n",
		},
		"pci/usb1/1-1/1-1:1.0/host4/4:0:0:0/block/sde": {"device/vendor": "iDRAC\n", "device/model": "Virtual Floppy\n"},
		"pci/host5/rport-5:0-1/5:0:0:1/block/sdf":      {"device/model": "LUN\n"},
		"platform/host6/session1/6:0:0:1/block/sdg":    {"device/model": "LUN\n"},
		"pci/host1/1:0:2:0/block/sdh":                  {"device/model": "Locked\n", "ro": "1\n"},
		"pci/host1/1:0:3:0/block/sdi":                  {"device/model": "Reader\n", "size": "0\n"},
		"pci/ata2/host2/2:0:0:0/block/sr0":             {"device/model": "DVD\n"},
		"pci/virtio1/block/vda":                        {"device/vendor": "0x1af4\n", "serial": "root disk"},
		"virtual/nvme-subsystem/nvme-subsys0/nvme0n1": {
			"device/model": "Dell Ent NVMe v2   \n", "device/serial": "  S6CS  \n", "device/nvme0/transport": "pcie\n",
			"nsid": "1\n", "wwid": "eui.3643533052\n", "queue/logical_block_size": "4096\n",
		},
		"virtual/nvme-subsystem/nvme-subsys1/nvme1n1": {"device/nvme1/transport": "tcp\n"},
		"pci/nvme/nvme0/nvme0c0n1":                    {"device/model": "path\n", "hidden": "1\n"},
		"platform/mmc0/block/mmcblk0":                 {"device/name": "DG4064\n", "device/serial": "0x1a2b\n", "device/type": "MMC\n"},
		"platform/mmc0/block/mmcblk0/mmcblk0boot0":    {"device/name": "DG4064\n"},
		"platform/mmc1/block/mmcblk1":                 {"device/type": "SD\n"},
		"virtual/block/loop0":                         {},
		"virtual/block/zram0":                         {},
	} {
		addBlock(t, sys, place, attributes)
	}
	var got []string
	for _, d := range listDisks(sys) {
		got = append(got, strings.Join([]string{d.Path, d.description(), d.Unfit, d.OnlyByName, strings.ReplaceAll(strings.Join(d.IDs, " "), byID, "")}, "|"))
		if (d.SectorSize == 4096) != (d.Path == "/dev/nvme0n1") {
			t.Errorf("%s has sectors of %d bytes", d.Path, d.SectorSize)
		}
	}
	raid := strings.Repeat("6d", 16)
	want := []string{
		"/dev/mmcblk0|1.0 GiB, DG4064|||mmc-DG4064_0x1a2b",
		"/dev/mmcblk1|1.0 GiB, unknown model||removable|",
		"/dev/nvme0n1|1.0 GiB, Dell Ent NVMe v2|||nvme-Dell_Ent_NVMe_v2_S6CS nvme-Dell_Ent_NVMe_v2_S6CS_1 nvme-eui.3643533052",
		"/dev/nvme1n1|1.0 GiB, unknown model||on a storage network|",
		"/dev/sda|1.0 GiB, Samsung SSD 860 EVO|||ata-Samsung_SSD_860_EVO_S39ZNBK1 wwn-0x5002538e40a1b2c3 scsi-35002538e40a1b2c3",
		"/dev/sdb|1.0 GiB, DELL PERC H730P Mini|||wwn-0x" + raid + " scsi-3" + raid + " scsi-SDELL_PERC_H730P_Mini_00ab",
		"/dev/sdc|1.0 GiB, ST4000NM0035/1|||ata-ST4000NM0035_1_ZC1A2B3C scsi-1ATA_ST4000NM0035_1_ZC1A2B3C",
		"/dev/sdd|1.0 GiB, SanDisk Ultra Fit||attached by USB|usb-SanDisk_Ultra_Fit_4C53-0:1",
		"/dev/sde|1.0 GiB, iDRAC Virtual Floppy|a BMC's virtual media|attached by USB|",
		"/dev/sdf|1.0 GiB, LUN||on a storage network|",
		"/dev/sdg|1.0 GiB, LUN||on a storage network|",
		"/dev/sdh|1.0 GiB, Locked|read-only||",
		"/dev/sdi|0.0 MiB, Reader|empty||",
		"/dev/sr0|1.0 GiB, DVD|an optical drive||",
		"/dev/vda|1.0 GiB, virtio disk|||virtio-root_disk",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestChoosesTheDisk(t *testing.T) {
	t.Parallel()
	var (
		small  = Disk{Path: "/dev/sda", IDs: []string{byID + "ata-SMALL_1", byID + "wwn-0x1"}, Size: mib, Model: "SMALL"}
		data   = Disk{Path: "/dev/sdb", IDs: []string{byID + "ata-DATA_2"}, Size: 4 << 40, Model: "DATA"}
		stick  = Disk{Path: "/dev/sdc", IDs: []string{byID + "usb-STICK-0:0"}, Size: 1 << 30, OnlyByName: "attached by USB"}
		cd     = Disk{Path: "/dev/sr0", Unfit: "an optical drive"}
		first  = Disk{Path: "/dev/nvme0n1", IDs: []string{byID + "nvme-M_S", byID + "nvme-M_S_1"}, Size: 1 << 30}
		second = Disk{Path: "/dev/nvme0n2", IDs: []string{byID + "nvme-M_S", byID + "nvme-M_S_2"}, Size: 1 << 30}
		worn   = Disk{Path: "/dev/sde", Size: 1 << 30, Unfit: unfitReadOnly}
		reader = Disk{Path: "/dev/sdf", Unfit: unfitEmpty, OnlyByName: "attached by USB"}
		plain  = Disk{Path: "/dev/sdd", Size: 1 << 30}
	)
	for _, c := range []struct {
		disks                 []Disk
		doubt, target         string
		chosen, refusalSaying string
	}{
		{disks: []Disk{cd, stick, reader, data}, chosen: "/dev/sdb"},
		{disks: []Disk{worn, data}, refusalSaying: "may be the system's"},
		{disks: []Disk{worn, data}, target: "/dev/sdb", refusalSaying: "may be another disk at each boot"},
		{disks: []Disk{worn, data}, target: byID + "ata-DATA_2", chosen: "/dev/sdb"},
		{disks: []Disk{data}, doubt: "no driver", target: "/dev/sdb", refusalSaying: "may be another disk at each boot"},
		{disks: []Disk{small, data}, refusalSaying: "2 disks are eligible; set targetDisk to the one to overwrite. Disks: " +
			"/dev/disk/by-id/ata-SMALL_1 (1.0 MiB, SMALL); /dev/disk/by-id/ata-DATA_2 (4.0 TiB, DATA)"},
		{disks: []Disk{stick}, refusalSaying: "no disk is eligible. Disks: /dev/disk/by-id/usb-STICK-0:0 (1.0 GiB, unknown model, not eligible: attached by USB)"},
		{refusalSaying: "Disks: none"},
		{disks: []Disk{data}, doubt: "no driver", refusalSaying: "(no driver)"},
		{disks: []Disk{data}, doubt: "no driver", target: byID + "ata-DATA_2", chosen: "/dev/sdb"},
		{disks: []Disk{data, small}, target: byID + "wwn-0x1\n", chosen: "/dev/sda"},
		{disks: []Disk{data, stick}, target: byID + "usb-STICK-0:0", chosen: "/dev/sdc"},
		{disks: []Disk{data}, target: byID + "ata-DATA", refusalSaying: "was not found"},
		{disks: []Disk{data, cd}, target: "/dev/sr0", refusalSaying: "it is an optical drive"},
		{disks: []Disk{data}, target: byID + "ata-DATA_2-part1", refusalSaying: "is a partition"},
		{disks: []Disk{data}, target: "/dev/sdb1", refusalSaying: "is a partition"},
		{disks: []Disk{first}, target: "/dev/nvme0n1p2", refusalSaying: "is a partition"},
		{disks: []Disk{first, second}, target: byID + "nvme-M_S", refusalSaying: "names 2 disks; use a path that only one has. Disks: /dev/disk/by-id/nvme-M_S_1 "},
		{disks: []Disk{first, second}, target: byID + "nvme-M____S_2", chosen: "/dev/nvme0n2"},
		{disks: []Disk{first, data}, target: "/dev/sdb", chosen: "/dev/sdb"},
		{disks: []Disk{small, data}, target: "/dev/sdb", refusalSaying: "may be another disk at each boot"},
		{disks: []Disk{plain, data}, target: "/dev/sdd", chosen: "/dev/sdd"},
	} {
		disk, err := Host{Disks: slices.Clone(c.disks), Doubt: c.doubt}.choose(c.target)
		if disk.Path != c.chosen || (err != nil) != (c.refusalSaying != "") {
			t.Errorf("%+v: chose %q, %v", c, disk.Path, err)
		} else if err != nil {
			contains(t, err.Error(), c.refusalSaying)
		}
	}
}
