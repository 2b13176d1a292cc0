package oci

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const maxIndexDepth = 4

var errTooDeep = fmt.Errorf("its indexes nest deeper than the limit of %d", maxIndexDepth)

// Manifest is an index or an image manifest. The content tells which, since the media type is optional.
type Manifest struct {
	SchemaVersion int             `json:"schemaVersion"`
	MediaType     types.MediaType `json:"mediaType"`
	Manifests     []v1.Descriptor `json:"manifests"`
	Config        v1.Descriptor   `json:"config"`
	Layers        []v1.Descriptor `json:"layers"`
	Raw           []byte          `json:"-"`
}

// Config is the part of an image's configuration that matters here.
type Config struct {
	OS           string    `json:"os"`
	Architecture string    `json:"architecture"`
	Variant      string    `json:"variant"`
	RootFS       v1.RootFS `json:"rootfs"`
}

// IsIndex reports whether the manifest lists others.
func (m Manifest) IsIndex() bool { return m.Manifests != nil }

// blobs lists an image's configuration and layers.
func (m Manifest) blobs() []v1.Descriptor {
	if m.IsIndex() {
		return nil
	}
	return append([]v1.Descriptor{m.Config}, m.Layers...)
}

// Descriptor describes the manifest itself.
func (m Manifest) Descriptor() v1.Descriptor {
	d := v1.Descriptor{MediaType: m.MediaType, Digest: Digest(m.Raw), Size: int64(len(m.Raw))}
	switch {
	case d.MediaType != "":
	case m.IsIndex():
		d.MediaType = types.OCIImageIndex
	default:
		d.MediaType = types.OCIManifestSchema1
	}
	return d
}

func (m Manifest) check() error {
	if m.SchemaVersion != 2 {
		return fmt.Errorf("its manifest has schema version %d, and only 2 is supported; push it with a current tool", m.SchemaVersion)
	}
	if slices.ContainsFunc(m.blobs(), func(d v1.Descriptor) bool { return d.Digest.Algorithm != "sha256" || d.Size < 0 }) {
		return fmt.Errorf("%w: its manifest lists a blob without a size or a SHA-256 digest", ErrCorrupt)
	}
	return nil
}

// Root fetches the manifest that the image's reference names.
func (o *Origin) Root(ctx context.Context) (Manifest, error) {
	m, raw, err := readDocument[Manifest](ctx, o, manifests, o.id)
	m.Raw = raw
	return m, err
}

// Manifest fetches an entry of an index.
func (o *Origin) Manifest(ctx context.Context, entry v1.Descriptor) (Manifest, error) {
	m, raw, err := readDocument[Manifest](ctx, o, manifests, entry.Digest.String())
	if err != nil {
		return m, fmt.Errorf("manifest %s: %w", entry.Digest, err)
	}
	m.Raw = raw
	return m, nil
}

func (o *Origin) config(ctx context.Context, m Manifest) (Config, error) {
	if !m.Config.MediaType.IsConfig() {
		return Config{}, fmt.Errorf("it is not a container image: its configuration has the type %q", m.Config.MediaType)
	}
	c, _, err := readDocument[Config](ctx, o, blobs, m.Config.Digest.String())
	if err != nil {
		return c, fmt.Errorf("configuration %s: %w", m.Config.Digest, err)
	}
	return c, nil
}

// Resolve finds the image for Linux on an architecture. It returns the manifests from the root to that image's own.
func (o *Origin) Resolve(ctx context.Context, arch string) ([]Manifest, Config, error) {
	m, err := o.Root(ctx)
	chain := []Manifest{m}
	for ; err == nil && m.IsIndex(); chain = append(chain, m) {
		if len(chain) > maxIndexDepth {
			return nil, Config{}, errTooDeep
		}
		var chosen v1.Descriptor
		if chosen, err = choosePlatform(o.available(m), arch); err == nil {
			m, err = o.Manifest(ctx, chosen)
		}
	}
	if err != nil {
		return nil, Config{}, err
	}
	c, err := o.config(ctx, m)
	if err == nil && (c.OS != "linux" || c.Architecture != arch) {
		err = wrongPlatform(c.OS+"/"+c.Architecture, arch)
	}
	return chain, c, err
}

// available returns an index's entries, except those that were left out when a bundle was saved.
func (o *Origin) available(index Manifest) []v1.Descriptor {
	b, local := o.sources[0].(*Bundle)
	return slices.DeleteFunc(slices.Clone(index.Manifests), func(d v1.Descriptor) bool {
		return d.Digest.Hex == "" || (local && !b.has(d.Digest.String()))
	})
}

// choosePlatform takes the lowest variant of the architecture, which runs on the most CPUs. Failing that it takes
// an entry that names no platform, and leaves the verdict to that image's configuration.
func choosePlatform(entries []v1.Descriptor, arch string) (v1.Descriptor, error) {
	var best, unnamed *v1.Descriptor
	var others []string
	for _, d := range entries {
		switch p := d.Platform; {
		case d.Annotations["vnd.docker.reference.type"] == "attestation-manifest":
		case p == nil:
			if unnamed == nil && (d.ArtifactType == "" || types.MediaType(d.ArtifactType).IsConfig()) {
				unnamed = &d
			}
		case p.OS == "linux" && p.Architecture == arch:
			if best == nil || p.Variant < best.Platform.Variant {
				best = &d
			}
		case p.OS != "unknown":
			others = append(others, p.String())
		}
	}
	switch {
	case best != nil:
		return *best, nil
	case unnamed != nil:
		return *unnamed, nil
	}
	return v1.Descriptor{}, wrongPlatform(strings.Join(others, ", "), arch)
}

func wrongPlatform(has, arch string) error {
	return fmt.Errorf("%w: the image is for %.200q; this host needs one for linux/%s", ErrPlatform, has, arch)
}
