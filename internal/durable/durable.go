// Package durable writes files so that a power cut leaves either the old content or the new.
package durable

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// WriteFile replaces a file, making its folder if need be. A file that is already right is not touched.
func WriteFile(path string, data []byte, perm fs.FileMode) error {
	if Holds(path, data, perm) {
		return nil
	}
	dir := filepath.Dir(path)
	if err := MkdirAll(dir, 0o755); err != nil {
		return err
	}
	// The temporary file stays in the same folder, so that it gets that folder's security label.
	draft, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(perm))
	if err != nil {
		return err
	}
	if _, err = draft.Write(data); err == nil {
		err = draft.CloseAtomicallyReplace()
	}
	if err != nil {
		return errors.Join(err, draft.Cleanup())
	}
	return SyncDir(dir)
}

// Holds reports whether path is a regular file with this content and these permissions.
func Holds(path string, data []byte, perm fs.FileMode) bool {
	info, err := os.Lstat(path)
	if err != nil || info.Mode() != perm || info.Size() != int64(len(data)) {
		return false
	}
	old, err := os.ReadFile(path)
	return err == nil && bytes.Equal(old, data)
}

// Symlink makes path point at target, replacing what was there in one step.
func Symlink(target, path string) error {
	if old, err := os.Readlink(path); err == nil && old == target {
		return nil
	}
	if err := MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := renameio.Symlink(target, path); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// Rename moves a file or folder whose content is already on disk.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(to))
}

// Sweep deletes what a WriteFile of this path left when it was killed. No other may be under way.
func Sweep(path string) {
	// The temporary name is the file's own between a dot and a random number.
	leftovers, _ := filepath.Glob(filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+"[0-9]*"))
	for _, leftover := range leftovers {
		os.Remove(leftover)
	}
}

// Remove deletes a file or an empty folder, if it is there.
func Remove(path string) error {
	err := os.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// MkdirAll makes a folder with exactly these permissions, and its missing parents open to all.
func MkdirAll(dir string, perm fs.FileMode) error {
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	parent := filepath.Dir(dir)
	if err := MkdirAll(parent, 0o755); err != nil {
		return err
	}
	if err := os.Mkdir(dir, perm); err != nil {
		if info, statErr := os.Stat(dir); statErr == nil && info.IsDir() {
			return nil
		}
		return err
	}
	if err := os.Chmod(dir, perm); err != nil {
		return err
	}
	return SyncDir(parent)
}

// SyncDir makes the entries of a folder durable.
func SyncDir(dir string) error {
	return withOpen(dir, (*os.File).Sync)
}

// SyncTree makes everything below dir durable. For many files, one pass over the file system beats one sync each.
func SyncTree(dir string) error {
	return withOpen(dir, func(f *os.File) error {
		if err := unix.Syncfs(int(f.Fd())); err != nil {
			return &fs.PathError{Op: "sync", Path: dir, Err: err}
		}
		return nil
	})
}

func withOpen(path string, do func(*os.File) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(do(f), f.Close())
}
