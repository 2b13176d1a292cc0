package plugin

import (
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/image/transfer"
)

type imagesCopyReport struct {
	Images []transfer.Copied `json:"images"`
	// Mirrors are values for --registry-mirror.
	Mirrors []string `json:"mirrors"`
}

func imagesCopyCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "copy --to REGISTRY[/PREFIX] [IMAGE...]",
		Short: "Copy the images to a registry that hosts can reach",
		Long: "Copy the images that `images list` shows, with all their platforms and the same digests, and print the mirrors that\n" +
			"make hosts use the copies. Only what the target lacks is sent. Logins are those of Docker or Podman.",
		Example: "  kubectl berth images copy --to registry.example.com/mirror\n" +
			"  kubectl berth images copy --to registry.example.com/mirror --from berth.tar",
	}
	choice, registries, format := addImageChoice(cmd, kube), addRegistryFlags(cmd), output.Flag(cmd)
	to := cmd.Flags().String("to", "", "the `registry` to copy to, as [http://]HOST[:PORT][/PREFIX] (required)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var ms mistakes
		registries.read(&ms)
		target, err := transfer.ParseTarget(*to, registries.plain)
		if ms.check("to", err); ms != nil {
			return ms.err()
		}
		set, err := choice.collect(cmd, args)
		if err != nil {
			return err
		}
		defer set.close()
		client := registries.client(cmd, set)
		images, err := set.gather(cmd, client, nil)
		if err != nil {
			return err
		}
		var report imagesCopyReport
		for i, image := range images {
			say(cmd, "Copying %s (%d of %d)", image.Ref, i+1, len(images))
			copied, err := target.Copy(cmd.Context(), client, image)
			if err != nil {
				return fmt.Errorf("copy %s: %w\nWhat was copied stays, and the same command goes on from there", image.Ref, err)
			}
			report.Images = append(report.Images, copied)
			if mirror := target.Mirror(image.Ref.Registry).String(); !slices.Contains(report.Mirrors, mirror) {
				report.Mirrors = append(report.Mirrors, mirror)
			}
		}
		return output.Print(cmd.OutOrStdout(), *format, report, printCopied)
	}
	return cmd
}

func printCopied(w io.Writer, r imagesCopyReport) {
	for _, c := range r.Images {
		verb := "Copied"
		if c.Unchanged {
			verb = "Already there:"
		}
		fmt.Fprintf(w, "%s %s (%s)\n", verb, c.Copy, c.Digest)
		if c.Trimmed {
			fmt.Fprintln(w, "  The bundle has only some of its platforms, so its index has a new digest.")
		}
	}
	fmt.Fprint(w, "\nTo make hosts use the copies:\n  kubectl berth install")
	for _, mirror := range r.Mirrors {
		fmt.Fprintf(w, " \\\n    --registry-mirror %s", shellLine(mirror))
	}
	fmt.Fprintln(w)
}
