// Package layer unpacks image layers independently of each other, and still makes their overlay equal to applying
// them in order.
//
// Unpack writes what a layer says by itself, and lists its entries. Join replays the lists of an image in memory,
// compares the outcome with what overlayfs would show, and writes the difference as one more folder to go on top.
// So a layer's folder never depends on the layers below it, and no name from an image is resolved on disk.
package layer

import (
	"archive/tar"
	"bufio"
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"math"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// ErrInvalid marks an entry that no host could apply.
var ErrInvalid = errors.New("invalid entry")

// What the folder of an unpacked layer holds.
const (
	treeDir   = "fs"
	asideDir  = "aside"
	indexFile = "entries"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
	xattrRecord    = "SCHILY.xattr."
)

// Tree returns the overlay lower folder within what Unpack or Join wrote to dir.
func Tree(dir string) string { return filepath.Join(dir, treeDir) }

// entry is one member of a layer's archive. Its exported fields are part of the store's format.
type entry struct {
	Name         string // clean and absolute
	Type         byte
	Link         string
	Mode, Size   int64
	UID, GID     int
	Major, Minor int64
	ModTime      time.Time
	Xattrs       map[string]string
	Placed       bool // it is in the layer's tree under Name

	// layer and number say where a regular file's bytes are.
	layer  *string
	number int
}

func newEntry(h *tar.Header) (*entry, error) {
	e := &entry{
		Name: path.Clean("/" + h.Name), Type: h.Typeflag, Link: h.Linkname, Mode: h.Mode & 0o7777,
		UID: h.Uid, GID: h.Gid, Major: h.Devmajor, Minor: h.Devminor, ModTime: h.ModTime.UTC(),
	}
	switch e.Type {
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		e.Type, e.Size = tar.TypeReg, h.Size
	case tar.TypeLink:
		e.Link = path.Clean("/" + e.Link)
	}
	for record, value := range h.PAXRecords {
		key, ok := strings.CutPrefix(record, xattrRecord)
		// Labels are the host's business, and overlayfs takes orders from its own attributes.
		if !ok || key == "security.selinux" || strings.HasPrefix(key, "trusted.overlay.") {
			continue
		}
		if e.Xattrs == nil {
			e.Xattrs = map[string]string{}
		}
		e.Xattrs[key] = value
	}
	return e, e.check()
}

func (e *entry) check() error {
	if name, ok := e.whiteout(); ok {
		if name == "" || name == "." || name == ".." {
			return e.invalid("is a whiteout that names no file")
		}
		return nil
	}
	switch e.Type {
	case tar.TypeReg, tar.TypeDir, tar.TypeLink, tar.TypeFifo:
	case tar.TypeSymlink:
		if e.Link == "" {
			return e.invalid("is a symbolic link to nothing")
		}
	case tar.TypeChar, tar.TypeBlock:
		// The kernel would cut larger numbers short, perhaps to 0:0.
		if e.Major < 0 || e.Major >= 1<<12 || e.Minor < 0 || e.Minor >= 1<<20 {
			return e.invalid("has a device number that Linux cannot store")
		}
		if e.Type == tar.TypeChar && e.Major == 0 && e.Minor == 0 {
			return e.invalid("is character device 0:0, which overlayfs reserves for deleted files")
		}
	default:
		return e.invalid(fmt.Sprintf("has the unknown type %q", e.Type))
	}
	if e.Name == "/" && e.Type != tar.TypeDir {
		return e.invalid("is the root, but not a folder")
	}
	if min(e.UID, e.GID) < 0 || int64(max(e.UID, e.GID)) >= math.MaxUint32 {
		return e.invalid("has an owner that Linux cannot store")
	}
	return nil
}

func (e *entry) invalid(why string) error {
	return fmt.Errorf("%w: %q %s", ErrInvalid, e.Name, why)
}

// whiteout returns the name that the entry deletes, if it is a whiteout or an opaque marker.
func (e *entry) whiteout() (string, bool) {
	return strings.CutPrefix(path.Base(e.Name), whiteoutPrefix)
}

// location is where the i-th entry is kept, relative to its layer's folder.
func (e *entry) location(i int) string {
	if e.Placed {
		return path.Join(treeDir, e.Name)
	}
	return path.Join(asideDir, strconv.Itoa(i))
}

// The index is gob and not JSON, because file names and attributes need not be UTF-8.
func writeIndex(dir string, entries []*entry) error {
	f, err := os.Create(filepath.Join(dir, indexFile))
	if err != nil {
		return err
	}
	// One message for all would be held in memory whole. The count shows that none is missing.
	buffered := bufio.NewWriter(f)
	index := gob.NewEncoder(buffered)
	err = index.Encode(len(entries))
	for i := 0; i < len(entries) && err == nil; i++ {
		err = index.Encode(entries[i])
	}
	return errors.Join(cmp.Or(err, buffered.Flush()), f.Close())
}

func readIndex(dir string) ([]*entry, error) {
	f, err := os.Open(filepath.Join(dir, indexFile))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var entries []*entry
	var count int
	index := gob.NewDecoder(bufio.NewReader(f))
	for err = index.Decode(&count); err == nil && len(entries) < count; {
		e := &entry{layer: &dir, number: len(entries)}
		err, entries = index.Decode(e), append(entries, e)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", f.Name(), err)
	}
	return entries, nil
}
