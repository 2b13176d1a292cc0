package oci

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// IndexFile lists the images of an OCI layout.
const IndexFile = "index.json"

// Annotations of the entries in IndexFile.
const (
	refNameAnnotation   = "org.opencontainers.image.ref.name" // A tag, or a whole reference.
	imageNameAnnotation = "io.containerd.image.name"
	nodeAnnotation      = "berth.unbounded-cloud.io/node-image"
)

const maxBundleFiles = 100_000

// Bundle is an OCI layout, as a folder or as an uncompressed tar, which is read in place.
type Bundle struct {
	// Images has an entry for each of the layout's names.
	Images []Entry
	path   string
	// archive is nil for a folder.
	archive *os.File
	members map[string]*io.SectionReader
}

// Entry is an image in a bundle.
type Entry struct {
	// Name is a whole reference, only a tag, or empty.
	Name string
	// Node marks an image that boots a machine, which no pod needs.
	Node     bool
	Manifest v1.Descriptor
}

// Reference returns the entry's name, if that is more than a tag.
func (e Entry) Reference() (Reference, bool) {
	ref, err := ParseReference(e.Name)
	return ref, err == nil && strings.ContainsAny(e.Name, "/:@")
}

// OpenBundle reads a bundle's list of images. The error matches fs.ErrNotExist only if there is nothing at path.
func OpenBundle(path string) (*Bundle, error) {
	b := &Bundle{path: path}
	if err := b.load(); err != nil {
		b.Close()
		return nil, fmt.Errorf("%s: %w", b, err)
	}
	return b, nil
}

func (b *Bundle) load() error {
	info, err := os.Stat(b.path)
	switch {
	case err != nil:
		return errors.Unwrap(err)
	case info.Mode().IsRegular():
		if err := b.scan(info.Size()); err != nil {
			return err
		}
	case !info.IsDir():
		return errors.New("it is neither a file nor a folder")
	}
	f, size, err := b.open(IndexFile)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: it has no %s at its top; give an OCI layout, or what `kubectl berth images save` wrote", ErrCorrupt, IndexFile)
	}
	if err != nil {
		return err
	}
	defer f.Close()
	if size > MaxDocument {
		return fmt.Errorf("its %s is over the limit of %d MiB", IndexFile, MaxDocument>>20)
	}
	raw, err := io.ReadAll(f)
	if err != nil {
		return err
	}
	var index v1.IndexManifest
	if err := json.Unmarshal(bytes.TrimPrefix(raw, []byte("\ufeff")), &index); err != nil {
		return fmt.Errorf("%w: %s: %w; %s", ErrCorrupt, IndexFile, err, b.remedy())
	}
	for _, d := range index.Manifests {
		name := cmp.Or(d.Annotations[imageNameAnnotation], d.Annotations[refNameAnnotation])
		b.Images = append(b.Images, Entry{Name: name, Node: d.Annotations[nodeAnnotation] == "true", Manifest: d})
	}
	return nil
}

// scan notes where each file lies in the archive. It reads only the headers.
func (b *Bundle) scan(size int64) (err error) {
	if b.archive, err = os.Open(b.path); err != nil {
		return err
	}
	magic := make([]byte, 4)
	_, _ = b.archive.ReadAt(magic, 0)
	if slices.ContainsFunc([]string{"\x1f\x8b", "\x28\xb5\x2f\xfd", "\xfd7zX", "BZh"}, func(m string) bool { return bytes.HasPrefix(magic, []byte(m)) }) {
		return fmt.Errorf("%w: it is compressed; decompress it, since a bundle is read in place", ErrCorrupt)
	}
	b.members = map[string]*io.SectionReader{}
	file := io.NewSectionReader(b.archive, 0, size)
	for archive := tar.NewReader(file); len(b.members) <= maxBundleFiles; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("%w: it is cut short, or no tar archive (%w); %s", ErrCorrupt, err, b.remedy())
		}
		if header.Typeflag == tar.TypeReg {
			offset, _ := file.Seek(0, io.SeekCurrent)
			b.members[path.Clean(header.Name)] = io.NewSectionReader(b.archive, offset, header.Size)
		}
	}
	return fmt.Errorf("it has more files than the limit of %d", maxBundleFiles)
}

// Close releases the bundle's file.
func (b *Bundle) Close() { b.archive.Close() }

func (b *Bundle) String() string { return "bundle " + b.path }

func (b *Bundle) remedy() string { return "copy or save the bundle again" }

func (b *Bundle) open(name string) (io.ReadCloser, int64, error) {
	if b.archive != nil {
		member, ok := b.members[name]
		if !ok {
			return nil, 0, fs.ErrNotExist
		}
		return io.NopCloser(io.NewSectionReader(member, 0, member.Size())), member.Size(), nil
	}
	name = filepath.Join(b.path, filepath.FromSlash(name))
	info, err := os.Stat(name)
	if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() {
		return nil, 0, fs.ErrNotExist
	}
	f, err := os.Open(name)
	return f, info.Size(), err
}

func blobFile(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }

func (b *Bundle) get(ctx context.Context, _ kind, id string, _ http.Header) (*http.Response, error) {
	digest, err := v1.NewHash(id)
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return nil, err
	}
	body, size, err := b.open(blobFile(digest))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: it is missing from the %s; %s", ErrCorrupt, b, b.remedy())
	}
	return &http.Response{StatusCode: http.StatusOK, ContentLength: size, Body: body}, err
}

func (b *Bundle) has(digest string) bool {
	resp, err := b.get(context.Background(), blobs, digest, nil)
	if err == nil {
		resp.Body.Close()
	}
	return err == nil
}

// Origin reads the manifest with a digest, and all below it, from the bundle alone.
func (b *Bundle) Origin(digest string) *Origin { return newOrigin(digest, b) }

// Find returns the digest that a reference has in the bundle. The error matches ErrNotFound.
//
// Most tools record only a tag in a layout, or no name at all. Such an entry is taken if no whole name matches.
func (b *Bundle) Find(ref Reference) (string, error) {
	if ref.Digest != "" && b.has(ref.Digest) {
		return ref.Digest, nil
	}
	for _, matches := range []func(Entry) bool{
		func(e Entry) bool {
			own, whole := e.Reference()
			return whole && own.Name() == ref.Name() && own.Tag == ref.Tag
		},
		func(e Entry) bool { return e.Name == ref.Tag },
		func(e Entry) bool { return e.Name == path.Base(ref.Repository) },
		func(e Entry) bool { return len(b.Images) == 1 && (e.Name == "" || e.Name == "latest") },
	} {
		if i := slices.IndexFunc(b.Images, matches); i >= 0 && ref.Digest == "" {
			return b.Images[i].Manifest.Digest.String(), nil
		}
	}
	var names []string
	for _, e := range b.Images {
		names = append(names, cmp.Or(e.Name, e.Manifest.Digest.String()))
	}
	return "", fmt.Errorf("%w in the %s, which holds %.400q", ErrNotFound, b, strings.Join(names, ", "))
}
