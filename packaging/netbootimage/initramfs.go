package netbootimage

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/cavaliergopher/cpio"
	"github.com/klauspost/compress/zstd"

	"github.com/berth-project/berth/internal/parts"
)

// readInstaller refuses a program that the kernel could not start, which would show only as a panic on a host.
func readInstaller(path string, p platform) ([]byte, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the installer: %w", err)
	}
	program, err := elf.NewFile(bytes.NewReader(content))
	if err != nil || program.Machine != p.machine ||
		slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return nil, fmt.Errorf("%s is not a static program for %s; build it with CGO_ENABLED=0 GOOS=linux GOARCH=%[2]s", path, p.name)
	}
	return content, nil
}

// initramfs joins archives, which the kernel unpacks in turn. The drivers' one is made only once.
func (t tree) initramfs(ctx context.Context, installer []byte) ([]byte, error) {
	const name = "drivers.cpio.zst"
	recipe := fmt.Sprintf("zstd %q %q %q %q", t.root, t.wanted(), unwantedModules, firmwareFolders)
	dir, err := parts.Cached("netboot-drivers", recipe, func(dir string) error {
		files, err := t.drivers(ctx)
		if err != nil {
			return err
		}
		archive, err := pack(files, 0o644, zstd.SpeedBestCompression)
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, name), archive, 0o644)
	})
	if err != nil {
		return nil, err
	}
	drivers, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		return nil, err
	}
	program, err := pack(map[string][]byte{"init": installer}, 0o755, zstd.SpeedBetterCompression)
	return slices.Concat(devices(), drivers, program), err
}

// devices returns what /init needs before it can mount anything: a Go program ends at once on a host that has no
// console, unless it finds /dev/null. The cpio package cannot write a device's numbers.
func devices() (archive []byte) {
	for _, d := range []struct {
		name         string
		mode         int
		major, minor int
	}{
		{"dev", cpio.TypeDir | 0o755, 0, 0},
		{"dev/console", cpio.TypeChar | 0o600, 5, 1},
		{"dev/null", cpio.TypeChar | 0o666, 1, 3},
		{"TRAILER!!!", 0, 0, 0},
	} {
		archive = append(archive, "070701"...)
		// Inode, mode, owner, group, links, time, size, the device that holds it, its own numbers, name size, checksum.
		for _, field := range []int{0, d.mode, 0, 0, 1, 0, 0, 0, 0, d.major, d.minor, len(d.name) + 1, 0} {
			archive = fmt.Appendf(archive, "%08X", field)
		}
		archive = append(archive, d.name...)
		archive = append(archive, make([]byte, 4-len(archive)%4)...)
	}
	return archive
}

// pack returns an archive of files and their folders. Of the forms that the kernel reads, zstd is small and quick.
func pack(files map[string][]byte, mode cpio.FileMode, level zstd.EncoderLevel) ([]byte, error) {
	modes := map[string]cpio.FileMode{}
	for name := range files {
		modes[name] = cpio.TypeReg | mode
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			modes[dir] = cpio.TypeDir | 0o755
		}
	}
	var packed bytes.Buffer
	encoder, err := zstd.NewWriter(&packed, zstd.WithEncoderLevel(level))
	if err != nil {
		return nil, err
	}
	archive := cpio.NewWriter(encoder)
	for _, name := range slices.Sorted(maps.Keys(modes)) {
		header := &cpio.Header{Name: name, Mode: modes[name], Size: int64(len(files[name])), ModTime: parts.Epoch}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(files[name]); err != nil {
			return nil, err
		}
	}
	err = errors.Join(archive.Close(), encoder.Close())
	return packed.Bytes(), err
}
