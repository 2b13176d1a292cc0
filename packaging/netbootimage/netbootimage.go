// Package netbootimage builds the image from which a bare-metal host boots the installer: Debian's kernel and signed
// boot loaders, and an initramfs with berth-installer as /init. docs/netboot.md describes it.
package netbootimage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/gzip"

	"github.com/berth-project/berth/internal/parts"
)

// Options say which image to build.
type Options struct {
	// Architecture is amd64 or arm64, whatever this machine's is.
	Architecture string
	// Installer is the path of a berth-installer that was built for it, without cgo.
	Installer string
	// Version is for the image's label.
	Version string
	// Arguments are added to the kernel's command line.
	Arguments []string
}

// Build returns the image for one architecture. Only its last layer depends on more than Debian's packages.
func Build(ctx context.Context, o Options) (v1.Image, error) {
	debian, own, err := o.files(ctx)
	if err != nil {
		return nil, err
	}
	lower, err := debian.Layer("netboot")
	if err != nil {
		return nil, err
	}
	upper, err := uncachedLayer(own)
	if err != nil {
		return nil, err
	}
	image, err := parts.Image(v1.Config{Labels: map[string]string{
		"org.opencontainers.image.title": "Berth netboot", "org.opencontainers.image.version": o.Version,
	}}, lower, upper)
	if err != nil {
		return nil, err
	}
	config, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	config.Architecture = o.Architecture
	return mutate.ConfigFile(image, config)
}

// Index returns the images for several architectures under one digest.
func Index(ctx context.Context, each ...Options) (v1.ImageIndex, error) {
	entries := make([]mutate.IndexAddendum, len(each))
	for i, o := range each {
		image, err := Build(ctx, o)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", o.Architecture, err)
		}
		entries[i].Add, entries[i].Platform = image, &v1.Platform{OS: "linux", Architecture: o.Architecture}
	}
	return mutate.AppendManifests(mutate.IndexMediaType(empty.Index, types.OCIImageIndex), entries...), nil
}

func (o Options) files(ctx context.Context) (debian, own parts.Files, err error) {
	p, ok := platforms[o.Architecture]
	if !ok {
		return nil, nil, fmt.Errorf("there is no netboot image for the architecture %q; use amd64 or arm64", o.Architecture)
	}
	installer, err := readInstaller(o.Installer, p)
	if err != nil {
		return nil, nil, err
	}
	t, err := p.tree(ctx)
	if err != nil {
		return nil, nil, err
	}
	if debian, err = t.files(); err != nil {
		return nil, nil, err
	}
	initrd, err := t.initramfs(ctx, installer)
	if err != nil {
		return nil, nil, err
	}
	// Without quiet, the kernel spends seconds on a serial line. After a panic, the host leaves the installer.
	arguments := slices.Concat(p.consoles, []string{"quiet", "panic=30"}, o.Arguments)
	return debian, parts.Files{
		"netboot/initrd.img": {Mode: 0o644, Content: string(initrd)},
		"netboot/cmdline":    {Mode: 0o644, Content: strings.Join(arguments, " ") + "\n"},
	}, nil
}

// uncachedLayer keeps the cache from growing with each build of the installer. The initramfs is compressed already.
func uncachedLayer(files parts.Files) (v1.Layer, error) {
	var blob bytes.Buffer
	stored, err := gzip.NewWriterLevel(&blob, gzip.NoCompression)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(files.WriteTar(stored), stored.Close()); err != nil {
		return nil, err
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(blob.Bytes())), nil
	}, tarball.WithMediaType(types.OCILayer))
}
