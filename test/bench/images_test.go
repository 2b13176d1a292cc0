package bench

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"

	"github.com/berth-project/berth/internal/parts"
	"github.com/berth-project/berth/packaging/nodeimage"
)

// value passes on a result whose error ends the test.
func value[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		must(t, err)
		return v
	}
}

func push(t *testing.T, ref string, image v1.Image) string {
	must(t, remote.Write(value(name.NewTag(ref))(t), image, remote.WithContext(t.Context())))
	return ref
}

func nodeImage(t *testing.T) v1.Image {
	return value(nodeimage.Build(t.Context(), parts.KubernetesVersion))(t)
}

// inGzip compresses an image's layers as Docker does.
func inGzip(t *testing.T, image v1.Image) v1.Image {
	var layers []v1.Layer
	for _, layer := range value(image.Layers())(t) {
		dir, err := parts.Cached("gzip", value(layer.DiffID())(t).String(), func(dir string) error {
			var blob bytes.Buffer
			packer := gzip.NewWriter(&blob)
			_, err := io.Copy(packer, value(layer.Uncompressed())(t))
			return errors.Join(err, packer.Close(), os.WriteFile(filepath.Join(dir, "blob"), blob.Bytes(), 0o644))
		})
		must(t, err)
		layers = append(layers, value(tarball.LayerFromFile(filepath.Join(dir, "blob"), tarball.WithMediaType(types.OCILayer)))(t))
	}
	return value(parts.Image(v1.Config{}, layers...))(t)
}

// packedLayer knows its diff ID, which a static layer does not.
type packedLayer struct {
	v1.Layer
	diffID v1.Hash
}

func (l packedLayer) DiffID() (v1.Hash, error) { return l.diffID, nil }

// tenTimesTheSize has each layer ten times. A zstd frame with one more entry in front tells them apart.
func tenTimesTheSize(t *testing.T, image v1.Image) v1.Image {
	for _, layer := range value(image.Layers())(t) {
		packed, plain := value(io.ReadAll(value(layer.Compressed())(t)))(t), value(io.ReadAll(value(layer.Uncompressed())(t)))(t)
		for n := range 9 {
			var entry bytes.Buffer
			must(t, tar.NewWriter(&entry).WriteHeader(&tar.Header{Name: fmt.Sprint("copy-", n)}))
			blob := append(value(zstd.NewWriter(nil))(t).EncodeAll(entry.Bytes(), nil), packed...)
			sum := sha256.New()
			sum.Write(entry.Bytes())
			sum.Write(plain)
			copied := packedLayer{static.NewLayer(blob, types.OCILayerZStd), v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", sum.Sum(nil))}}
			image = value(mutate.AppendLayers(image, value(partial.CompressedToLayer(copied))(t)))(t)
		}
	}
	return image
}

// tenTimesTheFiles has one more layer, with nine small files for each entry of the image.
func tenTimesTheFiles(t *testing.T, image v1.Image) (larger v1.Image, entries int) {
	files := parts.Files{}
	for _, layer := range value(image.Layers())(t) {
		for archive := tar.NewReader(value(layer.Uncompressed())(t)); ; entries++ {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) {
				break
			}
			must(t, err)
			for n := range 9 {
				if header.Typeflag != tar.TypeDir {
					files[fmt.Sprint("usr/share/copy-", n, "/", header.Name)] = parts.Entry{Mode: 0o644, Content: header.Name}
				}
			}
		}
	}
	return value(mutate.AppendLayers(image, value(files.Layer("many-files"))(t)))(t), entries
}
