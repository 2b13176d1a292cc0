package netboot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/diskfs/go-diskfs/backend"
	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/fat16"
	"github.com/diskfs/go-diskfs/filesystem/iso9660"

	"github.com/berth-project/berth/internal/durable"
)

const (
	sector = 2048
	// configSize holds the longest command line, with each of its bytes quoted.
	configSize = 8 * sector
	// pointerAt is where the ISO says where its grub.cfg is: at the end of the system area, which ISO 9660 leaves free.
	pointerAt = 16*sector - 8
	// maxBootImage is the most that El Torito can describe.
	maxBootImage = 0xffff * 512
	// tail is for drives that read ahead, and fail if that takes them past the end.
	tail = 150 * sector
	// marker opens the placeholder. Cached ISOs outlive a release, so it never changes.
	marker = "# Each boot's configuration is laid over this file.\n"
)

// placeholder is the grub.cfg of the base ISO, which by itself installs nothing.
var placeholder = padded(append([]byte(marker), leaveConfig...))

func padded(config []byte) []byte {
	return append(config, bytes.Repeat([]byte{'\n'}, configSize-len(config))...)
}

// BuildISO makes the base ISO of the netboot image in dir. It boots under UEFI, as a CD or by HTTP. The file appears
// whole or not at all. It takes about 10 MiB more than the kernel and the initrd, and 10 MiB beside it meanwhile.
func BuildISO(dir, architecture, path string) error {
	if _, known := loaders[architecture]; !known {
		return fmt.Errorf("there is no boot loader for the architecture %q; use amd64 or arm64", architecture)
	}
	if _, err := imageArguments(dir); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(path), ".iso-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	tree, built := filepath.Join(work, "tree"), filepath.Join(work, "iso")
	if err := fillTree(tree, dir, architecture); err != nil {
		return fmt.Errorf("gathering the files of the ISO: %w", err)
	}
	if err := writeISO(built, tree); err != nil {
		return fmt.Errorf("writing the ISO: %w", err)
	}
	return durable.Rename(built, path)
}

func fillTree(tree, dir, architecture string) error {
	// Debian's GRUB for CDs knows its medium by .disk/info.
	for name, data := range map[string][]byte{".disk/info": []byte("Berth installer\n"), "boot/grub/" + configName: placeholder} {
		name = filepath.Join(tree, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(name, data, 0o644); err != nil {
			return err
		}
	}
	for _, name := range []string{kernelFile, initrdFile} {
		if info, err := os.Lstat(filepath.Join(dir, name)); err == nil && info.Mode().IsRegular() && os.Link(filepath.Join(dir, name), filepath.Join(tree, name)) == nil {
			continue
		}
		if err := copyFile(dir, name, func() (io.WriteCloser, error) { return os.Create(filepath.Join(tree, name)) }); err != nil {
			return err
		}
	}
	return writeBootImage(filepath.Join(tree, "efi.img"), dir, architecture)
}

func copyFile(dir, name string, create func() (io.WriteCloser, error)) error {
	from, err := os.OpenInRoot(dir, name)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := create()
	if err != nil {
		return err
	}
	// The FAT writer walks a file's clusters anew at each write, so the writes are large.
	_, err = io.CopyBuffer(to, struct{ io.Reader }{from}, make([]byte, 1<<20))
	return errors.Join(err, to.Close())
}

// writeBootImage makes the FAT volume in which the firmware looks for its loader.
func writeBootImage(path, dir, architecture string) error {
	loader := loaders[architecture]
	files := map[string]string{loader.first: shimFile, loader.second: cdGRUBFile}
	if _, err := os.Stat(filepath.Join(dir, shimFile)); errors.Is(err, fs.ErrNotExist) {
		files = map[string]string{loader.first: cdGRUBFile}
	}
	size := int64(1 << 20)
	for _, name := range files {
		info, err := os.Stat(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		size += info.Size()
	}
	// With fewer clusters than this gives, firmware would take the volume for FAT12.
	if size = max(size&^(sector-1), 9<<20); size > maxBootImage {
		return fmt.Errorf("%s and %s take more than 30 MiB, which is all that a CD can boot from", shimFile, cdGRUBFile)
	}
	storage, err := file.CreateFromPath(path, size)
	if err != nil {
		return err
	}
	defer storage.Close()
	volume, err := fat16.Create(storage, size, 0, 512, "BERTH", true)
	if err != nil {
		return err
	}
	if err := volume.Mkdir("/EFI/BOOT"); err != nil {
		return err
	}
	for as, name := range files {
		if err := copyFile(dir, name, func() (io.WriteCloser, error) { return volume.OpenFile("/EFI/BOOT/"+as, os.O_CREATE|os.O_RDWR) }); err != nil {
			return err
		}
	}
	f, err := storage.Writable()
	if err != nil {
		return err
	}
	return freeFirstCluster(f)
}

// freeFirstCluster takes back cluster 2, which the FAT writer sets aside for the root folder as though the volume were
// FAT32. In FAT16 the root lies outside the clusters, so that one would belong to nothing.
func freeFirstCluster(volume backend.WritableFile) error {
	boot := make([]byte, 512)
	if _, err := volume.ReadAt(boot, 0); err != nil {
		return err
	}
	reserved, tables, each := int64(binary.LittleEndian.Uint16(boot[14:])), int64(boot[16]), int64(binary.LittleEndian.Uint16(boot[22:]))
	for i := range tables {
		if _, err := volume.WriteAt([]byte{0, 0}, (reserved+i*each)*512+2*2); err != nil {
			return err
		}
	}
	return nil
}

func writeISO(path, tree string) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	defer f.Close()
	volume, err := iso9660.Create(file.New(f, false), 0, 0, sector, tree)
	if err != nil {
		return err
	}
	err = volume.Finalize(iso9660.FinalizeOptions{
		RockRidge: true, VolumeIdentifier: "BERTH_INSTALLER",
		ElTorito: &iso9660.ElTorito{Entries: []*iso9660.ElToritoEntry{{Platform: iso9660.EFI, Emulation: iso9660.NoEmulation, BootFile: "/efi.img"}}},
	})
	if err != nil {
		return err
	}
	end, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if err := f.Truncate(end + tail); err != nil {
		return err
	}
	for at := int64(0); at < end; at += sector {
		if holdsPlaceholder(f, at) {
			_, err := f.WriteAt(binary.BigEndian.AppendUint64(nil, uint64(at)), pointerAt)
			return errors.Join(err, f.Sync())
		}
	}
	return fmt.Errorf("%s is not in it", configName)
}

func holdsPlaceholder(iso io.ReaderAt, at int64) bool {
	found := make([]byte, len(marker))
	_, err := iso.ReadAt(found, at)
	return err == nil && string(found) == marker
}

// openISO gives the base ISO with the boot's grub.cfg in it.
func openISO(b Boot) (content, error) {
	config, err := grubConfig(b, "/")
	if err != nil {
		return content{}, err
	}
	c, err := whole(os.Open(b.ISO))
	if err != nil {
		return c, err
	}
	var at int64
	if binary.Read(io.NewSectionReader(c, pointerAt, 8), binary.BigEndian, &at) != nil || !holdsPlaceholder(c, at) {
		c.close()
		return content{}, fmt.Errorf("%s is damaged: it has no place for %s", b.ISO, configName)
	}
	c.ReaderAt = overlay{c.ReaderAt, at, padded(config)}
	return c, nil
}

// overlay reads as its base does, but for a patch.
type overlay struct {
	base  io.ReaderAt
	at    int64
	patch []byte
}

func (o overlay) ReadAt(p []byte, offset int64) (int, error) {
	n, err := o.base.ReadAt(p, offset)
	if from, to := max(offset, o.at), min(offset+int64(n), o.at+int64(len(o.patch))); from < to {
		copy(p[from-offset:to-offset], o.patch[from-o.at:])
	}
	return n, err
}
