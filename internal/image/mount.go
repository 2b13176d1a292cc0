package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// readOnly is for looking at an image, which must not give the host's users its setuid programs and devices.
const readOnly = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV

// mountSource, with the name of an image's top folder, is what the mount table shows for a mount made by Mount. Its
// options cannot be relied on to name the layers.
const mountSource = "berth-image:"

// Mount mounts img at target, read-only. Collect spares it for as long as it stays mounted.
func (s *Store) Mount(ctx context.Context, img Image, target string) error {
	use, err := s.use(ctx)
	if err != nil {
		return err
	}
	defer use.Close()
	lowers, err := s.Dirs(img)
	if err != nil {
		return err
	}
	if err := mountOverlay(mountSource+filepath.Base(s.joinDir(img)), target, lowers, "", ""); err != nil {
		return fmt.Errorf("mount %s at %s: %w", img.Ref, target, err)
	}
	return nil
}

// mountedJoins names the top folders of the images that Mount has mounted, in the mount namespace of any process.
func mountedJoins() (map[string]bool, error) {
	processes, err := filepath.Glob("/proc/[0-9]*")
	if err != nil {
		return nil, err
	}
	joins, seen := map[string]bool{}, map[string]bool{}
	for _, process := range append([]string{"/proc/thread-self"}, processes...) {
		namespace, _ := os.Readlink(process + "/ns/mnt")
		if namespace != "" && seen[namespace] {
			continue
		}
		table, err := os.ReadFile(process + "/mountinfo")
		if err != nil && len(seen) == 0 {
			return nil, err
		}
		seen[namespace] = err == nil // Another process may have ended meanwhile.
		for field := range strings.FieldsSeq(string(table)) {
			if join, ok := strings.CutPrefix(field, mountSource); ok {
				joins[join] = true
			}
		}
	}
	return joins, nil
}

// MountOverlay mounts lowers, topmost first, at target. The mount is read-only if upper is empty. Otherwise upper and
// work are existing folders on one file system, and the root of the mount has upper's owner and mode.
func MountOverlay(target string, lowers []string, upper, work string) error {
	if err := mountOverlay("overlay", target, lowers, upper, work); err != nil {
		return fmt.Errorf("mount an overlay at %s: %w", target, err)
	}
	return nil
}

func mountOverlay(source, target string, lowers []string, upper, work string) error {
	if len(lowers) == 0 {
		return errors.New("it needs a lower folder")
	}
	var flags uintptr
	var dirs []string
	if upper == "" {
		flags = readOnly
	} else {
		dirs = []string{upper, work}
	}
	dirs = append(dirs, lowers...)
	if len(dirs) == 1 {
		return bindReadOnly(dirs[0], target) // overlayfs wants two folders
	}

	// The options must fit in one page and cannot hold some characters. Real paths are kept where possible, for those
	// who read the mount table; an open folder has a short and harmless name in /proc.
	byPath, byHandle := make([]string, len(dirs)), make([]string, len(dirs))
	for i, dir := range dirs {
		f, err := os.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		defer f.Close()
		if byPath[i], err = filepath.Abs(dir); err != nil {
			return err
		}
		byHandle[i] = fmt.Sprintf("/proc/self/fd/%d", f.Fd())
	}
	options := overlayOptions(byPath, upper != "")
	if len(options) >= os.Getpagesize() || strings.ContainsAny(strings.Join(byPath, ""), `,:\"`) {
		options = overlayOptions(byHandle, upper != "")
	}
	if len(options) >= os.Getpagesize() {
		return fmt.Errorf("%d lower folders are more than one mount can name", len(lowers))
	}

	err := unix.Mount(source, target, "overlay", flags, options)
	switch {
	case errors.Is(err, unix.ENODEV):
		return fmt.Errorf("%w; the kernel has no overlayfs, so run modprobe overlay", err)
	case errors.Is(err, unix.EINVAL):
		return fmt.Errorf("%w; the state folder must be on a local file system such as ext4 or XFS, "+
			"not on an overlay or NFS (dmesg has the kernel's reason)", err)
	}
	return err
}

// overlayOptions turns the index off because, where it is the kernel's default, it ties an upper folder for good to
// the lower ones that it was first mounted with.
func overlayOptions(dirs []string, writable bool) string {
	options := "index=off"
	if writable {
		options += ",upperdir=" + dirs[0] + ",workdir=" + dirs[1]
		dirs = dirs[2:]
	}
	return options + ",lowerdir=" + strings.Join(dirs, ":")
}

func bindReadOnly(dir, target string) error {
	if err := unix.Mount(dir, target, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	if err := unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|readOnly, ""); err != nil {
		return errors.Join(err, unix.Unmount(target, unix.MNT_DETACH))
	}
	return nil
}
