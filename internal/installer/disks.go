package installer

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	// emmcArea matches the parts of an eMMC chip that Linux shows as disks of their own.
	emmcArea = regexp.MustCompile(`^mmcblk\d+(boot\d|gp\d|rpmb)$`)
	// The others match the place of a disk in the tree of devices.
	onUSB = regexp.MustCompile(`/usb\d+/`)
	onATA = regexp.MustCompile(`/ata\d+/`)
	onSAN = regexp.MustCompile(`/(rport-\d[^/]*|session\d+|nvme-fabrics)/`)
	// notInID matches what udev keeps out of a name.
	notInID = regexp.MustCompile(`\s+|[^\w#+\-.:=@\x{80}-\x{10ffff}]`)
)

// blockDevice is the real path of a disk's folder in sysfs.
type blockDevice string

func (b blockDevice) name() string            { return filepath.Base(string(b)) }
func (b blockDevice) is(prefix string) bool   { return strings.HasPrefix(b.name(), prefix) }
func (b blockDevice) read(file string) string { return attribute(string(b), file) }

func (b blockDevice) number(file string) int64 {
	n, _ := strconv.ParseInt(b.read(file), 10, 64)
	return n
}

// listDisks describes the block devices that have hardware behind them, which loop, zram and their like have not.
func listDisks(sys string) (disks []Disk) {
	for _, link := range glob(sys, "block/*") {
		dir, err := filepath.EvalSymlinks(link)
		if err != nil {
			continue
		}
		b := blockDevice(dir)
		if _, err := os.Stat(filepath.Join(dir, "device")); err != nil || b.read("hidden") == "1" || emmcArea.MatchString(b.name()) {
			continue
		}
		disk := Disk{
			Path: "/dev/" + b.name(), Size: b.number("size") * 512, SectorSize: b.number("queue/logical_block_size"),
			Model: b.model(), Unfit: b.unfit(), OnlyByName: b.onlyByName(),
		}
		for _, id := range b.ids() {
			disk.IDs = append(disk.IDs, byID+id)
		}
		disks = append(disks, disk)
	}
	return disks
}

func (b blockDevice) model() string {
	if b.is("vd") {
		return "virtio disk"
	}
	model, _ := b.ataIdentity()
	model = cmp.Or(model, strings.TrimSpace(b.read("device/vendor")+" "+b.read("device/model")), b.read("device/name"))
	return strings.Join(strings.Fields(model), " ")
}

func (b blockDevice) unfit() string {
	switch {
	case b.is("sr"):
		return "an optical drive"
	case onUSB.MatchString(string(b)) && strings.Contains(strings.ToLower(b.model()), "virtual"):
		return "a BMC's virtual media"
	case b.number("size") == 0:
		return unfitEmpty
	case b.read("ro") == "1":
		return unfitReadOnly
	}
	return ""
}

func (b blockDevice) onlyByName() string {
	// A namespace's device is its controller, or else a subsystem that holds the controllers.
	transports := append(glob(string(b), "device/transport"), glob(string(b), "device/nvme*/transport")...)
	remote := func(file string) bool { return slices.Contains([]string{"tcp", "rdma", "fc"}, attribute(file)) }
	switch {
	case onUSB.MatchString(string(b)):
		return "attached by USB"
	case onSAN.MatchString(string(b)) || slices.ContainsFunc(transports, remote):
		return "on a storage network"
	case b.is("pmem"):
		return "persistent memory"
	// A SATA disk in a hot-plug bay may call itself removable, and must still count as a candidate.
	case b.read("removable") == "1" && !onATA.MatchString(string(b)), b.read("device/type") == "SD":
		return "removable"
	}
	return ""
}

// idList gathers names under /dev/disk/by-id.
type idList []string

// add joins the parts as udev does, unless one is missing.
func (l *idList) add(prefix string, parts ...string) {
	var clean []string
	for _, part := range parts {
		if part = strings.Trim(part, " \t\n\x00"); part == "" {
			return
		}
		clean = append(clean, notInID.ReplaceAllString(part, "_"))
	}
	if id := prefix + strings.Join(clean, "_"); !slices.Contains(*l, id) {
		*l = append(*l, id)
	}
}

// ids follows the persistent storage rules of systemd and of sg3_utils.
func (b blockDevice) ids() (ids idList) {
	switch {
	case b.is("vd"):
		ids.add("virtio-", b.read("serial"))
	case b.is("mmcblk"):
		ids.add("mmc-", b.read("device/name"), b.read("device/serial"))
	case b.is("nvme"):
		ids.add("nvme-", b.read("device/model"), b.read("device/serial"))
		ids.add("nvme-", b.read("device/model"), b.read("device/serial"), b.read("nsid"))
		ids.add("nvme-", b.read("wwid"))
	default:
		model, serial := b.ataIdentity()
		ids.add("ata-", model, serial)
		b.addUSB(&ids)
		b.addSCSI(&ids)
	}
	return ids
}

// The kinds of designator in a SCSI device's identification page.
const designatorVendor, designatorT10, designatorEUI, designatorNAA = 0, 1, 2, 3

// designators returns those of a kind that stand for the disk itself, rather than for a port.
func (b blockDevice) designators(kind byte) (values []string) {
	page := rawAttribute(string(b), "device/vpd_pg83")
	if len(page) < 4 {
		return nil
	}
	for rest := page[4:]; len(rest) >= 4 && len(rest) >= 4+int(rest[3]); rest = rest[4+int(rest[3]):] {
		const association, kindMask, codeSet, codeBinary = 0x30, 0x0f, 0x0f, 1
		if rest[1]&association != 0 || rest[1]&kindMask != kind {
			continue
		}
		if value := rest[4:][:rest[3]]; rest[0]&codeSet == codeBinary {
			values = append(values, hex.EncodeToString(value))
		} else {
			values = append(values, string(value))
		}
	}
	return values
}

func (b blockDevice) addSCSI(ids *idList) {
	vendor, model := b.read("device/vendor"), b.read("device/model")
	for _, value := range b.designators(designatorNAA) {
		ids.add("wwn-0x", value)
		ids.add("scsi-3", value)
	}
	for _, value := range b.designators(designatorEUI) {
		ids.add("scsi-2", value)
	}
	for _, value := range b.designators(designatorT10) {
		ids.add("scsi-1", value)
	}
	for _, value := range b.designators(designatorVendor) {
		ids.add("scsi-0", vendor, model, value)
	}
	if page := rawAttribute(string(b), "device/vpd_pg80"); len(page) > 4 {
		ids.add("scsi-S", vendor, model, string(page[4:]))
	}
}

// ataIdentity returns the whole model and the serial number of an ATA disk, also one behind a SAS controller.
func (b blockDevice) ataIdentity() (model, serial string) {
	// The page holds the answer to IDENTIFY DEVICE, whose text is in words with their bytes swapped.
	const identifyAt = 60
	if page := rawAttribute(string(b), "device/vpd_pg89"); len(page) >= identifyAt+512 {
		text := func(firstWord, words int) string {
			var swapped []byte
			for word := range slices.Chunk(page[identifyAt+2*firstWord:][:2*words], 2) {
				swapped = binary.BigEndian.AppendUint16(swapped, le.Uint16(word))
			}
			return strings.Trim(string(swapped), " \x00")
		}
		return text(27, 20), text(10, 10)
	}
	for _, value := range b.designators(designatorT10) {
		if rest, ok := strings.CutPrefix(value, "ATA     "); ok && len(rest) == 60 {
			return strings.TrimSpace(rest[:40]), strings.TrimSpace(rest[40:])
		}
	}
	return "", ""
}

func (b blockDevice) addUSB(ids *idList) {
	for dir := string(b); onUSB.MatchString(dir); dir = filepath.Dir(dir) {
		if attribute(dir, "idVendor") == "" {
			continue
		}
		// The disk lies at HOST:CHANNEL:TARGET:LUN/block/NAME.
		address := strings.SplitN(filepath.Base(filepath.Dir(filepath.Dir(string(b)))), ":", 3)
		parts := slices.DeleteFunc([]string{b.read("device/vendor"), b.read("device/model"), attribute(dir, "serial")}, func(s string) bool { return s == "" })
		if len(parts) > 0 {
			parts[len(parts)-1] += "-" + address[len(address)-1]
			ids.add("usb-", parts...)
		}
		return
	}
}
