package image

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// readOnly is for looking at an image, which must not give the host's users its setuid programs and devices.
const readOnly = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV

// MountOverlay mounts lowers, topmost first, at target. The mount is read-only if upper is empty. Otherwise upper and
// work are existing folders on one file system, and the root of the mount has upper's owner and mode.
func MountOverlay(target string, lowers []string, upper, work string) error {
	if err := mountOverlay(target, lowers, upper, work); err != nil {
		return fmt.Errorf("mount an overlay at %s: %w", target, err)
	}
	return nil
}

func mountOverlay(target string, lowers []string, upper, work string) error {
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

	err := unix.Mount("overlay", target, "overlay", flags, options)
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
