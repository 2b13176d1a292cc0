package layer

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/containerd/containerd/v2/pkg/archive"
	"golang.org/x/sys/unix"
)

const (
	maxEntries = 1_000_000
	// maxContent stops a layer that is small only while it is compressed.
	maxContent = 128 << 30
)

// Unpack writes the tar stream r to the empty folder dir. It stops reading at the archive's end marker.
//
// An entry goes into the tree only if its name is free and all its parents are folders there, so nothing is
// overwritten and no link is followed. Other regular files are kept aside, for Join.
func Unpack(ctx context.Context, dir string, r io.Reader) error {
	if err := os.Mkdir(Tree(dir), 0o700); err != nil {
		return err
	}
	var entries []*entry
	var content int64
	tree := newFolder(nil)
	disk := newWriteBack(r)
	defer disk.close()
	err := extract(ctx, dir, disk, func(h *tar.Header) (bool, error) {
		if h.Typeflag == tar.TypeXGlobalHeader {
			return false, nil
		}
		if len(entries) == maxEntries {
			return false, fmt.Errorf("%w: the limit is %d entries in a layer", ErrInvalid, maxEntries)
		}
		if content += min(h.Size, maxContent+1); content > maxContent {
			return false, fmt.Errorf("%w: the limit is %d GiB of files in a layer", ErrInvalid, maxContent>>30)
		}
		e, err := newEntry(h)
		if err != nil {
			return false, err
		}
		placed := tree.place(e)
		e.Placed = placed != nil
		location := e.location(len(entries))
		entries = append(entries, e)
		disk.next(filepath.Join(dir, location), e.Size)
		if e.Placed && e.Type == tar.TypeLink {
			*h = placed.entry.linkHeader(location, path.Join(treeDir, e.Link))
		} else {
			*h = e.header(location)
		}
		_, whiteout := e.whiteout()
		return e.Placed || e.Type == tar.TypeReg && !whiteout, nil
	})
	if err != nil {
		return err
	}
	err = tree.walk("/", func(name string, n *node) error { return setXattrs(dir, name, n.entry) })
	if err != nil {
		return err
	}
	return writeIndex(dir, entries)
}

// extract has containerd write the entries that filter accepts, giving whiteout names no meaning.
func extract(ctx context.Context, dir string, r io.Reader, filter archive.Filter) error {
	literally := func(*tar.Header, string) (bool, error) { return true, nil }
	_, err := archive.Apply(ctx, dir, r, archive.WithFilter(filter), archive.WithConvertWhiteout(literally))
	return err
}

// setXattrs runs once a tree is written, since a change of owner clears capabilities and new files inherit their
// folder's default ACL. containerd would drop a capability that the file system cannot store.
func setXattrs(dir, name string, e *entry) error {
	if e == nil {
		return nil
	}
	for key, value := range e.Xattrs {
		if strings.HasPrefix(key, "user.") && e.Type != tar.TypeReg && e.Type != tar.TypeDir {
			continue // Linux allows these on files and folders only
		}
		err := unix.Lsetxattr(filepath.Join(Tree(dir), name), key, []byte(value), 0)
		if errors.Is(err, unix.ENOTSUP) && key != "security.capability" {
			continue
		}
		if err != nil {
			return fmt.Errorf("the store's file system did not take attribute %q of %q: %w", key, name, err)
		}
	}
	return nil
}
