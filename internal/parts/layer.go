package parts

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"
)

// Epoch stands in for the time of the build, so that the same input gives the same digest.
var Epoch = time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)

// Entry is one file, folder or link of a layer. Exactly one of From, Link and Mode is set.
type Entry struct {
	// From is a path in the cache to copy, with its type, mode and owner. KeepTime copies its time too.
	From     string
	KeepTime bool
	// Link is the target of a symbolic link.
	Link string
	// Mode and Content make a file or folder that belongs to root.
	Mode    fs.FileMode
	Content string
}

// Files is the content of a layer, by path without the leading slash. Missing parents are added.
type Files map[string]Entry

// Layer returns the files as a zstd layer, which is compressed only once.
func (f Files) Layer(name string) (v1.Layer, error) {
	recipe, err := json.Marshal(f)
	if err != nil {
		return nil, err
	}
	dir, err := Cached("layer-"+name, "zstd "+string(recipe), f.compress)
	if err != nil {
		return nil, err
	}
	layer := cachedLayer{path: filepath.Join(dir, "blob")}
	facts, err := os.ReadFile(filepath.Join(dir, "facts.json"))
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(facts, &layer.facts); err != nil {
		return nil, err
	}
	return partial.CompressedToLayer(layer)
}

func (f Files) compress(dir string) error {
	blob, err := os.Create(filepath.Join(dir, "blob"))
	if err != nil {
		return err
	}
	defer blob.Close()
	packed, plain := sha256.New(), sha256.New()
	encoder, err := zstd.NewWriter(io.MultiWriter(blob, packed), zstd.WithEncoderLevel(zstd.SpeedBetterCompression))
	if err != nil {
		return err
	}
	if err := errors.Join(f.WriteTar(io.MultiWriter(encoder, plain)), encoder.Close()); err != nil {
		return err
	}
	info, err := blob.Stat()
	if err != nil {
		return err
	}
	facts, err := json.Marshal(layerFacts{
		Digest: v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", packed.Sum(nil))},
		DiffID: v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", plain.Sum(nil))},
		Size:   info.Size(),
	})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "facts.json"), facts, 0o644)
}

// WriteTar writes the files as a tar archive, in order of name.
func (f Files) WriteTar(w io.Writer) error {
	all := maps.Clone(f)
	for name := range f {
		for parent := path.Dir(name); parent != "." && parent != "/"; parent = path.Dir(parent) {
			if _, ok := all[parent]; !ok {
				all[parent] = Entry{Mode: fs.ModeDir | 0o755}
			}
		}
	}
	archive := layerWriter{Writer: tar.NewWriter(w), firstName: map[uint64]string{}}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if err := archive.add(name, all[name]); err != nil {
			return fmt.Errorf("add %s: %w", name, err)
		}
	}
	return archive.Close()
}

type layerWriter struct {
	*tar.Writer
	// firstName finds, by inode, what a hard link points at.
	firstName map[uint64]string
}

func (w layerWriter) add(name string, e Entry) error {
	header := &tar.Header{Name: name, Mode: int64(e.Mode.Perm()), ModTime: Epoch}
	switch {
	case e.From != "":
		return w.copy(name, e)
	case e.Link != "":
		header.Typeflag, header.Linkname, header.Mode = tar.TypeSymlink, e.Link, 0o777
	case e.Mode.IsDir():
		header.Typeflag = tar.TypeDir
	default:
		header.Typeflag, header.Size = tar.TypeReg, int64(len(e.Content))
	}
	return w.write(header, strings.NewReader(e.Content))
}

func (w layerWriter) copy(name string, e Entry) error {
	info, err := os.Lstat(e.From)
	if err != nil {
		return err
	}
	target, _ := os.Readlink(e.From)
	found, err := tar.FileInfoHeader(info, target)
	if err != nil {
		return err
	}
	header := &tar.Header{
		Name: name, Typeflag: found.Typeflag, Linkname: target, Mode: found.Mode, Uid: found.Uid, Gid: found.Gid, ModTime: Epoch,
	}
	if e.KeepTime {
		header.ModTime = found.ModTime
	}
	if !info.Mode().IsRegular() {
		return w.WriteHeader(header)
	}
	inode := info.Sys().(*syscall.Stat_t).Ino
	if first, ok := w.firstName[inode]; ok {
		header.Typeflag, header.Linkname = tar.TypeLink, first
		return w.WriteHeader(header)
	}
	w.firstName[inode], header.Size = name, info.Size()
	content, err := os.Open(e.From)
	if err != nil {
		return err
	}
	defer content.Close()
	return w.write(header, content)
}

func (w layerWriter) write(header *tar.Header, content io.Reader) error {
	if err := w.WriteHeader(header); err != nil {
		return err
	}
	_, err := io.Copy(w, content)
	return err
}

type layerFacts struct {
	Digest, DiffID v1.Hash
	Size           int64
}

type cachedLayer struct {
	path  string
	facts layerFacts
}

func (l cachedLayer) Digest() (v1.Hash, error)            { return l.facts.Digest, nil }
func (l cachedLayer) DiffID() (v1.Hash, error)            { return l.facts.DiffID, nil }
func (l cachedLayer) Size() (int64, error)                { return l.facts.Size, nil }
func (l cachedLayer) MediaType() (types.MediaType, error) { return types.OCILayerZStd, nil }
func (l cachedLayer) Compressed() (io.ReadCloser, error)  { return os.Open(l.path) }

// Image assembles an OCI image for this machine's architecture.
func Image(config v1.Config, layers ...v1.Layer) (v1.Image, error) {
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err := mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, Created: v1.Time{Time: Epoch}, Config: config, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layers...)
}
