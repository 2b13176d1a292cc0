package rig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/berth-project/berth/internal/parts"
	"github.com/berth-project/berth/packaging/nodeimage"
)

// NodeImageRef is the reference of a node image in the lab's registry, pushed or not.
func NodeImageRef(tag string) string { return Registry + "/node:" + tag }

// Image is an image in the lab's registry.
type Image struct {
	Ref, Digest string
	// Layers are the digests of its blobs, lowest first.
	Layers []string
}

// StartRegistry starts the registry, unless it is running.
func (c *Cluster) StartRegistry(ctx context.Context) error {
	if c.registry.Running() {
		return nil
	}
	root, err := serversTree.Dir(ctx)
	if err != nil {
		return err
	}
	program := filepath.Join(root, "usr/bin/docker-registry")
	c.registry, err = c.serve(c.net.answers("http://"+Registry+"/v2/"), program, "serve", c.path("registry.yaml"))
	return err
}

// StopRegistry kills the registry. Its images stay.
func (c *Cluster) StopRegistry() { c.registry.Kill() }

// RegistryLog has a line for each request since the registry last started, which begins with the client's address.
func (c *Cluster) RegistryLog() string { return c.registry.Log() }

func (c *Cluster) fillRegistry(ctx context.Context, version string) error {
	if err := c.StartRegistry(ctx); err != nil {
		return err
	}
	images, err := podImages(ctx, version)
	if err != nil {
		return err
	}
	for ref, image := range images {
		if _, err := c.push(ctx, ref, image); err != nil {
			return err
		}
	}
	_, err = c.PushNodeImage(ctx, "v"+parts.KubernetesVersion, parts.KubernetesVersion, nil)
	return err
}

// PushNodeImage pushes the node image of a Kubernetes version under a tag, with one more layer if there are files.
func (c *Cluster) PushNodeImage(ctx context.Context, tag, version string, extra parts.Files) (Image, error) {
	image, err := nodeimage.Build(ctx, version)
	if err != nil {
		return Image{}, err
	}
	if len(extra) > 0 {
		var layer bytes.Buffer
		if err := extra.WriteTar(&layer); err != nil {
			return Image{}, err
		}
		if image, err = mutate.AppendLayers(image, static.NewLayer(layer.Bytes(), types.OCIUncompressedLayer)); err != nil {
			return Image{}, err
		}
	}
	return c.push(ctx, NodeImageRef(tag), image)
}

// PushBaseImage pushes the node image that has none of the Kubernetes programs.
func (c *Cluster) PushBaseImage(ctx context.Context) (Image, error) {
	image, err := nodeimage.Base(ctx)
	if err != nil {
		return Image{}, err
	}
	return c.push(ctx, NodeImageRef(nodeimage.BaseTag), image)
}

func (c *Cluster) push(ctx context.Context, ref string, image v1.Image) (Image, error) {
	tag, err := name.NewTag(ref, name.Insecure)
	if err != nil {
		return Image{}, err
	}
	c.pushing.Lock()
	defer c.pushing.Unlock()
	if err := remote.Write(tag, image, remote.WithContext(ctx), remote.WithTransport(c.net.transport())); err != nil {
		return Image{}, fmt.Errorf("push %s: %w", ref, err)
	}
	manifest, err := image.Manifest()
	if err != nil {
		return Image{}, err
	}
	digest, err := image.Digest()
	pushed := Image{Ref: ref, Digest: digest.String()}
	for _, layer := range manifest.Layers {
		pushed.Layers = append(pushed.Layers, layer.Digest.String())
	}
	return pushed, err
}

// FlipBlob inverts the middle byte of a blob on the registry's disk. Doing it again mends the blob.
func (c *Cluster) FlipBlob(digest string) error {
	hash, err := v1.NewHash(digest)
	if err != nil {
		return err
	}
	path := filepath.Join(c.path("registry"), "docker/registry/v2/blobs", hash.Algorithm, hash.Hex[:2], hash.Hex, "data")
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	blob, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	middle := len(data) / 2
	_, err = blob.WriteAt([]byte{^data[middle]}, int64(middle))
	return errors.Join(err, blob.Close())
}
