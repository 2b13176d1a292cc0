// Package nspawn builds, boots and enters the systemd-nspawn machine.
//
// A slot is an overlay of image layers, rendered files and an upper folder. The machine takes /usr and /etc from a
// slot. The rest of its root is a plain folder on the host, which outlives every slot.
//
// All mounts are made in private mount namespaces. They end with the process that needs them, so however that
// process dies, nothing stays mounted on the host.
package nspawn

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/image"
)

// Slot is one version of the machine.
type Slot struct {
	Dir string
	// Layers are the image's folders, topmost first.
	Layers []string
}

// File is laid over the image. It is a symbolic link if Link is set.
type File struct {
	Path string
	Data []byte
	Link string
	// From names a file on the host whose content stands for Data.
	From string
	// Mode is 0644 unless it is set.
	Mode fs.FileMode
	// Extra marks a user's file, which must fit in with the image's folders and links.
	Extra bool
}

func (s Slot) files() string      { return filepath.Join(s.Dir, "files") }
func (s Slot) upper() string      { return filepath.Join(s.Dir, "upper") }
func (s Slot) work() string       { return filepath.Join(s.Dir, "work") }
func (s Slot) mountPoint() string { return filepath.Join(s.Dir, "mnt") }

// Fill makes the slot anew, and returns once it is on disk. No machine may be running from it.
func (s Slot) Fill(files []File) error {
	if err := os.RemoveAll(s.Dir); err != nil {
		return err
	}
	// The image's setuid programs must be out of the reach of the host's users.
	if err := durable.MkdirAll(filepath.Dir(s.Dir), 0o700); err != nil {
		return err
	}
	for _, dir := range []string{s.files(), s.upper(), s.work(), s.mountPoint()} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	root, err := os.OpenRoot(s.files())
	if err != nil {
		return err
	}
	defer root.Close()
	var extra []File
	for _, f := range files {
		if f.Extra {
			extra = append(extra, f)
			continue
		}
		if err := f.writeTo(root); err != nil {
			return fmt.Errorf("writing %s into %s: %w", f.Path, s.Dir, err)
		}
	}
	if err := s.addExtra(root, extra); err != nil {
		return err
	}
	return durable.SyncTree(s.Dir)
}

func (f File) writeTo(root *os.Root) error {
	name := filepath.Join(".", f.Path)
	if err := root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	if f.Link != "" {
		return root.Symlink(f.Link, name)
	}
	var content io.Reader = bytes.NewReader(f.Data)
	if f.From != "" {
		if info, err := os.Stat(f.From); err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a file", f.From)
		}
		from, err := os.Open(f.From)
		if err != nil {
			return err
		}
		defer from.Close()
		content = from
	}
	to, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, content)
	return errors.Join(err, to.Chown(0, 0), to.Chmod(cmp.Or(f.Mode, 0o644)), to.Close())
}

func (s Slot) mount(upper, work string) error {
	if len(s.Layers) == 0 {
		return errors.New("the slot has no layers")
	}
	return image.MountOverlay(s.mountPoint(), append([]string{s.files()}, s.Layers...), upper, work)
}
