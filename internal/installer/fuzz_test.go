package installer

import (
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/isolated"
)

// FuzzPartitionTable sets the GPT's checksums itself, which no mutation would get right.
func FuzzPartitionTable(f *testing.F) {
	entry := func(kind byte, first, count uint32) []byte {
		return le.AppendUint32(le.AppendUint32([]byte{0, 0, 0, 0, kind, 0, 0, 0}, first), count)
	}
	header := append([]byte("EFI PART"), make([]byte, 84)...)
	for at, value := range map[int]uint32{gptSize: 92, gptOther: 16383, gptEntries: 2, gptCount: 4, gptEntrySize: 128} {
		le.PutUint32(header[at:], value)
	}
	esp := le.AppendUint64(le.AppendUint64([]byte(gptTypeESP+gptTypeData), 2048), 4095)
	f.Add(entry(mbrTypeESP, 2048, 2048), []byte{}, []byte{}, false)
	f.Add(entry(mbrTypeProtective, 1, 16383), header, esp, false)
	f.Add(entry(mbrTypeProtective, 1, 16383), header, esp, true)
	head := make([]byte, headSize)
	f.Fuzz(func(t *testing.T, mbr, header, entries []byte, largeSectors bool) {
		const imageSize, diskSize = 64 * mib, 1024 * mib
		sector := map[bool]int{false: 512, true: 4096}[largeSectors]
		clear(head)
		copy(head[mbrEntries:mbrMagic], mbr)
		copy(head[mbrMagic:], "\x55\xaa")
		copy(head[sector:2*sector], header)
		copy(head[2*sector:], entries)
		gpt := head[sector:]
		size, length := le.Uint32(gpt[gptSize:]), uint64(le.Uint32(gpt[gptCount:]))*uint64(le.Uint32(gpt[gptEntrySize:]))
		if size <= uint32(sector) && length <= 64<<10 {
			le.PutUint32(gpt[gptEntriesCRC:], crc32.ChecksumIEEE(head[2*sector:][:length]))
			le.PutUint32(gpt[gptCRC:], 0)
			le.PutUint32(gpt[gptCRC:], crc32.ChecksumIEEE(gpt[:size]))
		}
		table, err := parseTable(head, imageSize)
		if err != nil {
			return
		}
		want := []extent{table.oldBackup}
		for _, p := range table.partitions {
			want = append(want, p.extent)
		}
		if slices.ContainsFunc(want, func(e extent) bool { return e.start < 0 || e.size < 0 || e.end() > imageSize }) {
			t.Fatalf("%v is not within the image", want)
		}
		if want = want[1:]; table.free != nil {
			want = append(want, table.addSeed(mib, diskSize))
		}
		table.stretch(diskSize)
		written, err := parseTable(head, diskSize)
		if err != nil || len(written.partitions) != len(want) ||
			slices.ContainsFunc(written.partitions, func(p partition) bool { return !slices.Contains(want, p.extent) }) {
			t.Errorf("the table that goes to the disk does not hold just %v (%v)", want, err)
		}
	})
}

// FuzzHardware covers what disks, the firmware and the kernel's module lists say.
func FuzzHardware(f *testing.F) {
	f.Add([]byte("\x00\x83\x00\x0c\x01\x03\x00\x08\x50\x00\xc5\x00\x01\x02\x03\x04\x02\x01\x00\x03a/b"), "kernel/a.ko.xz: kernel/b.ko\nkernel/b.ko:\n")
	f.Add(append([]byte("\x07\x00\x00\x00\x01\x00\x00\x00\x00\x00"), wide(bootEntryName)...), "a.ko: a.ko\nsoftdep a pre: b post: a\nalias pci:v*d[01] a\n")
	jail := isolated.NewJail(f)
	f.Fuzz(func(t *testing.T, page []byte, list string) {
		jail.Enter(t)
		put := func(content []byte, names ...string) {
			for _, name := range names {
				check(t, os.MkdirAll(filepath.Dir(name), 0o700))
				check(t, os.WriteFile(name, content, 0o600))
			}
		}
		put(page, "/sda/device/vpd_pg80", "/sda/device/vpd_pg83", "/sda/device/vpd_pg89", "/sda/device/vendor", "/sda/device/model")
		for _, id := range blockDevice("/sda").ids() {
			if strings.ContainsAny(id, "/ \n\x00\x1b") {
				t.Errorf("%q cannot be a name in /dev/disk/by-id", id)
			}
		}

		vars := efiVars("/efi")
		put(page, vars.path("BootOrder"), vars.path("Boot0000"))
		check(t, addBootEntry("/efi", &table{sectorSize: 512, partitions: []partition{{esp: true}}}))
		if order, next := must(vars.read("BootOrder")), must(vars.read("BootNext")); len(order)%2 != 0 || !slices.Equal(order[:2], next) {
			t.Errorf("the boot order is %x, and the new entry %x", order, next)
		}

		put([]byte(list), "/lib/modules.dep", "/lib/modules.alias", "/lib/modules.softdep")
		modules, inserted := must(readModules("/lib", list)), 0
		modules.insert = func(string, string) error { inserted++; return nil }
		for word := range strings.FieldsSeq(list + " a") {
			check(t, modules.load(word))
		}
		if inserted > len(modules.byName) {
			t.Errorf("%d modules took %d loads", len(modules.byName), inserted)
		}
	})
}
