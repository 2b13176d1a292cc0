package nspawn

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/durable"
)

// seededAttr marks a file as copied from an image, and holds the stamp that it had then. A file that a pod has
// written since has another stamp, and is never replaced.
const seededAttr = "trusted.berth.seeded"

// seed copies the named parts of an image into the machine's lasting root, such as the skeleton of /var and the CNI
// plugins in /opt. It adds what is missing, and updates its own earlier copies.
func seed(image, root string, names []string) error {
	var copied []string
	for _, name := range names {
		top := filepath.Join(image, name)
		if _, err := os.Lstat(top); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		err := filepath.Walk(top, func(from string, info fs.FileInfo, err error) error {
			if err != nil {
				return err
			}
			to := filepath.Join(root, from[len(image):])
			old, err := os.Lstat(to)
			switch {
			case err != nil && !errors.Is(err, fs.ErrNotExist):
				return err
			case info.IsDir() && old == nil:
				return errors.Join(copyEntry(from, pending(to), info), os.Rename(pending(to), to))
			case info.IsDir() && !old.IsDir():
				return filepath.SkipDir
			case !info.Mode().IsRegular() && info.Mode()&fs.ModeSymlink == 0:
				return nil
			case old != nil && (stamp(from, info) == stamp(to, old) || !untouched(to, old)):
				return nil
			}
			copied = append(copied, to)
			return copyEntry(from, pending(to), info)
		})
		if err != nil {
			return err
		}
	}
	return publish(root, copied)
}

// publish gives the copies their names only once they are on disk, so that a power cut leaves no torn file.
func publish(root string, copied []string) error {
	if len(copied) == 0 {
		return nil
	}
	if err := durable.SyncTree(root); err != nil {
		return err
	}
	for _, to := range copied {
		if err := os.Rename(pending(to), to); err != nil {
			return err
		}
	}
	return nil
}

func pending(path string) string {
	return filepath.Join(filepath.Dir(path), ".berth-seed."+filepath.Base(path))
}

// stamp tells versions of a file apart. Reproducible images give every file one time, so the size counts too.
func stamp(path string, info fs.FileInfo) string {
	target, _ := os.Readlink(path)
	return fmt.Sprintf("%d %d %s", info.Size(), info.ModTime().Unix(), target)
}

func untouched(path string, info fs.FileInfo) bool {
	mark := make([]byte, unix.PathMax)
	n, err := unix.Lgetxattr(path, seededAttr, mark)
	return err == nil && string(mark[:n]) == stamp(path, info)
}

func copyEntry(from, to string, info fs.FileInfo) error {
	if err := os.Remove(to); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := create(from, to, info); err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	if err := os.Lchown(to, int(owner.Uid), int(owner.Gid)); err != nil {
		return err
	}
	if info.Mode()&fs.ModeSymlink == 0 {
		if err := os.Chmod(to, info.Mode()); err != nil {
			return err
		}
	}
	if info.IsDir() {
		return nil
	}
	modified := unix.NsecToTimeval(info.ModTime().UnixNano())
	err := errors.Join(
		unix.Lutimes(to, []unix.Timeval{modified, modified}),
		unix.Lsetxattr(to, seededAttr, []byte(stamp(from, info)), 0))
	if err != nil {
		return &fs.PathError{Op: "marking", Path: to, Err: err}
	}
	return nil
}

func create(from, to string, info fs.FileInfo) error {
	if info.IsDir() {
		return os.Mkdir(to, 0o700)
	}
	if target, err := os.Readlink(from); err == nil {
		return os.Symlink(target, to)
	}
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(to, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}
