package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/match"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

const refNameAnnotation = "org.opencontainers.image.ref.name"

// artifact is a v1.Image or a v1.ImageIndex.
type artifact interface {
	remote.Taggable
	Digest() (v1.Hash, error)
}

// destination is where the images of one name go. repository is nil unless they are pushed.
type destination struct {
	layout     string
	repository *name.Repository
}

func newDestination(image string) (destination, error) {
	d := destination{layout: filepath.Join(*out, image)}
	if *registry == "" {
		return d, nil
	}
	options := []name.Option{name.WithDefaultRegistry("")}
	if *plainHTTP {
		options = append(options, name.Insecure)
	}
	repository, err := name.NewRepository(strings.TrimRight(*registry, "/")+"/"+image, options...)
	if err != nil || repository.RegistryStr() == "" {
		return d, fmt.Errorf("the registry %q must have the form HOST[:PORT][/PATH], such as registry.example.com/berth", *registry)
	}
	if err := remote.CheckPushPermission(repository.Tag("latest"), authn.DefaultKeychain, remote.DefaultTransport); err != nil {
		return d, fmt.Errorf("cannot push to %s; check its address, and that this user has logged in with Docker or Podman: %w", repository, err)
	}
	d.repository = &repository
	return d, nil
}

func (d destination) publish(ctx context.Context, tag string, a artifact) error {
	digest, err := a.Digest()
	if err != nil {
		return err
	}
	if err := d.save(tag, a); err != nil {
		return fmt.Errorf("write %s: %w", d.layout, err)
	}
	fmt.Printf("%s:%s@%s\n", d.layout, tag, digest)
	if d.repository == nil {
		return nil
	}
	target := d.repository.Tag(tag)
	if err := remote.Push(target, a, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("push %s: %w", target, err)
	}
	fmt.Printf("%s@%s\n", target.Name(), digest)
	return nil
}

// save leaves the layout's other tags in place.
func (d destination) save(tag string, a artifact) error {
	dir, err := layout.FromPath(d.layout)
	if errors.Is(err, fs.ErrNotExist) {
		dir, err = layout.Write(d.layout, empty.Index)
	}
	if err != nil {
		return err
	}
	named := layout.WithAnnotations(map[string]string{refNameAnnotation: tag})
	if index, ok := a.(v1.ImageIndex); ok {
		return dir.ReplaceIndex(index, match.Name(tag), named)
	}
	return dir.ReplaceImage(a.(v1.Image), match.Name(tag), named)
}
