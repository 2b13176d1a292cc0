package oci

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// maxManifests bounds the manifests of one image, on all its platforms.
const maxManifests = 256

// Content is all that makes up an image. Its blobs are yet to be read.
type Content struct {
	Origin *Origin
	// Manifests has each index after its entries, so the root is last.
	Manifests []Manifest
	Blobs     []v1.Descriptor
	// Platforms are sorted, and written as OS/ARCH[/VARIANT].
	Platforms []string
}

// Root returns the manifest that the image's reference names.
func (c Content) Root() Manifest { return c.Manifests[len(c.Manifests)-1] }

// Has reports whether an entry of an index is part of the content.
func (c Content) Has(entry v1.Descriptor) bool {
	return slices.ContainsFunc(c.Manifests, func(m Manifest) bool { return m.Descriptor().Digest == entry.Digest })
}

// IDs returns the digests of the configurations, by which containerd also names an image.
func (c Content) IDs() (ids []string) {
	for _, m := range c.Manifests {
		if !m.IsIndex() {
			ids = append(ids, m.Config.Digest.String())
		}
	}
	return ids
}

// Gather reads an image's manifests for some platforms, or for all if none is given. An index is kept as it is, and
// so keeps its digest, even if some of its entries are left out.
func (o *Origin) Gather(ctx context.Context, platforms []v1.Platform) (Content, error) {
	root, err := o.Root(ctx)
	if err != nil {
		return Content{}, err
	}
	g := gatherer{Content: Content{Origin: o}, wanted: platforms}
	if err := g.add(ctx, root, nil, 0); err != nil {
		return Content{}, err
	}
	if len(g.Platforms) == 0 && len(platforms) > 0 {
		return Content{}, fmt.Errorf("%w: the image is only for %.200q", ErrPlatform, strings.Join(g.others, ", "))
	}
	slices.Sort(g.Platforms)
	g.Platforms = slices.Compact(g.Platforms)
	return g.Content, nil
}

type gatherer struct {
	Content
	wanted []v1.Platform
	others []string
}

func (g *gatherer) wants(p v1.Platform) bool {
	if len(g.wanted) == 0 || slices.ContainsFunc(g.wanted, p.Satisfies) {
		return true
	}
	if p.OS != "unknown" {
		g.others = append(g.others, p.String())
	}
	return false
}

func (g *gatherer) add(ctx context.Context, m Manifest, platform *v1.Platform, depth int) error {
	if depth > maxIndexDepth {
		return errTooDeep
	}
	if len(g.Manifests) >= maxManifests {
		return fmt.Errorf("it has more manifests than the limit of %d", maxManifests)
	}
	for _, entry := range g.Origin.available(m) {
		if entry.Platform != nil && !g.wants(*entry.Platform) {
			continue
		}
		child, err := g.Origin.Manifest(ctx, entry)
		if err == nil {
			err = g.add(ctx, child, entry.Platform, depth+1)
		}
		if err != nil {
			return err
		}
	}
	if platform == nil && m.Config.MediaType.IsConfig() {
		c, err := g.Origin.config(ctx, m)
		if err != nil {
			return err
		}
		platform = &v1.Platform{OS: c.OS, Architecture: c.Architecture, Variant: c.Variant}
	}
	if platform != nil && platform.OS != "unknown" && g.wants(*platform) {
		g.Platforms = append(g.Platforms, v1.Platform{OS: platform.OS, Architecture: platform.Architecture, Variant: platform.Variant}.String())
	}
	for _, blob := range m.blobs() {
		// The base layers of older Windows images are in no registry.
		foreign := !blob.MediaType.IsDistributable() && len(blob.URLs) > 0
		if !foreign && !slices.ContainsFunc(g.Blobs, func(b v1.Descriptor) bool { return b.Digest == blob.Digest }) {
			g.Blobs = append(g.Blobs, blob)
		}
	}
	g.Manifests = append(g.Manifests, m)
	return nil
}
