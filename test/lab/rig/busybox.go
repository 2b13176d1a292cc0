package rig

import (
	"bytes"
	"context"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/berth-project/berth/internal/parts"
)

// PushBusybox pushes Busybox under another tag, with a layer of its own that holds the tag in /tag.
func (c *Cluster) PushBusybox(ctx context.Context, tag string) (Image, error) {
	images, err := podImages(ctx, parts.KubernetesVersion)
	if err != nil {
		return Image{}, err
	}
	var layer bytes.Buffer
	if err := (parts.Files{"tag": {Content: tag, Mode: 0o644}}).WriteTar(&layer); err != nil {
		return Image{}, err
	}
	image, err := mutate.AppendLayers(images[Busybox], static.NewLayer(layer.Bytes(), types.OCIUncompressedLayer))
	if err != nil {
		return Image{}, err
	}
	return c.push(ctx, Registry+"/busybox:"+tag, image)
}
