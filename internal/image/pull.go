package image

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"github.com/berth-project/berth/internal/image/layer"
)

// Pull puts the image that ref names into the store, and returns once it is durable. It fetches only the layers that
// the store lacks. A reference by digest that was pulled before needs no registry.
func (s *Store) Pull(ctx context.Context, ref string, o PullOptions) (Image, error) {
	parsed, err := parseReference(ref)
	if err != nil {
		return Image{}, err
	}
	defer releaseMemory()
	img, err := s.pull(ctx, parsed, o)
	if err != nil {
		return Image{}, fmt.Errorf("pull %s: %w", ref, s.explainDisk(err))
	}
	img.Ref = ref
	return img, nil
}

func (s *Store) pull(ctx context.Context, ref name.Reference, o PullOptions) (Image, error) {
	plain, err := parsePlainHosts(o.PlainHTTP)
	if err != nil {
		return Image{}, err
	}
	if err := s.sweep(); err != nil {
		return Image{}, err
	}
	if _, pinned := ref.(name.Digest); pinned {
		if img, err := s.Lookup(ref.Name()); err == nil {
			return img, s.remember(ctx, ref, img)
		}
	}

	progress := &meter{report: o.Progress}
	defer progress.stop()
	conns := newConnections()
	defer conns.CloseIdleConnections()
	wire := &wire{next: conns, plain: plain, patience: s.patience, onPause: progress.pause}
	repo, err := connect(ctx, ref.Context(), wire, o.Credentials)
	if err != nil {
		return Image{}, err
	}
	img, blobs, err := repo.resolve(ctx, ref)
	if err != nil {
		return Image{}, err
	}
	dirs, err := s.layerDirs(img)
	if err != nil {
		return Image{}, err
	}
	if err := s.fetchLayers(ctx, repo, blobs, dirs, progress); err != nil {
		return Image{}, err
	}
	err = s.publish(ctx, s.joinDir(img), func(work string) error { return layer.Join(ctx, work, dirs) })
	if errors.Is(err, layer.ErrInvalid) {
		return Image{}, badlyBuilt(err)
	}
	if err != nil {
		return Image{}, err
	}
	if err := s.remember(ctx, ref.Context().Digest(img.Digest), img); err != nil {
		return Image{}, err
	}
	return img, s.remember(ctx, ref, img)
}

func (s *Store) fetchLayers(ctx context.Context, repo *repository, blobs []blob, dirs []string, progress *meter) error {
	missing := make([]int64, len(blobs))
	for i, dir := range dirs {
		if slices.Index(dirs, dir) == i && !published(dir) {
			missing[i] = blobs[i].Size
			progress.expect(missing[i])
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	for i, dir := range dirs {
		if slices.Index(dirs, dir) != i {
			continue
		}
		group.Go(func() error {
			left := missing[i]
			count := func(n int64) {
				n = min(n, left)
				left -= n
				progress.add(n)
			}
			err := s.publish(ctx, dir, func(work string) error { return repo.unpack(ctx, blobs[i], work, count) })
			if err != nil {
				return fmt.Errorf("layer %d of %d (%s): %w", i+1, len(dirs), blobs[i].Digest, err)
			}
			count(left) // another pull may have done the work
			return nil
		})
	}
	return group.Wait()
}

// blob is a layer as the registry serves it.
type blob struct {
	v1.Descriptor
	diffID v1.Hash
}

// releaseMemory returns a pull's buffers at once, since an idle agent collects garbage only rarely. Pooled buffers
// take two collections.
func releaseMemory() {
	runtime.GC()
	debug.FreeOSMemory()
}
