package installer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/imaging"
)

// ignitionPaths says, by the label of a file system, where on it an OS looks for its config.
var ignitionPaths = map[string]string{
	"boot": "ignition/config.ign", // Fedora CoreOS
	"OEM":  "config.ign",          // Flatcar
}

// superblocks says where, from the start of a partition, each kind of file system has its magic and its label.
var superblocks = []struct {
	kind, magic                 string
	magicAt, labelAt, labelSize int
}{
	{"ext4", "\x53\xef", 0x438, 0x478, 16},
	{"btrfs", "_BHRfS_M", 0x10040, 0x1012b, 256},
}

const probeSize = 68 << 10

// ignitionHome is the file system of an image that takes the config.
type ignitionHome struct {
	extent
	kind, path string
}

// findIgnitionHome reads the image as far as it must, and writes nothing.
func (in installation) findIgnitionHome(ctx context.Context, want imaging.Image) (ignitionHome, error) {
	im, err := openImage(ctx, in.server, want)
	if err != nil {
		return ignitionHome{}, err
	}
	defer im.close()
	buffer := make([]byte, probeSize)
	for _, p := range slices.SortedFunc(slices.Values(im.table.partitions), func(a, b partition) int { return cmp.Compare(a.start, b.start) }) {
		if p.start < im.position || p.size < probeSize {
			continue
		}
		for im.position < p.start && err == nil {
			_, err = im.next(buffer[:min(probeSize, p.start-im.position)])
		}
		if err == nil {
			_, err = im.next(buffer)
		}
		if err != nil {
			return ignitionHome{}, err
		}
		for _, s := range superblocks {
			label, _, _ := bytes.Cut(buffer[s.labelAt:][:s.labelSize], []byte{0})
			if path := ignitionPaths[string(label)]; path != "" && bytes.HasPrefix(buffer[s.magicAt:], []byte(s.magic)) {
				return ignitionHome{p.extent, s.kind, path}, in.loadModules("loop", s.kind)
			}
		}
	}
	return ignitionHome{}, fail(imaging.ReasonImageUnusable,
		"the image has no place for an Ignition config: no ext4 or btrfs file system is labelled boot (Fedora CoreOS) or OEM (Flatcar)")
}

func (in installation) loadModules(names ...string) error {
	if in.host.LoadModule == nil {
		return nil
	}
	for _, name := range names {
		if err := in.host.LoadModule(name); err != nil {
			return fmt.Errorf("the netboot image cannot write an Ignition config: %w", err)
		}
	}
	return nil
}

// plant mounts the file system through a loop device, since the disk has no partition table yet.
func (h ignitionHome) plant(t *target, config []byte) error {
	loop, err := attachLoop(t, h.extent)
	if err != nil {
		return fmt.Errorf("attaching a loop device for the Ignition config: %w", err)
	}
	defer loop.Close()
	dir, err := os.MkdirTemp("", "berth-seed-")
	if err != nil {
		return err
	}
	defer os.Remove(dir)
	if err := unix.Mount(loop.Name(), dir, h.kind, unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fail(imaging.ReasonImageUnusable, "mounting the image's %s file system for the Ignition config: %w", h.kind, err)
	}
	if err := errors.Join(h.write(dir, config), unix.Unmount(dir, 0)); err != nil {
		return fail(imaging.ReasonImageUnusable, "the image cannot take the Ignition config: %w", err)
	}
	if err := loop.Sync(); err != nil {
		return &failure{imaging.ReasonWriteFailed, err}
	}
	return nil
}

func (h ignitionHome) write(dir string, config []byte) error {
	// A link in the image must not lead out of it, to another disk's device.
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := errors.Join(root.MkdirAll(filepath.Dir(h.path), 0o700), root.RemoveAll(h.path)); err != nil {
		return err
	}
	file, err := root.OpenFile(h.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(config)
	return errors.Join(err, file.Sync(), file.Close())
}

// attachLoop returns a device for a part of the disk, which goes away when it is closed.
func attachLoop(t *target, part extent) (*os.File, error) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer control.Close()
	for {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		loop, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", number), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		err = unix.IoctlLoopConfigure(int(loop.Fd()), &unix.LoopConfig{
			Fd:   uint32(t.file.Fd()),
			Info: unix.LoopInfo64{Offset: uint64(part.start), Sizelimit: uint64(part.size), Flags: unix.LO_FLAGS_AUTOCLEAR},
		})
		if err == nil {
			return loop, nil
		}
		loop.Close()
		if !errors.Is(err, unix.EBUSY) { // Someone else was quicker to take it.
			return nil, err
		}
	}
}
