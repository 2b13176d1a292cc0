// Package bootimage keeps the host images and netboot images that the metal controller serves, within a size limit.
// It takes the few files that it knows out of an OCI image, and checks them on the way in.
package bootimage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/berth-project/berth/internal/image/oci"
	"github.com/berth-project/berth/internal/imaging"
	"github.com/berth-project/berth/internal/netboot"
	"github.com/berth-project/berth/internal/version"
)

// Causes of a failure, for errors.Is. Trying again mends neither.
var (
	ErrInvalid = errors.New("not a usable image")
	ErrFull    = errors.New("no room in the image cache")
)

// Disk is a host image whose stream inflates whole, to a disk with a partition table.
type Disk struct {
	*Hold
	// Ref names the image by digest.
	Ref string
	// Path is the file with the gzip stream.
	Path string
	imaging.Image
}

// Netboot is a netboot image for one architecture.
type Netboot struct {
	*Hold
	// Ref names the image by digest.
	Ref string
	// Dir has the files of the image's /netboot. ISO is the path of the base ISO that was made of them.
	Dir, ISO string
}

// Hold keeps an image's files in the cache.
type Hold struct {
	cache    *Cache
	entry    *entry
	released sync.Once
}

// Release lets the cache evict the image. Calling it again does nothing.
func (h *Hold) Release() { h.released.Do(func() { h.cache.release(h.entry) }) }

// Discard says that the files were found damaged, so that the next caller gets a new download. They stay in place
// until every Hold on them, this one too, is released.
func (h *Hold) Discard() error { return h.cache.discard(h.entry) }

// kind says what is taken from an image, and what is then made of it.
type kind struct {
	name string
	// folder is where the files lie in the image.
	folder             string
	required, optional []string
	// advice is for an image that lacks a required file.
	advice string
	// maker tells apart entries of one image that finish would fill differently.
	maker  string
	finish func(ctx context.Context, w *work) error
}

const (
	diskFile = "disk.img.gz"
	isoFile  = "base.iso"
	// isoOverhead is more than an ISO adds to its files, also while it is built.
	isoOverhead = 24 << 20
)

var (
	diskKind = kind{
		name: "disk", folder: "disk", required: []string{diskFile},
		advice: "a host image holds a raw disk, compressed with gzip, at that path",
		finish: func(ctx context.Context, w *work) (err error) {
			w.record.Disk, err = inspect(ctx, filepath.Join(w.files, diskFile), maxDiskSize)
			return err
		},
	}
	netbootKind = kind{
		name: "netboot", folder: "netboot", maker: version.Version,
		required: []string{"grub-net.efi", "grub-cd.efi", "vmlinuz", "initrd.img"}, optional: []string{"shim.efi", "cmdline"},
		advice: "`make images` builds a netboot image",
		finish: buildISO,
	}
)

// Disk returns a host image, and fetches it first if need be. A tag is asked of the registry at each call; a digest
// that is in the cache needs no registry. Callers share one download, which ends when the last of them gives up.
func (c *Cache) Disk(ctx context.Context, client oci.Client, ref, architecture string) (*Disk, error) {
	h, pinned, err := c.get(ctx, diskKind, client, ref, architecture)
	if err != nil {
		return nil, fmt.Errorf("host image %.300s: %w", ref, err)
	}
	return &Disk{Hold: h, Ref: pinned, Path: filepath.Join(h.entry.dir, diskKind.folder, diskFile), Image: h.entry.record.Disk}, nil
}

// Netboot returns a netboot image, as Disk does a host image.
func (c *Cache) Netboot(ctx context.Context, client oci.Client, ref, architecture string) (*Netboot, error) {
	h, pinned, err := c.get(ctx, netbootKind, client, ref, architecture)
	if err != nil {
		return nil, fmt.Errorf("netboot image %.300s: %w", ref, err)
	}
	return &Netboot{Hold: h, Ref: pinned, Dir: filepath.Join(h.entry.dir, netbootKind.folder), ISO: filepath.Join(h.entry.dir, isoFile)}, nil
}

func (c *Cache) get(ctx context.Context, k kind, client oci.Client, text, architecture string) (h *Hold, pinned string, err error) {
	ref, err := oci.ParseReference(text)
	if err != nil {
		return nil, "", fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	if ref.Digest == "" {
		root, err := client.Origin(ref).Root(ctx)
		if err != nil {
			return nil, "", err
		}
		ref.Digest = root.Descriptor().Digest.String()
	}
	ref = ref.Canonical()
	key := k.name + "-" + oci.Digest([]byte(ref.Digest+" "+architecture+" "+k.maker)).Hex
	if h := c.cached(key); h != nil {
		return h, ref.String(), nil
	}
	// Each caller reads the manifests itself, so that one with a wrong login does not fail the others.
	origin := client.Origin(ref)
	chain, _, err := origin.Resolve(ctx, architecture)
	if err != nil {
		return nil, "", err
	}
	h, err = c.await(ctx, key, func(ctx context.Context, e *entry) error {
		w := &work{kind: k, cache: c, entry: e, architecture: architecture, files: filepath.Join(e.dir, k.folder), taken: map[string]int64{}}
		w.record.Ref = ref.String()
		return w.fill(ctx, origin, chain[len(chain)-1].Layers)
	})
	return h, ref.String(), err
}

func buildISO(_ context.Context, w *work) error {
	if err := w.cache.reserve(w.entry, total(w.taken)+isoOverhead); err != nil {
		return err
	}
	err := netboot.BuildISO(w.files, w.architecture, filepath.Join(w.dir, isoFile))
	if _, local := errors.AsType[*os.PathError](err); err != nil && !local {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return err
}
