package installer

import (
	"context"
	"io"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/imaging"
)

const (
	// syncEvery bounds the page cache, and how far the reported progress runs ahead of the disk.
	syncEvery = 64 * mib
	// signatureReach is how far from the disk's end RAID and ZFS leave signatures. They count from the end of the last
	// partition too, which is where the new root will end once it has grown.
	signatureReach = 16 * mib
)

// target is the disk that is being overwritten.
type target struct {
	Disk
	file    *os.File
	written atomic.Int64
}

func checkRoom(disk Disk, image imaging.Image, seed int64) error {
	if need := roundUp(image.DiskSize, mib) + seed + tailSize; disk.Size < need {
		return fail(imaging.ReasonDiskTooSmall, "the disk is too small: it has %s (%d bytes), and the image with its seed and partition table needs %s (%d bytes)",
			formatSize(disk.Size), disk.Size, formatSize(need), need)
	}
	return nil
}

func openTarget(disk Disk) (*target, error) {
	// O_EXCL fails on a block device that is mounted or otherwise held.
	file, err := os.OpenFile(disk.Path, os.O_RDWR|unix.O_EXCL, 0)
	if err != nil {
		return nil, fail(imaging.ReasonNoDisk, "the disk cannot be opened for writing: %w", err)
	}
	if size, err := file.Seek(0, io.SeekEnd); err != nil || size != disk.Size {
		file.Close()
		return nil, fail(imaging.ReasonNoDisk, "%s no longer has the %d bytes that it had when the disks were listed", disk.Path, disk.Size)
	}
	return &target{Disk: disk, file: file}, nil
}

func (t *target) write(p []byte, offset int64) error {
	if _, err := t.file.WriteAt(p, offset); err != nil {
		return fail(imaging.ReasonWriteFailed, "at byte %d: %w", offset, err)
	}
	return nil
}

func (t *target) sync() error {
	if err := t.file.Sync(); err != nil {
		return &failure{imaging.ReasonWriteFailed, err}
	}
	_ = unix.Fadvise(int(t.file.Fd()), 0, 0, unix.FADV_DONTNEED) // Clean pages are reclaimed in any case.
	return nil
}

func (t *target) writeAndSync(p []byte, offset int64) error {
	if err := t.write(p, offset); err != nil {
		return err
	}
	return t.sync()
}

// destroyTables takes the backup GPT first, since firmware would restore the other copy from it.
func (t *target) destroyTables() error {
	if err := t.writeAndSync(make([]byte, tailSize), t.Size-tailSize); err != nil {
		return err
	}
	return t.writeAndSync(make([]byte, headSize), 0)
}

// fill writes and verifies all of the image but its head and its backup GPT.
func (t *target) fill(ctx context.Context, im *image) error {
	buffer := make([]byte, mib)
	for offset := int64(headSize); ctx.Err() == nil; {
		// Whole buffers keep the writes aligned, so that the kernel need not read the disk to complete a page.
		n, err := im.next(buffer)
		if err != nil {
			return err
		}
		chunk, old := buffer[:n], im.table.oldBackup
		if from, to := max(old.start-offset, 0), min(old.end()-offset, int64(n)); from < to {
			clear(chunk[from:to])
		}
		if err := t.write(chunk, offset); err != nil {
			return err
		}
		// The disk works while the next chunk is inflated. The sync tells how that went.
		_ = unix.SyncFileRange(int(t.file.Fd()), offset, int64(n), unix.SYNC_FILE_RANGE_WRITE)
		offset += int64(n)
		t.written.Store(offset)
		if n < len(buffer) {
			return nil
		}
		if offset%syncEvery == 0 {
			if err := t.sync(); err != nil {
				return err
			}
		}
	}
	return context.Cause(ctx)
}

// clearSignatures zeroes what lies between the image and the tail, as far as signatureReach.
func (t *target) clearSignatures(imageSize int64) error {
	from := max(imageSize, t.Size/mib*mib-signatureReach)
	return t.write(make([]byte, t.Size-tailSize-from), from)
}

// writeTable ends with the first sector, without which neither firmware nor Linux accepts a table.
func (t *target) writeTable(table *table) error {
	backup := table.stretch(t.Size)
	if err := t.write(backup, t.Size/table.sectorSize*table.sectorSize-int64(len(backup))); err != nil {
		return err
	}
	if err := t.writeAndSync(table.head[table.sectorSize:], table.sectorSize); err != nil {
		return err
	}
	return t.writeAndSync(table.head[:table.sectorSize], 0)
}
