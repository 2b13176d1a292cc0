package rig

import (
	"context"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/berth-project/berth/packaging/controllerimage"
)

// ControllerImage is the repository of the controller's image in the lab's registry.
const ControllerImage = Registry + "/controller"

// PushControllerImage assembles the controller's image from the built programs, and pushes it under each tag.
func (c *Cluster) PushControllerImage(ctx context.Context, tags ...string) error {
	folder, err := c.run.programs()
	if err != nil {
		return err
	}
	index, err := controllerimage.Build("lab", map[string]string{runtime.GOARCH: folder})
	if err != nil {
		return err
	}
	repository, err := name.NewRepository(ControllerImage, name.Insecure)
	if err != nil {
		return err
	}
	c.pushing.Lock()
	defer c.pushing.Unlock()
	for _, tag := range tags {
		if err := remote.WriteIndex(repository.Tag(tag), index, remote.WithContext(ctx), remote.WithTransport(c.net.transport())); err != nil {
			return err
		}
	}
	return nil
}
