// Package transfer writes images to bundles and to other registries, with their digests unchanged.
package transfer

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/berth-project/berth/internal/image/oci"
)

// parallel is how many blobs are under way at once.
const parallel = 4

// Output is where a bundle is saved.
type Output struct {
	Path string
	// Folder asks for a layout folder instead of a tar.
	Folder bool
}

// Check refuses to replace anything but an earlier tar of images, or an empty folder.
func (o Output) Check() error {
	info, err := os.Stat(o.Path)
	switch {
	case o.Path == "", o.Path == "-":
		return errors.New("name the file to write, such as berth.tar")
	case errors.Is(err, fs.ErrNotExist):
		_, err = os.Stat(filepath.Dir(filepath.Clean(o.Path)))
		return err
	case err != nil:
		return err
	case o.Folder:
		if files, err := os.ReadDir(o.Path); err != nil || len(files) > 0 {
			return fmt.Errorf("%s exists and is not an empty folder; name a new one", o.Path)
		}
		return nil
	case info.IsDir():
		return fmt.Errorf("%s is a folder; name a file, or add --layout", o.Path)
	}
	earlier, err := oci.OpenBundle(o.Path)
	if err == nil {
		defer earlier.Close()
	}
	// Other archives have an index.json too.
	if err != nil || len(earlier.Images) == 0 {
		return fmt.Errorf("%s exists and is not a bundle; name another file", o.Path)
	}
	return nil
}

// Save writes the images beside the output, reads them back, and only then gives the bundle its name. It returns
// the size of its files. progress is called after each of them, never concurrently.
func Save(ctx context.Context, o Output, images []oci.Named, progress func(done, total int64)) (size int64, err error) {
	files, err := oci.Layout(images...)
	if err != nil {
		return 0, err
	}
	for _, f := range files {
		size += f.Size
	}
	path, err := filepath.Abs(o.Path)
	if err != nil {
		return 0, err
	}
	work, err := os.MkdirTemp(filepath.Dir(path), filepath.Base(path)+".partial-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(work)
	draft, write := filepath.Join(work, "bundle"), writeTar
	if o.Folder {
		write = writeFolder
	}
	if err := write(ctx, draft, files, counter(size, progress)); err != nil {
		return 0, err
	}
	if err := verify(ctx, draft, images); err != nil {
		return 0, fmt.Errorf("reading back what was written: %w", err)
	}
	if err := o.Check(); err != nil {
		return 0, err
	}
	if o.Folder {
		_ = os.Remove(path) // It is empty or missing, and if it stays the next step says why.
	}
	return size, os.Rename(draft, path)
}

// writeTar gives each file its place first, so that all can be filled at once, and filled again after a restart.
func writeTar(ctx context.Context, path string, files []oci.File, count func(int64)) error {
	archive, err := os.Create(path)
	if err != nil {
		return err
	}
	defer archive.Close()
	const block = 512
	offsets, end := map[string]int64{}, int64(0)
	for _, f := range files {
		var header bytes.Buffer
		if err := tar.NewWriter(&header).WriteHeader(f.Header()); err != nil {
			return err
		}
		if _, err := archive.WriteAt(header.Bytes(), end); err != nil {
			return err
		}
		offsets[f.Name] = end + int64(header.Len())
		end = offsets[f.Name] + (f.Size+block-1)/block*block
	}
	if _, err := archive.WriteAt(make([]byte, 2*block), end); err != nil {
		return err
	}
	err = fill(ctx, files, count, func(f oci.File, content io.Reader) error {
		_, err := io.Copy(io.NewOffsetWriter(archive, offsets[f.Name]), io.LimitReader(content, f.Size))
		return err
	})
	if err != nil {
		return err
	}
	return archive.Sync()
}

func writeFolder(ctx context.Context, dir string, files []oci.File, count func(int64)) error {
	return fill(ctx, files, count, func(f oci.File, content io.Reader) error {
		path := filepath.Join(dir, filepath.FromSlash(f.Name))
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		file, err := os.Create(path)
		if err != nil {
			return err
		}
		defer file.Close()
		if _, err := io.Copy(file, content); err != nil {
			return err
		}
		return file.Sync()
	})
}

func fill(ctx context.Context, files []oci.File, count func(int64), write func(oci.File, io.Reader) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for _, f := range files {
		group.Go(func() error {
			err := f.Read(ctx, func(content io.Reader) error { return write(f, content) })
			if err == nil {
				count(f.Size)
			}
			return err
		})
	}
	return group.Wait()
}

// verify reads the bundle as a host would, which checks each digest.
func verify(ctx context.Context, path string, images []oci.Named) error {
	bundle, err := oci.OpenBundle(path)
	if err != nil {
		return err
	}
	defer bundle.Close()
	var found []oci.Named
	for _, image := range images {
		digest, err := bundle.Find(image.Ref)
		if err == nil {
			image.Content, err = bundle.Origin(digest).Gather(ctx, nil)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", image.Ref, err)
		}
		found = append(found, image)
	}
	files, err := oci.Layout(found...)
	if err != nil {
		return err
	}
	return oci.WriteTar(ctx, io.Discard, files)
}

func counter(total int64, progress func(done, total int64)) func(int64) {
	var mu sync.Mutex
	var done int64
	return func(n int64) {
		mu.Lock()
		defer mu.Unlock()
		done += n
		progress(done, total)
	}
}
