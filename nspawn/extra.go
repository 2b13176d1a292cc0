package nspawn

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// ErrMisplaced marks an extra file for which the image has no place.
var ErrMisplaced = errors.New("cannot be laid over this image")

// addExtra writes files as if into the image itself. Left alone, an overlay would let each of their parents replace the
// image's link of that name, or the mode and owner of its folder.
func (s Slot) addExtra(layer *os.Root, files []File) error {
	if len(files) == 0 {
		return nil
	}
	return ExamineImage(s.Layers, func(image Tree) error {
		for _, f := range files {
			name, err := image.place(f.Path, layer)
			if err != nil {
				return fmt.Errorf("the file %s %w: %w", f.Path, ErrMisplaced, err)
			}
			f.Path = name
			if err := errors.Join(image.copyFolders(filepath.Dir(name), layer), f.writeTo(layer)); err != nil {
				return fmt.Errorf("writing /%s into %s: %w", name, s.Dir, err)
			}
		}
		return nil
	})
}

// place returns where in the layer a file belongs once the links among its parents are followed.
func (t Tree) place(path string, layer *os.Root) (string, error) {
	dir, err := securejoin.SecureJoin(t.root, filepath.Dir(path))
	if err != nil {
		return "", err
	}
	name, err := filepath.Rel(t.root, filepath.Join(dir, filepath.Base(path)))
	if err != nil {
		return "", err
	}
	below := func(dir string) bool { return strings.HasPrefix(name, dir+"/") }
	if !slices.ContainsFunc(fromSlot, below) || slices.ContainsFunc(keptInEtc, below) {
		return "", fmt.Errorf("a link leads it to /%s, which is no part of a version", name)
	}
	if _, err := layer.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("another file is in the way of /%s", name)
	}
	target, err := securejoin.SecureJoin(t.root, name)
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(target); err == nil && info.IsDir() {
		return "", errors.New("the image has a folder there")
	}
	if _, err := os.Lstat(filepath.Join(t.root, name)); errors.Is(err, syscall.ENOTDIR) {
		return "", errors.New("the image has a file where it needs a folder")
	}
	return name, nil
}

// copyFolders makes dir and its parents in the layer, with the modes and owners that they have in the tree.
func (t Tree) copyFolders(dir string, layer *os.Root) error {
	if dir == "." {
		return nil
	}
	if err := t.copyFolders(filepath.Dir(dir), layer); err != nil {
		return err
	}
	if err := layer.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	info, err := os.Lstat(filepath.Join(t.root, dir))
	if errors.Is(err, fs.ErrNotExist) {
		return layer.Chmod(dir, 0o755)
	}
	if err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	return errors.Join(layer.Chown(dir, int(owner.Uid), int(owner.Gid)), layer.Chmod(dir, info.Mode()))
}
