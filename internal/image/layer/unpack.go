package layer

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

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
	w, tree := newWriter(dir), newFolder(nil)
	entries, err := extract(ctx, w, tree, tar.NewReader(r))
	if err := cmp.Or(err, w.close()); err != nil {
		return err
	}
	if err := tree.walk("/", func(name string, n *node) error { return setXattrs(dir, name, n.entry) }); err != nil {
		return err
	}
	return writeIndex(dir, entries)
}

func extract(ctx context.Context, w *writer, tree *node, archive *tar.Reader) (entries []*entry, err error) {
	for content := int64(0); ctx.Err() == nil; {
		h, err := archive.Next()
		switch {
		case err == io.EOF: //nolint:errorlint // A wrapped one is a download that was cut short.
			return entries, nil
		case err != nil:
			return nil, err
		case h.Typeflag == tar.TypeXGlobalHeader:
			continue
		case len(entries) == maxEntries:
			return nil, fmt.Errorf("%w: the limit is %d entries in a layer", ErrInvalid, maxEntries)
		}
		if content += min(h.Size, maxContent+1); content > maxContent {
			return nil, fmt.Errorf("%w: the limit is %d GiB of files in a layer", ErrInvalid, maxContent>>30)
		}
		e, err := newEntry(h)
		if err != nil {
			return nil, err
		}
		e.Placed = tree.place(e)
		location := e.location(len(entries))
		entries = append(entries, e)
		if _, whiteout := e.whiteout(); e.Placed && e.Type == tar.TypeLink {
			err = w.link(location, path.Join(treeDir, e.Link))
		} else if e.Placed || (e.Type == tar.TypeReg && !whiteout) {
			err = w.write(location, e, archive)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, context.Cause(ctx)
}

// setXattrs runs once a tree is written, since a change of owner clears capabilities and new files inherit their
// folder's default ACL.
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
