package image

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const (
	maxDocument   = 4 << 20 // an index, a manifest or a configuration
	maxIndexDepth = 4
	maxLayers     = 128
)

const acceptedManifests = types.OCIImageIndex + "," + types.OCIManifestSchema1 + "," +
	types.DockerManifestList + "," + types.DockerManifestSchema2

// manifest is an index or an image manifest. The content tells which, since the media type is optional.
type manifest struct {
	SchemaVersion int             `json:"schemaVersion"`
	Manifests     []v1.Descriptor `json:"manifests"`
	Config        v1.Descriptor   `json:"config"`
	Layers        []v1.Descriptor `json:"layers"`
}

// config is the part of an image's configuration that matters here.
type config struct {
	OS           string    `json:"os"`
	Architecture string    `json:"architecture"`
	RootFS       v1.RootFS `json:"rootfs"`
}

// resolve finds the layers of the image for this host.
func (r *repository) resolve(ctx context.Context, ref name.Reference) (Image, []blob, error) {
	m, digest, err := readDocument[manifest](ctx, r, "manifests", ref.Identifier())
	if err != nil {
		return Image{}, nil, err
	}
	for depth := 0; m.Manifests != nil; depth++ {
		if depth == maxIndexDepth {
			return Image{}, nil, fmt.Errorf("its indexes nest deeper than the limit of %d", maxIndexDepth)
		}
		chosen, err := choosePlatform(m.Manifests)
		if err != nil {
			return Image{}, nil, err
		}
		if m, _, err = readDocument[manifest](ctx, r, "manifests", chosen.Digest.String()); err != nil {
			return Image{}, nil, fmt.Errorf("manifest %s: %w", chosen.Digest, err)
		}
	}
	if err := m.check(); err != nil {
		return Image{}, nil, err
	}
	c, _, err := readDocument[config](ctx, r, "blobs", m.Config.Digest.String())
	if err != nil {
		return Image{}, nil, fmt.Errorf("configuration %s: %w", m.Config.Digest, err)
	}
	if c.OS != "linux" || c.Architecture != runtime.GOARCH {
		return Image{}, nil, wrongPlatform(c.OS + "/" + c.Architecture)
	}
	if len(c.RootFS.DiffIDs) != len(m.Layers) {
		return Image{}, nil, badlyBuilt(fmt.Errorf("its manifest lists %d layers and its configuration %d",
			len(m.Layers), len(c.RootFS.DiffIDs)))
	}
	img := Image{Ref: ref.Name(), Digest: digest}
	var blobs []blob
	for i, id := range c.RootFS.DiffIDs {
		img.Layers = append(img.Layers, id.String())
		blobs = append(blobs, blob{m.Layers[i], id})
	}
	return img, blobs, nil
}

func (m manifest) check() error {
	switch {
	case m.SchemaVersion != 2:
		return fmt.Errorf("its manifest has schema version %d, and only 2 is supported; push it with a current tool", m.SchemaVersion)
	case !m.Config.MediaType.IsConfig():
		return fmt.Errorf("it is not a container image: its configuration has the type %q", m.Config.MediaType)
	case len(m.Layers) > maxLayers:
		return fmt.Errorf("it has %d layers, and the limit is %d; build it with fewer", len(m.Layers), maxLayers)
	}
	for _, d := range append([]v1.Descriptor{m.Config}, m.Layers...) {
		if d.Digest.Algorithm != "sha256" || d.Size < 0 {
			return fmt.Errorf("%w: its manifest lists a blob without a size or a SHA-256 digest", ErrCorrupt)
		}
	}
	return nil
}

// choosePlatform takes the lowest variant of the host's architecture, which runs on the most CPUs. Failing that it
// takes an entry that names no platform, and leaves the verdict to that image's configuration.
func choosePlatform(entries []v1.Descriptor) (v1.Descriptor, error) {
	var best, unnamed *v1.Descriptor
	var others []string
	for _, d := range entries {
		switch p := d.Platform; {
		case d.Digest.Hex == "", d.Annotations["vnd.docker.reference.type"] == "attestation-manifest":
		case p == nil:
			if unnamed == nil && (d.ArtifactType == "" || types.MediaType(d.ArtifactType).IsConfig()) {
				unnamed = &d
			}
		case p.OS == "linux" && p.Architecture == runtime.GOARCH:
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
	return v1.Descriptor{}, wrongPlatform(strings.Join(others, ", "))
}

func wrongPlatform(has string) error {
	return fmt.Errorf("%w: the image is for %.200q; this host needs one for linux/%s", ErrPlatform, has, runtime.GOARCH)
}

// readDocument fetches JSON by tag or digest, and returns it with its digest.
func readDocument[T manifest | config](ctx context.Context, r *repository, kind, id string) (doc T, digest string, err error) {
	body, err := r.get(ctx, kind, id)
	if err != nil {
		return doc, "", err
	}
	defer body.Close()
	raw, err := io.ReadAll(io.LimitReader(body, maxDocument+1))
	if err != nil {
		return doc, "", fmt.Errorf("the registry's answer broke off: %w", err)
	}
	if len(raw) > maxDocument {
		return doc, "", fmt.Errorf("the registry's answer is over the limit of %d MiB for a manifest or configuration", maxDocument>>20)
	}
	hash := sha256.New()
	hash.Write(raw)
	if algorithm, hex, pinned := strings.Cut(id, ":"); pinned {
		if err := checkDigest("what the registry sent", hash, v1.Hash{Algorithm: algorithm, Hex: hex}); err != nil {
			return doc, "", err
		}
	}
	if err := json.Unmarshal(raw, &doc); err != nil {
		return doc, "", fmt.Errorf("%w: the registry's answer is not a valid manifest or configuration: %w", ErrCorrupt, err)
	}
	return doc, digestOf(hash), nil
}
