package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"github.com/berth-project/berth/internal/fetch"
	"github.com/berth-project/berth/internal/image/layer"
	"github.com/berth-project/berth/internal/image/oci"
)

const (
	maxLayers = 128
	// layersAtOnce bounds a pull's memory. Each keeps up to two cores busy.
	layersAtOnce = 3
	// pullGCPercent suits a heap that is mostly buffers, which cost nothing to scan.
	pullGCPercent = 25
	// maxDownload is ten times a node image with a GPU's libraries.
	maxDownload = 64 << 30
)

// Pull puts the image that ref names into the store, and returns once it is durable. It fetches only the layers that
// the store lacks, and goes on where an earlier pull broke off. A digest that was pulled before, under any name,
// needs no registry.
func (s *Store) Pull(ctx context.Context, ref string, o PullOptions) (Image, error) {
	parsed, err := oci.ParseReference(ref)
	if err != nil {
		return Image{}, err
	}
	defer releaseMemory()
	defer debug.SetGCPercent(debug.SetGCPercent(pullGCPercent))
	use, err := s.use(ctx)
	if err != nil {
		return Image{}, fmt.Errorf("pull %s: %w", ref, s.explainDisk(err))
	}
	defer use.Close()
	p := &pull{Store: s, PullOptions: o, ref: parsed, resumable: true}
	img, err := p.run(ctx)
	if fetch.DiskFull(err) {
		// The image may still fit without the copies that are kept for resuming.
		if p.resumable = false; s.dropParts() == nil && p.downloaded {
			img, err = p.run(ctx)
		}
	}
	if err == nil {
		err = s.dropParts()
	}
	if err == nil && o.Ahead {
		err = s.markAhead(img)
	}
	if err != nil {
		return Image{}, fmt.Errorf("pull %s: %w", ref, s.explainDisk(err))
	}
	img.Ref = ref
	return img, nil
}

type pull struct {
	*Store
	PullOptions
	ref      oci.Reference
	progress *meter
	// resumable keeps each layer's download on disk until it is unpacked. downloaded says that there were any.
	resumable, downloaded bool
}

func (p *pull) run(ctx context.Context) (Image, error) {
	plain, err := oci.ParsePlainHosts(p.PlainHTTP)
	if err != nil {
		return Image{}, err
	}
	if err := p.sweep(); err != nil {
		return Image{}, err
	}
	if img, found := p.withDigest(p.ref.Digest); found {
		return img, p.remember(ctx, p.ref, img)
	}
	p.progress = &meter{report: p.Progress}
	defer p.progress.stop()

	var notBundled error
	if p.Bundle != "" {
		img, err := p.fromBundle(ctx)
		if !errors.Is(err, ErrNotFound) {
			return img, err
		}
		notBundled = err
	}
	conns := p.Route.Transport()
	defer conns.CloseIdleConnections()
	client := oci.Client{
		Transport: conns, PlainHTTP: plain, Mirrors: p.Mirrors, Logins: oci.Logins(p.Credentials),
		Patience: p.patience, OnPause: p.progress.pause,
	}
	img, err := p.from(ctx, client.Origin(p.ref))
	if err != nil && notBundled != nil {
		err = fmt.Errorf("%s; and from its registry: %w", notBundled.Error(), err)
	}
	return img, err
}

// fromBundle returns ErrNotFound if the bundle lacks the image. Of one that is gone, the store may remember it.
func (p *pull) fromBundle(ctx context.Context) (Image, error) {
	bundle, err := oci.OpenBundle(p.Bundle)
	if errors.Is(err, fs.ErrNotExist) {
		if img, err := p.Lookup(p.ref.String()); err == nil {
			return img, nil
		}
		return Image{}, fmt.Errorf("the bundle %s was %w", p.Bundle, ErrNotFound)
	}
	if err != nil {
		return Image{}, err
	}
	defer bundle.Close()
	digest, err := bundle.Find(p.ref)
	if err != nil {
		return Image{}, err
	}
	return p.from(ctx, bundle.Origin(digest))
}

func (p *pull) from(ctx context.Context, origin *oci.Origin) (Image, error) {
	chain, config, err := origin.Resolve(ctx, runtime.GOARCH)
	if err != nil {
		return Image{}, err
	}
	blobs, diffIDs := chain[len(chain)-1].Layers, config.RootFS.DiffIDs
	if len(blobs) > maxLayers {
		return Image{}, fmt.Errorf("it has %d layers, and the limit is %d; build it with fewer", len(blobs), maxLayers)
	}
	var size int64
	for _, blob := range blobs {
		size += min(blob.Size, maxDownload+1)
	}
	if size > maxDownload {
		return Image{}, fmt.Errorf("its layers come to more than the limit of %d GiB; build it smaller", maxDownload>>30)
	}
	if len(diffIDs) != len(blobs) {
		return Image{}, badlyBuilt(fmt.Errorf("its manifest lists %d layers and its configuration %d", len(blobs), len(diffIDs)))
	}
	img := Image{Ref: p.ref.String(), Digest: chain[0].Descriptor().Digest.String()}
	for _, id := range diffIDs {
		img.Layers = append(img.Layers, id.String())
	}
	dirs, err := p.layerDirs(img)
	if err != nil {
		return Image{}, err
	}
	if err := p.fetchLayers(ctx, origin, blobs, dirs); err != nil {
		return Image{}, err
	}
	err = p.publish(ctx, p.joinDir(img), func(work string) error { return layer.Join(ctx, work, dirs) })
	if errors.Is(err, layer.ErrInvalid) {
		return Image{}, badlyBuilt(err)
	}
	if err != nil {
		return Image{}, err
	}
	if err := p.remember(ctx, p.ref.At(img.Digest), img); err != nil {
		return Image{}, err
	}
	return img, p.remember(ctx, p.ref, img)
}

func (p *pull) fetchLayers(ctx context.Context, origin *oci.Origin, blobs []v1.Descriptor, dirs []string) error {
	missing := make([]int64, len(blobs))
	for i, dir := range dirs {
		if slices.Index(dirs, dir) == i && !published(dir) {
			missing[i], p.downloaded = blobs[i].Size, true
			p.progress.expect(missing[i])
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(layersAtOnce)
	spare := make(decoders, layersAtOnce)
	// A large layer that began last would end long after the others.
	order := make([]int, len(dirs))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(missing[b], missing[a]) })
	for _, i := range order {
		dir := dirs[i]
		if slices.Index(dirs, dir) != i {
			continue
		}
		group.Go(func() error {
			var counted int64
			count := func(done, _ int64) {
				done = min(done, missing[i])
				p.progress.add(done - counted)
				counted = done
			}
			err := p.publish(ctx, dir, func(work string) error {
				return p.fetchLayer(ctx, origin, blobs[i], work, count, spare)
			})
			if err != nil {
				return fmt.Errorf("layer %d of %d (%s): %w", i+1, len(dirs), blobs[i].Digest, err)
			}
			count(missing[i], 0) // another pull may have done the work
			return nil
		})
	}
	return group.Wait()
}

// fetchLayer unpacks a layer as it arrives. The work folder is named by its diff ID, whose lock also guards the part.
func (p *pull) fetchLayer(ctx context.Context, origin *oci.Origin, blob v1.Descriptor, work string, count func(done, total int64), spare decoders) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	diffID, transfer := filepath.Base(work), oci.Transfer{Progress: count}
	if p.resumable {
		transfer.Part = p.path(partsDir, diffID)
	}
	return origin.Blob(ctx, blob, transfer, func(download io.Reader) error {
		// A download that starts again leaves files of its first try.
		if err := errors.Join(os.RemoveAll(work), os.Mkdir(work, 0o700)); err != nil {
			return err
		}
		return unpack(ctx, cancel, download, work, diffID, spare)
	})
}

// releaseMemory returns a pull's buffers at once, since an idle agent collects garbage only rarely. Pooled buffers
// take two collections.
func releaseMemory() {
	runtime.GC()
	debug.FreeOSMemory()
}
