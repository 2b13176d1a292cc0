package oci

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Named is an image that goes into a layout.
type Named struct {
	Content
	Ref Reference
	// As, if set, is the name that the layout gives it in place of Ref.
	As string
	// Node is that of Entry.
	Node bool
}

// File is a file of a layout.
type File struct {
	Name string
	Size int64
	// Read is Origin.Blob for this file.
	Read func(ctx context.Context, consume func(io.Reader) error) error
}

// Header is the file's header in a tar. The same images always give the same archive.
func (f File) Header() *tar.Header {
	return &tar.Header{Typeflag: tar.TypeReg, Name: f.Name, Size: f.Size, Mode: 0o644, ModTime: time.Unix(0, 0)}
}

func literal(name string, data []byte) File {
	return File{name, int64(len(data)), func(_ context.Context, consume func(io.Reader) error) error {
		return consume(bytes.NewReader(data))
	}}
}

// Layout lists the files of an OCI layout that holds the images, each blob once. The index comes last, so that an
// archive that is cut short names nothing.
func Layout(images ...Named) ([]File, error) {
	files := []File{literal("oci-layout", []byte(`{"imageLayoutVersion":"1.0.0"}`))}
	seen := map[string]bool{}
	add := func(f File) {
		if !seen[f.Name] {
			seen[f.Name], files = true, append(files, f)
		}
	}
	index := v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex}
	for _, image := range images {
		for _, blob := range image.Blobs {
			add(File{blobFile(blob.Digest), blob.Size, func(ctx context.Context, consume func(io.Reader) error) error {
				if err := image.Origin.Blob(ctx, blob, Transfer{}, consume); err != nil {
					return fmt.Errorf("%s: blob %s: %w", image.Ref, blob.Digest, err)
				}
				return nil
			}})
		}
		for _, m := range image.Manifests {
			add(literal(blobFile(m.Descriptor().Digest), m.Raw))
		}
		entry, name := image.Root().Descriptor(), cmp.Or(image.As, image.Ref.Canonical().String())
		entry.Annotations = map[string]string{imageNameAnnotation: name, refNameAnnotation: name}
		if image.Node {
			entry.Annotations[nodeAnnotation] = "true"
		}
		index.Manifests = append(index.Manifests, entry)
	}
	raw, err := json.Marshal(index)
	return append(files, literal(IndexFile, raw)), err
}

// WriteTar streams files as a tar.
func WriteTar(ctx context.Context, w io.Writer, files []File) error {
	archive := tar.NewWriter(w)
	for _, f := range files {
		err := f.Read(ctx, func(content io.Reader) error {
			// A second call finds the first unfinished, and fails here.
			if err := archive.WriteHeader(f.Header()); err != nil {
				return err
			}
			_, err := io.Copy(archive, content)
			return err
		})
		if err != nil {
			return err
		}
	}
	return archive.Close()
}
