package checkpoint

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/moby/sys/mountinfo"

	"github.com/berth-project/berth/internal/durable"
)

// folder is where a program of the machine keeps its records. The machine's pods can put links and mounts there, and
// what lies behind those is not the program's.
type folder struct {
	// path is on the host. It is empty, and the folder holds nothing, if a link leads to it across a mount.
	path string
}

// locate follows links as the machine would. The folder itself may be a disk of its own.
func locate(root, name string) (folder, error) {
	root = filepath.Clean(root)
	path, err := securejoin.SecureJoin(root, name)
	if err != nil {
		return folder{}, err
	}
	if path != filepath.Join(root, name) && !(folder{root}).owns(path[len(root):]) {
		return folder{}, nil
	}
	return folder{path}, nil
}

func (f folder) join(name string) string { return filepath.Join(f.path, name) }

// owns reports whether name, which need not exist, is reached by no link and no mount.
func (f folder) owns(name string) bool {
	if f.path == "" {
		return false
	}
	for path := f.join(name); len(path) > len(f.path); path = filepath.Dir(path) {
		info, err := os.Lstat(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil || info.Mode()&fs.ModeSymlink != 0 {
			return false
		}
		if mounted, err := mountinfo.Mounted(path); err != nil || mounted {
			return false
		}
	}
	return true
}

// find lists the folder's own entries of one type that match a pattern.
func (f folder) find(kind fs.FileMode, patterns ...string) (names []string) {
	for _, pattern := range patterns {
		matches, _ := fs.Glob(os.DirFS(f.path), pattern) // Only a malformed pattern is an error.
		for _, name := range matches {
			if info, err := os.Lstat(f.join(name)); err == nil && info.Mode().Type() == kind && f.owns(name) {
				names = append(names, name)
			}
		}
	}
	return names
}

func (f folder) files(patterns ...string) []string { return f.find(0, patterns...) }

// removeAllBut deletes the files that match a pattern and are not in keep.
func (f folder) removeAllBut(keep []string, patterns ...string) error {
	for _, name := range f.files(patterns...) {
		if !slices.Contains(keep, name) {
			if err := durable.Remove(f.join(name)); err != nil {
				return err
			}
		}
	}
	return nil
}
