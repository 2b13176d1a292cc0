package image

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/image/layer"
	"github.com/berth-project/berth/internal/image/oci"
)

const storeFormat = 1

// The store's folders. Everything in them is named by a SHA-256 sum in hex.
const (
	layersDir = "layers" // by diff ID
	joinsDir  = "joins"  // the top folder of a list of layers
	refsDir   = "refs"   // what a reference last resolved to
	workDir   = "work"   // what is not published yet, or no longer
	partsDir  = "parts"  // what has arrived of the layers that are not unpacked yet, by diff ID
	aheadDir  = "ahead"  // an empty file for each image that was fetched ahead, by digest, with the time of the pull
)

// Store is a folder of unpacked layers. Any number of goroutines and processes may use it at once.
type Store struct {
	dir      string
	patience time.Duration // how long a registry may stall; zero for the default
}

// Open opens the store in dir, making it if need be.
func Open(dir string) (*Store, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("only root can use the image store; run this with sudo")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	s := &Store{dir: dir}
	if err := s.prepare(); err != nil {
		return nil, fmt.Errorf("open the image store: %w", s.explainDisk(err))
	}
	return s, nil
}

const markerFile = "store.json"

// IsStore reports whether Open has made a store in dir.
func IsStore(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, markerFile))
	return err == nil
}

func (s *Store) prepare() error {
	marker := durable.State[struct{}]{Path: s.path(markerFile), Format: storeFormat}
	found, err := marker.Load()
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	// Layers hold setuid programs and device nodes, which no other user may reach.
	if info, err := os.Stat(s.dir); err != nil || info.Mode().Perm() != 0o700 {
		if err := os.Chmod(s.dir, 0o700); err != nil {
			return err
		}
	}
	if found == nil {
		// A default ACL from the folder above would pass on to every unpacked file.
		err := unix.Removexattr(s.dir, "system.posix_acl_default")
		if err != nil && !errors.Is(err, unix.ENODATA) && !errors.Is(err, unix.ENOTSUP) {
			return &fs.PathError{Op: "remove the default ACL of", Path: s.dir, Err: err}
		}
		if err := marker.Save(&struct{}{}); err != nil {
			return err
		}
	}
	for _, sub := range []string{layersDir, joinsDir, refsDir, workDir, partsDir, aheadDir} {
		if err := durable.MkdirAll(s.path(sub), 0o700); err != nil {
			return err
		}
	}
	return nil
}

// Dirs returns the overlay lower folders of img, topmost first. Only all of them together are the image.
func (s *Store) Dirs(img Image) ([]string, error) {
	layers, err := s.layerDirs(img)
	if err != nil {
		return nil, fmt.Errorf("image %s: %w", img.Ref, err)
	}
	dirs := append([]string{s.joinDir(img)}, layer.Lowers(layers)...)
	for i, dir := range dirs {
		dirs[i] = layer.Tree(dir)
		if _, err := os.Stat(dirs[i]); err != nil {
			return nil, fmt.Errorf("image %s is not whole in the store and must be pulled again: %w", img.Ref, err)
		}
	}
	return dirs, nil
}

// Lookup returns, without asking a registry, the image that ref named when it was last pulled. The error matches
// ErrNotFound if it was never pulled or is no longer whole.
func (s *Store) Lookup(ref string) (Image, error) {
	parsed, err := oci.ParseReference(ref)
	if err != nil {
		return Image{}, err
	}
	img, err := record(s.refPath(parsed)).Load()
	if err != nil {
		return Image{}, err
	}
	if img != nil {
		if _, err := s.Dirs(*img); err == nil {
			img.Ref = ref
			return *img, nil
		}
	}
	return Image{}, fmt.Errorf("image %s: %w in the store", ref, ErrNotFound)
}

// withDigest finds a whole image by its digest. A record that cannot be read only costs a pull.
func (s *Store) withDigest(digest string) (Image, bool) {
	refs, _ := os.ReadDir(s.path(refsDir))
	for _, ref := range refs {
		if img, _ := record(s.path(refsDir, ref.Name())).Load(); img != nil && img.Digest == digest {
			_, err := s.Dirs(*img)
			return *img, err == nil
		}
	}
	return Image{}, false
}

// remember records img under ref. It writes nothing if nothing changed, so that a full disk does not matter then.
func (s *Store) remember(ctx context.Context, ref oci.Reference, img Image) error {
	path := s.refPath(ref)
	return s.withWorkDir(ctx, filepath.Base(path), func(work string) error {
		old, err := record(path).Load()
		if err == nil && old != nil && old.Digest == img.Digest && slices.Equal(old.Layers, img.Layers) {
			return durable.SyncDir(filepath.Dir(path))
		}
		draft := filepath.Join(work, "ref")
		if err := record(draft).Save(&img); err != nil {
			return err
		}
		return durable.Rename(draft, path)
	})
}

func record(path string) durable.State[Image] {
	return durable.State[Image]{Path: path, Format: storeFormat}
}

func (s *Store) path(elem ...string) string {
	return filepath.Join(s.dir, filepath.Join(elem...))
}

func (s *Store) refPath(ref oci.Reference) string {
	return s.path(refsDir, sum(ref.Canonical().String()))
}

func (s *Store) joinDir(img Image) string {
	return s.path(joinsDir, sum("join "+strings.Join(img.Layers, " ")))
}

func (s *Store) layerDirs(img Image) ([]string, error) {
	if len(img.Layers) == 0 {
		return nil, errors.New("it has no layers")
	}
	dirs := make([]string, len(img.Layers))
	for i, id := range img.Layers {
		key, ok := strings.CutPrefix(id, "sha256:")
		if !ok || !isKey(key) {
			return nil, fmt.Errorf("layer %d has the diff ID %q, which is not a SHA-256 digest", i+1, id)
		}
		dirs[i] = s.path(layersDir, key)
	}
	return dirs, nil
}

func (s *Store) explainDisk(err error) error {
	if errors.Is(err, unix.ENOSPC) {
		return fmt.Errorf("%w; free some space on the disk that holds %s", err, s.dir)
	}
	return err
}

func sum(text string) string {
	h := sha256.Sum256([]byte(text))
	return hex.EncodeToString(h[:])
}

func isKey(s string) bool {
	return len(s) == 2*sha256.Size && strings.Trim(s, "0123456789abcdef") == ""
}
