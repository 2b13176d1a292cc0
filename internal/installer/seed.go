package installer

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem"
	"github.com/diskfs/go-diskfs/filesystem/fat12"
	"github.com/diskfs/go-diskfs/filesystem/fat32"
	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/imaging"
)

const seedLabel = "CIDATA"

// seedRoom is the size of a partition for so many bytes of files.
func seedRoom(content int64) int64 {
	return roundUp(content, mib) + mib
}

// prepareSeed does all that can be done while the disk is whole, and returns the step that follows the image.
func prepareSeed(seed imaging.Seed, plan imaging.Plan, home ignitionHome, table *table, t *target) (plant func() error, err error) {
	if plan.Ignition && len(seed.Ignition) > 0 {
		return func() error { return home.plant(t, seed.Ignition) }, nil
	}
	if plan.Ignition || len(seed.NoCloud) == 0 {
		return nil, errors.New("the seed is not of the kind that the plan announced; use the netboot image of the controller's release")
	}
	var content int64
	for _, f := range seed.NoCloud {
		content += int64(len(f.Content))
	}
	// The user's data may have grown since the plan was made.
	size := seedRoom(max(content, plan.SeedSize))
	if err := checkRoom(t.Disk, plan.Image, size); err != nil {
		return nil, err
	}
	volume, err := noCloudVolume(seed.NoCloud, size, table.sectorSize)
	if err != nil {
		return nil, fmt.Errorf("making the %s volume: %w", seedLabel, err)
	}
	place := table.addSeed(size, t.Size)
	if place.start < plan.Image.DiskSize {
		return nil, fail(imaging.ReasonImageUnusable, "an MBR cannot reach a seed behind an image of %s; use a GPT", formatSize(plan.Image.DiskSize))
	}
	return func() error { return t.write(volume, place.start) }, nil
}

// noCloudVolume returns a FAT file system that holds the files.
func noCloudVolume(files []imaging.File, size, sectorSize int64) ([]byte, error) {
	fd, err := unix.MemfdCreate(seedLabel, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	memory := os.NewFile(uintptr(fd), seedLabel)
	defer memory.Close()
	if err := memory.Truncate(size); err != nil {
		return nil, err
	}
	var fat filesystem.FileSystem
	if sectorSize == 512 {
		fat, err = fat12.Create(file.New(memory, false), size, 0, sectorSize, seedLabel, false)
	} else {
		// Linux mounts no FAT with smaller sectors than the disk's, and the library has larger ones only for FAT32.
		fat, err = fat32.Create(file.New(memory, false), size, 0, sectorSize, seedLabel, false)
	}
	if err != nil {
		return nil, err
	}
	for _, f := range files {
		out, err := fat.OpenFile("/"+f.Name, os.O_CREATE|os.O_RDWR)
		if err == nil && len(f.Content) > 0 {
			_, err = out.Write(f.Content)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.Name, err)
		}
	}
	return io.ReadAll(io.NewSectionReader(memory, 0, size))
}
