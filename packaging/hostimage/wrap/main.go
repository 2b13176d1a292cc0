// Wrap pushes a raw disk to a registry, as an image that HostReplace can install.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/packaging/hostimage"
)

var (
	architecture = flag.String("architecture", v1alpha3.DefaultPXEArchitecture, "the `processor` that the disk is for: amd64 or arm64")
	plainHTTP    = flag.Bool("plain-http", false, "let the registry serve no TLS")
)

func main() {
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: wrap [FLAG...] DISK REGISTRY/NAME:TAG")
		flag.PrintDefaults()
	}
	if flag.Parse(); flag.NArg() != 2 {
		flag.Usage()
		os.Exit(2)
	}
	if err := push(context.Background(), flag.Arg(0), flag.Arg(1)); err != nil {
		fmt.Fprintln(os.Stderr, "wrap:", err)
		os.Exit(1)
	}
}

func push(ctx context.Context, disk, reference string) (err error) {
	options := []name.Option{name.WithDefaultRegistry("")}
	if *plainHTTP {
		options = append(options, name.Insecure)
	}
	tag, err := name.NewTag(reference, options...)
	if err != nil || tag.RegistryStr() == "" {
		return fmt.Errorf("the image %q must have the form REGISTRY/NAME:TAG, such as registry.example.com/host:v1", reference)
	}
	// A missing login shows before the minutes of compressing.
	if err := remote.CheckPushPermission(tag, authn.DefaultKeychain, remote.DefaultTransport); err != nil {
		return fmt.Errorf("cannot push to %s; check its address, and that this user has logged in with Docker or Podman: %w", tag, err)
	}
	work, err := os.MkdirTemp("", "berth-wrap-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	image, err := hostimage.Wrap(disk, *architecture, work)
	if err != nil {
		return err
	}
	if err := remote.Write(tag, image, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("push %s: %w", tag, err)
	}
	digest, err := image.Digest()
	if err != nil {
		return err
	}
	fmt.Printf("%s@%s\n", tag.Name(), digest)
	return nil
}
