package bootimage

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/berth-project/berth/internal/imaging"
)

const (
	// maxDiskSize bounds the time that one image can take to inflate.
	maxDiskSize = 1 << 40
	// headSize takes in a GPT's header on a disk with sectors of 4 KiB.
	headSize  = 8 << 10
	gzipMagic = "\x1f\x8b\x08"
	convert   = "convert it with `qemu-img convert -O raw IMAGE disk.img && gzip disk.img`"
	repack    = "unpack it, and compress the raw disk once, with gzip"
)

// mistakes are what people pack in place of a raw disk.
var mistakes = []struct {
	offset              int
	magic, what, remedy string
}{
	{0, "QFI\xfb", "a qcow2 image", convert},
	{0, "KDMV", "a VMDK image", convert},
	{0, "vhdxfile", "a VHDX image", convert},
	{0, "conectix", "a VHD image", convert},
	{0, "\xfd7zXZ\x00", "an xz stream", repack},
	{0, "\x28\xb5\x2f\xfd", "a zstd stream", repack},
	{0, "BZh", "a bzip2 stream", repack},
	{0, gzipMagic, "a second gzip stream", repack},
	{257, "ustar", "a tar archive", repack},
}

// inspect reads a disk's gzip stream to its end, so that no host loses its disk to one that is damaged.
func inspect(ctx context.Context, path string, limit int64) (imaging.Image, error) {
	f, err := os.Open(path)
	if err != nil {
		return imaging.Image{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return imaging.Image{}, err
	}
	defer context.AfterFunc(ctx, func() { f.Close() })()
	sum := sha256.New()
	size, err := inflate(bufio.NewReaderSize(io.TeeReader(f, sum), 64<<10), limit)
	if _, local := errors.AsType[*fs.PathError](err); err != nil && !local {
		err = fmt.Errorf("%w: /disk/%s %w", ErrInvalid, diskFile, err)
	}
	return imaging.Image{Size: info.Size(), SHA256: hex.EncodeToString(sum.Sum(nil)), DiskSize: size}, err
}

// inflate returns the disk's size. Its errors continue a sentence that starts with the file's name.
func inflate(stream *bufio.Reader, limit int64) (int64, error) {
	if head, _ := stream.Peek(headSize); !strings.HasPrefix(string(head), gzipMagic) {
		return 0, notDisk(head, "is not compressed with gzip; compress the raw disk with `gzip disk.img`")
	}
	unzipped, err := gzip.NewReader(stream)
	if err != nil {
		return 0, damaged(err)
	}
	disk := bufio.NewReaderSize(unzipped, headSize)
	head, err := disk.Peek(headSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, damaged(err)
	}
	needed := extent(head)
	if needed == 0 {
		return 0, notDisk(head, "does not start with a GPT or an MBR that has a partition; it must be a whole disk, not one file system")
	}
	size, err := io.Copy(io.Discard, io.LimitReader(disk, limit+1))
	switch {
	case err != nil:
		return 0, damaged(err)
	case size > limit:
		return 0, fmt.Errorf("inflates to more than the limit of %s; shrink the disk, and let the OS grow it at its first boot", readable(limit))
	case uint64(size) < needed:
		return 0, fmt.Errorf("inflates to %d bytes, but its partition table is for %d; it was cut short before it was compressed", size, needed)
	}
	return size, nil
}

func damaged(cause error) error {
	return fmt.Errorf("is damaged or cut short (%w); check it with `gzip -t`, and build the image again", cause)
}

func notDisk(head []byte, otherwise string) error {
	for _, m := range mistakes {
		if has(head, m.offset, m.magic) {
			return fmt.Errorf("holds %s, not a raw disk; %s", m.what, m.remedy)
		}
	}
	return errors.New(otherwise)
}

func has(head []byte, offset int, magic string) bool {
	return len(head) > offset && strings.HasPrefix(string(head[offset:]), magic)
}

// extent returns the least size of a disk that starts with head, or 0 if that has no partition table.
func extent(head []byte) (size uint64) {
	const (
		gptBackup                     = 32
		mbrEntries, mbrEnd, entrySize = 446, 510, 16
		protective                    = 0xee
	)
	if len(head) < headSize {
		return 0
	}
	for _, sector := range []int{512, 4096} {
		if has(head, sector, "EFI PART") {
			last := min(binary.LittleEndian.Uint64(head[sector+gptBackup:]), 1<<50)
			return (last + 1) * uint64(sector)
		}
	}
	if !has(head, mbrEnd, "\x55\xaa") {
		return 0
	}
	for at := mbrEntries; at < mbrEnd; at += entrySize {
		status, kind := head[at], head[at+4]
		first, count := binary.LittleEndian.Uint32(head[at+8:]), binary.LittleEndian.Uint32(head[at+12:])
		// A FAT file system has the same signature, with code or text in place of the entries.
		if status&0x7f != 0 || kind == protective {
			return 0
		}
		if kind != 0 {
			size = max(size, (uint64(first)+uint64(count))*512)
		}
	}
	return size
}
