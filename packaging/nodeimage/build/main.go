// Build writes the node image to an OCI layout, and can push it to a registry.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/match"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/berth-project/berth/internal/parts"
	"github.com/berth-project/berth/packaging/nodeimage"
)

const refNameAnnotation = "org.opencontainers.image.ref.name"

var (
	version   = flag.String("kubernetes", parts.KubernetesVersion, "the kubelet's `version`")
	out       = flag.String("out", "dist/images/node", "the OCI layout `folder`, in which the image is tagged with that version")
	push      = flag.String("push", "", "also push to this `reference`, with the logins of Docker or Podman; the tag defaults to the version")
	plainHTTP = flag.Bool("plain-http", false, "let the registry serve no TLS")
)

func main() {
	flag.Parse()
	if err := build(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "node image:", err)
		os.Exit(1)
	}
}

func build(ctx context.Context) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; see -help", flag.Arg(0))
	}
	number := strings.TrimPrefix(*version, "v")
	tag := "v" + number
	target, err := pushTarget(tag)
	if err != nil {
		return err
	}
	image, err := nodeimage.Build(ctx, number)
	if err != nil {
		return err
	}
	digest, err := image.Digest()
	if err != nil {
		return err
	}
	if err := save(image, tag); err != nil {
		return fmt.Errorf("write %s: %w", *out, err)
	}
	fmt.Printf("%s:%s@%s\n", *out, tag, digest)
	if target == nil {
		return nil
	}
	if err := remote.Write(target, image, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("push %s: %w", target, err)
	}
	fmt.Printf("%s@%s\n", target.Name(), digest)
	return nil
}

func pushTarget(tag string) (name.Reference, error) {
	if *push == "" {
		return nil, nil
	}
	options := []name.Option{name.WithDefaultTag(tag), name.WithDefaultRegistry("")}
	if *plainHTTP {
		options = append(options, name.Insecure)
	}
	target, err := name.NewTag(*push, options...)
	if err != nil || target.RegistryStr() == "" {
		return nil, fmt.Errorf("-push %q: write it as REGISTRY/REPOSITORY or REGISTRY/REPOSITORY:TAG", *push)
	}
	return target, nil
}

// save leaves the layout's images of other versions in place.
func save(image v1.Image, tag string) error {
	dir, err := layout.FromPath(*out)
	if errors.Is(err, fs.ErrNotExist) {
		dir, err = layout.Write(*out, empty.Index)
	}
	if err != nil {
		return err
	}
	return dir.ReplaceImage(image, match.Name(tag), layout.WithAnnotations(map[string]string{refNameAnnotation: tag}))
}
