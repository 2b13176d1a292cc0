package download

import (
	"archive/tar"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/berth-project/berth/internal/image"
	"github.com/berth-project/berth/internal/programs"
)

// Extend lays each download over an image, as a layer of the store. It fetches only those that the store lacks, all at
// once, and returns them with their versions and checksums filled in.
func (c Client) Extend(ctx context.Context, store *image.Store, img image.Image, wanted []programs.Download) (image.Image, []programs.Download, error) {
	got, layers, errs := make([]programs.Download, len(wanted)), make([]string, len(wanted)), make([]error, len(wanted))
	// One failure stops no other download: what those finish is not fetched again.
	var all sync.WaitGroup
	for i, d := range wanted {
		all.Go(func() { got[i], layers[i], errs[i] = c.layer(ctx, store, d) })
	}
	all.Wait()
	if err := summarize(wanted, errs); err != nil {
		return image.Image{}, nil, err
	}
	img, err := store.Extend(ctx, img, layers...)
	if err != nil {
		return image.Image{}, nil, err
	}
	return img, got, os.RemoveAll(c.Dir)
}

func (c Client) layer(ctx context.Context, store *image.Store, d programs.Download) (programs.Download, string, error) {
	v, err := c.Identify(ctx, d)
	if err != nil {
		return d, "", err
	}
	// The copy in the machine's lasting /opt is renewed if its size or time differs, so each download has its own time.
	stamp := time.Unix(int64(crc32.ChecksumIEEE([]byte(v.SHA256))>>2), 0)
	recipe := "download " + v.SHA256
	for _, f := range v.Files {
		recipe += " " + f.Member + ":" + f.Path
	}
	id, err := store.MakeLayer(ctx, recipe, func(layer *tar.Writer) error {
		return c.Get(ctx, v, func(f programs.File, size int64, content io.Reader) error {
			err := layer.WriteHeader(&tar.Header{Name: f.Path[1:], Size: size, Mode: 0o755, ModTime: stamp})
			if err == nil {
				_, err = io.Copy(layer, content)
			}
			return err
		})
	})
	if err != nil {
		return d, "", err
	}
	return v.Download, id, os.RemoveAll(filepath.Join(c.Dir, string(d.Name)))
}

// summarize tells the first failure in full. The others mostly have the same cause, and would crowd it out.
func summarize(wanted []programs.Download, errs []error) error {
	var first error
	var others []string
	for i, err := range errs {
		if first == nil {
			first = err
		} else if err != nil {
			others = append(others, wanted[i].String())
		}
	}
	if len(others) > 0 {
		return fmt.Errorf("%w (also failed: %s)", first, strings.Join(others, ", "))
	}
	return first
}
