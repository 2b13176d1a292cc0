package bootimage

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/berth-project/berth/internal/fetch"
	"github.com/berth-project/berth/internal/image/oci"
)

const (
	whiteout = ".wh."
	opaque   = ".wh..wh..opq"
	// maxZstdWindow bounds a decoder's memory. Only zstd's --long and --ultra go beyond it.
	maxZstdWindow = 32 << 20
)

// work fills one entry.
type work struct {
	kind
	*entry
	cache        *Cache
	architecture string
	// files is the folder that gets what is taken from the image.
	files string
	// taken has the room that is reserved for each of them.
	taken map[string]int64
}

func (w *work) fill(ctx context.Context, origin *oci.Origin, layers []v1.Descriptor) error {
	err := w.extract(ctx, origin, layers)
	if err == nil {
		err = w.finish(ctx, w)
	}
	if err == nil {
		err = w.save()
	}
	if fetch.DiskFull(err) {
		return fmt.Errorf("%w: %w; give %s more space, or lower --cache-size", ErrFull, err, w.cache.dir)
	}
	return err
}

// extract reads the layers from the top, and no further down than it has to.
func (w *work) extract(ctx context.Context, origin *oci.Origin, layers []v1.Descriptor) error {
	if err := os.MkdirAll(w.files, 0o700); err != nil {
		return err
	}
	open := slices.Concat(w.required, w.optional)
	for _, layer := range slices.Backward(layers) {
		if len(open) == 0 {
			break
		}
		if layer.Size > w.cache.limit {
			return w.cache.tooLarge(uint64(layer.Size))
		}
		settled, err := w.search(ctx, origin, layer, open)
		if err != nil {
			return err
		}
		open = slices.DeleteFunc(open, func(name string) bool { return slices.Contains(settled, name) })
	}
	for _, name := range w.required {
		if info, err := os.Stat(filepath.Join(w.files, name)); err != nil || info.Size() == 0 {
			return fmt.Errorf("%w: /%s/%s is missing or empty; %s", ErrInvalid, w.folder, name, w.advice)
		}
	}
	return nil
}

// search takes the wanted files out of one layer. It returns those on which the layers below have no say.
func (w *work) search(ctx context.Context, origin *oci.Origin, layer v1.Descriptor, wanted []string) (settled []string, err error) {
	ctx, hangUp := context.WithCancelCause(ctx)
	defer hangUp(nil)
	err = origin.Blob(ctx, layer, oci.Transfer{}, func(r io.Reader) (err error) {
		settled, err = w.unpack(r, wanted)
		if _, local := errors.AsType[*fs.PathError](err); local || errors.Is(err, ErrFull) {
			// The rest would otherwise be downloaded, to see whether the layer's digest is right.
			hangUp(err)
		} else if err != nil && !errors.Is(err, ErrInvalid) {
			return unreadable(layer, err)
		}
		return err
	})
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return settled, err
}

func unreadable(layer v1.Descriptor, cause error) error {
	if errors.Is(cause, zstd.ErrWindowSizeExceeded) || errors.Is(cause, zstd.ErrDecoderSizeExceeded) {
		return fmt.Errorf("%w: layer %s has a zstd window over the limit of %s; compress it without --long or --ultra",
			ErrInvalid, layer.Digest, readable[int64](maxZstdWindow))
	}
	return fmt.Errorf("%w: layer %s is not a whole plain, gzip or zstd tar archive: %w", ErrInvalid, layer.Digest, cause)
}

func (w *work) unpack(layer io.Reader, wanted []string) (settled []string, err error) {
	// An earlier pass may have ended in a download that had to start again.
	for _, name := range wanted {
		if err := w.forget(name); err != nil {
			return nil, err
		}
	}
	plain, err := decompress(layer)
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	archive := tar.NewReader(plain)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return settled, nil
		} else if err != nil {
			return nil, err
		}
		member := path.Clean("/" + header.Name)
		if member == "/"+w.folder && header.Typeflag != tar.TypeDir {
			return nil, fmt.Errorf("%w: %s must be a folder, not a link or a file", ErrInvalid, member)
		}
		for _, name := range wanted {
			file := path.Join("/", w.folder, name)
			if member == file {
				if err := w.take(name, header, archive); err != nil {
					return nil, err
				}
			}
			if (member == file || hides(member, file)) && !slices.Contains(settled, name) {
				settled = append(settled, name)
			}
		}
	}
}

// hides reports whether a member of a layer deletes a file from the layers below.
func hides(member, file string) bool {
	dir, name := path.Split(member)
	if name == opaque {
		return strings.HasPrefix(file, dir)
	}
	deleted, ok := strings.CutPrefix(name, whiteout)
	return ok && strings.HasPrefix(file+"/", dir+deleted+"/")
}

// take writes a file under one of the kind's own names, so no path of the image ever reaches the disk.
func (w *work) take(name string, header *tar.Header, content io.Reader) error {
	if header.Typeflag != tar.TypeReg && header.Typeflag != tar.TypeGNUSparse {
		return fmt.Errorf("%w: /%s/%s must be a regular file, not a link or a folder", ErrInvalid, w.folder, name)
	}
	if err := w.forget(name); err != nil {
		return err
	}
	if err := w.cache.reserve(w.entry, header.Size); err != nil {
		return err
	}
	w.taken[name] = header.Size
	f, err := os.OpenFile(filepath.Join(w.files, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}

// forget deletes a file, if it was taken, and gives its room back.
func (w *work) forget(name string) error {
	size, ok := w.taken[name]
	if !ok {
		return nil
	}
	delete(w.taken, name)
	if err := os.Remove(filepath.Join(w.files, name)); err != nil {
		return err
	}
	return w.cache.reserve(w.entry, -size)
}

// decompress trusts the content rather than the media type.
func decompress(layer io.Reader) (io.ReadCloser, error) {
	r := bufio.NewReaderSize(layer, 64<<10)
	head, _ := r.Peek(zstd.HeaderMaxSize) // The next read meets the same error.
	if strings.HasPrefix(string(head), gzipMagic) {
		return gzip.NewReader(r)
	}
	if new(zstd.Header).Decode(head) != nil {
		return io.NopCloser(r), nil
	}
	decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
	if err != nil {
		return nil, err
	}
	return decoder.IOReadCloser(), nil
}
