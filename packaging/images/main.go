// Images builds the node image and its base, the controller's image, the netboot image and the example host image,
// without Docker. It writes them to OCI layouts, and can push them to a registry. Run it at the top of the source tree.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth-project/berth/internal/parts"
	"github.com/berth-project/berth/packaging/controllerimage"
	"github.com/berth-project/berth/packaging/hostimage"
	"github.com/berth-project/berth/packaging/manifests"
	"github.com/berth-project/berth/packaging/netbootimage"
	"github.com/berth-project/berth/packaging/nodeimage"
)

var (
	kubernetes = flag.String("kubernetes", parts.KubernetesVersion, "the kubelet's `version`, which is the node image's tag")
	version    = flag.String("version", cmp.Or(os.Getenv("VERSION"), "devel"), "Berth's `version`, which is the tag of the controller's and the netboot image")
	only       = flag.String("only", "", "build only the images of this `name`: "+choices)
	out        = flag.String("out", "dist/images", "the `folder` that gets an OCI layout for each name")
	registry   = flag.String("registry", "", "also push to `REGISTRY[/PATH]`, with the logins of Docker or Podman")
	arguments  = flag.String("kernel-arguments", "", "more `arguments` for the netboot image's kernel")
	plainHTTP  = flag.Bool("plain-http", false, "let the registry serve no TLS")
)

const choices = "node, controller, netboot or host"

var (
	builders      = map[string]func(context.Context, destination) error{"node": node, "controller": controller, "netboot": netboot, "host": host}
	architectures = []string{"amd64", "arm64"}
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := build(ctx)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "images:", err)
		os.Exit(1)
	}
}

func build(ctx context.Context) (err error) {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; see -help", flag.Arg(0))
	}
	names := slices.Sorted(maps.Keys(builders))
	if *only != "" {
		if names = []string{*only}; builders[*only] == nil {
			return fmt.Errorf("-only %q: use %s", *only, choices)
		}
	}
	// A mistyped registry or a missing login shows before the minutes of building.
	destinations := make([]destination, len(names))
	for i, name := range names {
		if destinations[i], err = newDestination(name); err != nil {
			return err
		}
	}
	for i, name := range names {
		if err := builders[name](ctx, destinations[i]); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func node(ctx context.Context, to destination) error {
	number := strings.TrimPrefix(*kubernetes, "v")
	image, err := nodeimage.Build(ctx, number)
	if err != nil {
		return err
	}
	base, err := nodeimage.Base(ctx)
	if err != nil {
		return err
	}
	if err := to.publish(ctx, "v"+number, image); err != nil {
		return err
	}
	return to.publish(ctx, nodeimage.BaseTag, base)
}

func host(ctx context.Context, to destination) error {
	image, err := hostimage.Build(ctx, hostimage.Variant{})
	if err != nil {
		return err
	}
	return to.publish(ctx, hostimage.Tag, image)
}

func controller(ctx context.Context, to destination) error {
	return withPrograms(ctx, []string{"./cmd/berth", "./cmd/berth-controller", "./cmd/kubectl-berth"}, func(folders map[string]string) error {
		index, err := controllerimage.Build(*version, folders)
		if err != nil {
			return err
		}
		return to.publish(ctx, manifests.Tag(*version), index)
	})
}

func netboot(ctx context.Context, to destination) error {
	return withPrograms(ctx, []string{"./cmd/berth-installer"}, func(folders map[string]string) error {
		var each []netbootimage.Options
		for _, arch := range architectures {
			each = append(each, netbootimage.Options{
				Architecture: arch, Installer: filepath.Join(folders[arch], "berth-installer"), Version: *version, Arguments: strings.Fields(*arguments),
			})
		}
		index, err := netbootimage.Index(ctx, each...)
		if err != nil {
			return err
		}
		return to.publish(ctx, manifests.Tag(*version), index)
	})
}

// withPrograms compiles for every architecture, and gives use the folder of each.
func withPrograms(ctx context.Context, packages []string, use func(folders map[string]string) error) (err error) {
	work, err := os.MkdirTemp("", "berth-images-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	folders := map[string]string{}
	for _, arch := range architectures {
		folders[arch] = filepath.Join(work, arch) + "/"
		fmt.Fprintln(os.Stderr, "Compiling for "+arch+".")
		// These are the flags of the release, so the programs are the very ones in its packages.
		compile := exec.CommandContext(ctx, "go", append([]string{
			"build", "-trimpath", "-buildvcs=false", "-o", folders[arch],
			"-ldflags", "-s -w -funcalign=8 -X github.com/berth-project/berth/internal/version.Version=" + *version,
		}, packages...)...)
		compile.Env, compile.Stderr = append(compile.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch), os.Stderr
		if err := compile.Run(); err != nil {
			return fmt.Errorf("compile for %s: %w", arch, err)
		}
	}
	return use(folders)
}
