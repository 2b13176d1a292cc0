package image

import (
	"archive/tar"
	"context"
	"io"
	"slices"

	"github.com/berth-project/berth/internal/image/layer"
)

// MakeLayer returns the ID of the layer that write fills, calling it only if the store has none for this recipe. The
// recipe must hold all that decides the content, such as the checksum of a download.
//
// A file needs no entries for its folders. Without them it goes through the links of the image below, such as those
// of a merged /usr, and leaves the folders' owners and modes alone.
func (s *Store) MakeLayer(ctx context.Context, recipe string, write func(*tar.Writer) error) (id string, err error) {
	key := sum("made " + recipe)
	err = s.publish(ctx, s.path(layersDir, key), func(work string) error {
		r, w := io.Pipe()
		unpacked := make(chan error, 1)
		go func() {
			err := layer.Unpack(ctx, work, r)
			if err == nil {
				_, err = io.Copy(io.Discard, r)
			}
			r.CloseWithError(err)
			unpacked <- err
		}()
		archive := tar.NewWriter(w)
		err := write(archive)
		if err == nil {
			err = archive.Close()
		}
		w.CloseWithError(err)
		if unpackErr := <-unpacked; err == nil {
			return unpackErr
		}
		return err
	})
	return "sha256:" + key, s.explainDisk(err)
}

// Extend returns img with more of the store's layers on top, once that is durable. Its Ref and Digest stay.
func (s *Store) Extend(ctx context.Context, img Image, layers ...string) (Image, error) {
	img.Layers = slices.Concat(img.Layers, layers)
	dirs, err := s.layerDirs(img)
	if err != nil {
		return Image{}, err
	}
	err = s.publish(ctx, s.joinDir(img), func(work string) error { return layer.Join(ctx, work, dirs) })
	return img, s.explainDisk(err)
}
