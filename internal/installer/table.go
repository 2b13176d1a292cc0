package installer

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"unicode/utf16"

	"github.com/berth-project/berth/internal/imaging"
)

const (
	mib = 1 << 20
	// headSize is the start of the image, which holds the partition table and is written last.
	headSize = mib
	// tailSize is the end of the disk, kept for the backup GPT.
	tailSize = mib
)

// Offsets and values in an MBR, in a GPT's header and in a GPT's entry, from chapter 5 of the UEFI specification.
const (
	mbrDiskID, mbrEntries, mbrEntrySize, mbrMagic     = 440, 446, 16, 510
	mbrType, mbrFirst, mbrCount                       = 4, 8, 12
	mbrTypeFAT12, mbrTypeProtective, mbrTypeESP       = 0x01, 0xee, 0xef
	mbrLimit                                          = 512 << 32
	gptSize, gptCRC, gptSelf, gptOther, gptLastUsable = 12, 16, 24, 32, 48
	gptEntries, gptCount, gptEntrySize, gptEntriesCRC = 72, 80, 84, 88
	entryID, entryFirst, entryLast, entryName         = 16, 32, 40, 56

	// Partition types, in the order of their bytes on a disk.
	gptTypeESP  = "\x28\x73\x2a\xc1\x1f\xf8\xd2\x11\xba\x4b\x00\xa0\xc9\x3e\xc9\x3b"
	gptTypeData = "\xa2\xa0\xd0\xeb\xe5\xb9\x33\x44\x87\xc0\x68\xb6\xb7\x26\x99\xc7"
)

var le = binary.LittleEndian

// extent is a range of bytes on a disk.
type extent struct{ start, size int64 }

func (e extent) end() int64 { return e.start + e.size }

type partition struct {
	extent
	number int
	esp    bool
	// id is the partition's GUID, or the ID of a disk with an MBR.
	id []byte
}

// table is an image's partition table. It is patched in place rather than written anew by a library, because images
// depend on what that would lose: boot code, a hybrid MBR, gaps in the numbering, the disk's GUID.
type table struct {
	head       []byte
	sectorSize int64
	partitions []partition
	// header and entries are the GPT's parts of head, or nil.
	header, entries []byte
	// free is the first unused entry in head, or nil.
	free []byte
	// oldBackup is where the image has its backup GPT.
	oldBackup extent
}

func parseTable(head []byte, imageSize int64) (*table, error) {
	if string(head[mbrMagic:mbrMagic+2]) != "\x55\xaa" {
		return nil, errors.New("the image has no partition table; it must be a whole disk in raw form, not qcow2, a tar file or one file system")
	}
	t := &table{head: head, sectorSize: 512}
	parse := t.parseMBR
	if slices.ContainsFunc(t.mbr(), func(entry []byte) bool { return entry[mbrType] == mbrTypeProtective }) {
		parse = t.parseGPT
	}
	if err := parse(imageSize); err != nil {
		return nil, err
	}
	if len(t.partitions) == 0 {
		return nil, errors.New("the image has no partitions")
	}
	return t, nil
}

func (t *table) mbr() [][]byte {
	return slices.Collect(slices.Chunk(t.head[mbrEntries:mbrMagic], mbrEntrySize))
}

// note records a partition that lies from sector first to sector last.
func (t *table) note(p partition, first, last uint64, imageSize int64) error {
	if first > last || last >= uint64(imageSize/t.sectorSize) {
		return fmt.Errorf("the image is cut short: its partition %d ends beyond its %d bytes", p.number, imageSize)
	}
	p.extent = extent{int64(first) * t.sectorSize, int64(last-first+1) * t.sectorSize}
	t.partitions = append(t.partitions, p)
	return nil
}

func (t *table) parseMBR(imageSize int64) error {
	for i, entry := range t.mbr() {
		first, count := uint64(le.Uint32(entry[mbrFirst:])), uint64(le.Uint32(entry[mbrCount:]))
		if count > 0 {
			p := partition{number: i + 1, esp: entry[mbrType] == mbrTypeESP, id: t.head[mbrDiskID : mbrDiskID+4]}
			if err := t.note(p, first, first+count-1, imageSize); err != nil {
				return err
			}
		} else if t.free == nil {
			t.free = entry
		}
	}
	return nil
}

func (t *table) parseGPT(imageSize int64) error {
	damaged := errors.New("the image's GPT is damaged, or does not lie within its first MiB")
	if !bytes.HasPrefix(t.head[512:], []byte("EFI PART")) {
		t.sectorSize = 4096
	}
	sector := t.head[t.sectorSize : 2*t.sectorSize]
	size := int64(le.Uint32(sector[gptSize:]))
	if !bytes.HasPrefix(sector, []byte("EFI PART")) || size < gptEntriesCRC+4 || size > t.sectorSize {
		return damaged
	}
	t.header = sector[:size]
	at, entrySize := le.Uint64(t.header[gptEntries:]), uint64(le.Uint32(t.header[gptEntrySize:]))
	length := uint64(le.Uint32(t.header[gptCount:])) * entrySize
	if at < 2 || at > headSize || entrySize < 128 || length > headSize || at*uint64(t.sectorSize)+length > headSize {
		return damaged
	}
	t.entries = t.head[at*uint64(t.sectorSize):][:length]
	sealed := slices.Clone(t.header)
	if t.seal(sealed); !bytes.Equal(sealed, t.header) {
		return damaged
	}

	var used int64
	for i, entry := range slices.Collect(slices.Chunk(t.entries, int(entrySize))) {
		if kind := entry[:entryID]; !bytes.Equal(kind, make([]byte, entryID)) {
			p := partition{number: i + 1, esp: string(kind) == gptTypeESP, id: entry[entryID:entryFirst]}
			if err := t.note(p, le.Uint64(entry[entryFirst:]), le.Uint64(entry[entryLast:]), imageSize); err != nil {
				return err
			}
			used = max(used, t.partitions[len(t.partitions)-1].end())
		} else if t.free == nil {
			t.free = entry
		}
	}
	if other := le.Uint64(t.header[gptOther:]); other < uint64(imageSize/t.sectorSize) {
		end := int64(other+1) * t.sectorSize
		start := max(used, end-t.backupSize())
		t.oldBackup = extent{start, max(0, end-start)}
	}
	return nil
}

func (t *table) backupSize() int64 {
	return roundUp(int64(len(t.entries)), t.sectorSize) + t.sectorSize
}

// seal sets the checksums in a GPT's header.
func (t *table) seal(header []byte) {
	le.PutUint32(header[gptEntriesCRC:], crc32.ChecksumIEEE(t.entries))
	le.PutUint32(header[gptCRC:], 0)
	le.PutUint32(header[gptCRC:], crc32.ChecksumIEEE(header))
}

// suits checks that the table can serve on the disk.
func (t *table) suits(disk Disk, needsEntry bool) error {
	if t.sectorSize != disk.sectorSize() {
		return fail(imaging.ReasonImageUnusable, "the image is made for sectors of %d bytes, but those of %s have %d; use an image for that size",
			t.sectorSize, disk.Path, disk.sectorSize())
	}
	if needsEntry && t.free == nil {
		return fail(imaging.ReasonImageUnusable, "the image's partition table has no free entry for cloud-init's seed")
	}
	return nil
}

// addSeed adds a partition as near to the disk's end as the table can reach, so that the root can grow up to it.
func (t *table) addSeed(size, diskSize int64) extent {
	if t.header == nil {
		diskSize = min(diskSize, mbrLimit)
	}
	place := extent{diskSize/mib*mib - tailSize - size, size}
	first, count := place.start/t.sectorSize, size/t.sectorSize
	clear(t.free)
	if t.header == nil {
		const beyondCHS = "\xfe\xff\xff"
		copy(t.free[1:], beyondCHS)
		t.free[mbrType] = mbrTypeFAT12
		copy(t.free[mbrType+1:], beyondCHS)
		le.PutUint32(t.free[mbrFirst:], uint32(first))
		le.PutUint32(t.free[mbrCount:], uint32(count))
		return place
	}
	copy(t.free, gptTypeData)
	id := t.free[entryID:entryFirst]
	rand.Read(id)
	id[7], id[8] = id[7]&0x0f|0x40, id[8]&0x3f|0x80 // A GUID of version 4.
	le.PutUint64(t.free[entryFirst:], uint64(first))
	le.PutUint64(t.free[entryLast:], uint64(first+count-1))
	copy(t.free[entryName:], wide(seedLabel))
	return place
}

// stretch makes a GPT span the disk, and returns the backup that belongs at the disk's very end. An MBR has none.
func (t *table) stretch(diskSize int64) (backup []byte) {
	if t.header == nil {
		return nil
	}
	last := uint64(diskSize/t.sectorSize - 1)
	backupAt := last + 1 - uint64(t.backupSize()/t.sectorSize)
	le.PutUint64(t.header[gptOther:], last)
	le.PutUint64(t.header[gptLastUsable:], backupAt-1)
	t.seal(t.header)
	// A hybrid MBR has further entries, and stays as it is.
	if used := slices.DeleteFunc(t.mbr(), func(entry []byte) bool { return entry[mbrType] == 0 }); len(used) == 1 {
		le.PutUint32(used[0][mbrCount:], uint32(min(last, 1<<32-1)))
	}

	backup = make([]byte, t.backupSize())
	copy(backup, t.entries)
	header := backup[int64(len(backup))-t.sectorSize:][:len(t.header)]
	copy(header, t.header)
	le.PutUint64(header[gptSelf:], last)
	le.PutUint64(header[gptOther:], 1)
	le.PutUint64(header[gptEntries:], backupAt)
	t.seal(header)
	return backup
}

// wide encodes text as UEFI does, with a NUL at its end.
func wide(text string) (encoded []byte) {
	for _, unit := range utf16.Encode([]rune(text + "\x00")) {
		encoded = le.AppendUint16(encoded, unit)
	}
	return encoded
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }
