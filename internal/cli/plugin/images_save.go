package plugin

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/image/transfer"
)

type savedImage struct {
	Image     string   `json:"image"`
	Digest    string   `json:"digest"`
	Platforms []string `json:"platforms"`
}

type imagesSaveReport struct {
	Path   string       `json:"path"`
	Bytes  int64        `json:"bytes"`
	Images []savedImage `json:"images"`
}

func imagesSaveCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "save --to PATH [IMAGE...]",
		Short: "Save the images as a bundle, for hosts that reach no registry",
		Long: "Save the images that `images list` shows as one tar of an OCI layout, for `berth join --bundle` or `images copy --from`.\n" +
			"The bundle gets its name only after it has been read back and verified. Logins are those of Docker or Podman.",
		Example: "  kubectl berth images save --to berth.tar --platform linux/amd64 registry.example.com/shop/till:4.2",
	}
	choice, registries, format := addImageChoice(cmd, kube), addRegistryFlags(cmd), output.Flag(cmd)
	var out transfer.Output
	cmd.Flags().StringVar(&out.Path, "to", "", "the `path` of the bundle (required)")
	cmd.Flags().BoolVar(&out.Folder, "layout", false, "write a layout folder instead of a tar; a path that ends in a slash says the same")
	platformNames := cmd.Flags().StringSlice("platform", nil, "the `platforms` to keep, such as linux/amd64,linux/arm64 (default: all)")
	metal := cmd.Flags().Bool("metal", false, "also save the cluster's netboot and OS images, for \"images copy --from\"; a host that joins has no use for them")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		choice.noMetal = !*metal
		var ms mistakes
		registries.read(&ms)
		platforms, err := parsePlatforms(*platformNames)
		ms.check("platform", err)
		out.Folder = out.Folder || (out.Path != "" && os.IsPathSeparator(out.Path[len(out.Path)-1]))
		if ms.check("to", out.Check()); ms != nil {
			return ms.err()
		}
		set, err := choice.collect(cmd, args)
		if err != nil {
			return err
		}
		defer set.close()
		images, err := set.gather(cmd, registries.client(cmd, set), platforms)
		if err != nil {
			return err
		}
		report, said := imagesSaveReport{Path: out.Path}, time.Time{}
		report.Bytes, err = transfer.Save(cmd.Context(), out, images, func(done, total int64) {
			if time.Since(said) > 5*time.Second {
				said = time.Now()
				say(cmd, "Saving: %.1f of %.1f MB", float64(done)/1e6, float64(total)/1e6)
			}
		})
		if err != nil {
			return fmt.Errorf("%s was not written: %w", out.Path, err)
		}
		for _, image := range images {
			report.Images = append(report.Images, savedImage{image.Ref.String(), image.Root().Descriptor().Digest.String(), image.Platforms})
		}
		return output.Print(cmd.OutOrStdout(), *format, report, printSaved)
	}
	return cmd
}

func parsePlatforms(names []string) (platforms []v1.Platform, err error) {
	for _, name := range names {
		p, err := v1.ParsePlatform(strings.ToLower(strings.TrimSpace(name)))
		if err != nil || p.OS == "" || p.Architecture == "" {
			return nil, fmt.Errorf("%q is not OS/ARCH, such as linux/amd64", name)
		}
		platforms = append(platforms, *p)
	}
	return platforms, nil
}

func printSaved(w io.Writer, r imagesSaveReport) {
	for _, image := range r.Images {
		fmt.Fprintf(w, "%s (%s)\n", image.Image, strings.Join(image.Platforms, ", "))
	}
	fmt.Fprintf(w, "\nSaved and verified %s, %.1f MB. Take it to each host, and add `--bundle PATH` to `berth join`.\n", r.Path, float64(r.Bytes)/1e6)
}
