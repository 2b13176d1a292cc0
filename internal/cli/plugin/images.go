package plugin

import (
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/internal/cli/output"
)

func imagesCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := group(&cobra.Command{Use: "images", Short: "List, copy or save the images that hosts need, for sites without internet"})
	cmd.AddCommand(imagesListCommand(kube), imagesCopyCommand(kube), imagesSaveCommand(kube))
	return cmd
}

type listedImage struct {
	Image string   `json:"image"`
	For   []string `json:"for"`
}

type imagesListReport struct {
	Images []listedImage `json:"images"`
}

func imagesListCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list [IMAGE...]",
		Short: "List the images that hosts and the installation need",
		Long: "List the cluster's node, sandbox, controller and netboot images, those that Machines and configurations name, and those of\n" +
			"DaemonSets that would run on a Berth node. No registry is asked. The output can be edited, and given to --file.",
		Example: "  kubectl berth images list >images.txt\n  kubectl berth images list --from berth.tar",
	}
	choice, format := addImageChoice(cmd, kube), output.Flag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		set, err := choice.collect(cmd, args)
		if err != nil {
			return err
		}
		defer set.close()
		var report imagesListReport
		for _, image := range set.images {
			report.Images = append(report.Images, listedImage{image.ref.String(), image.uses})
		}
		return output.Print(cmd.OutOrStdout(), *format, report, printImages)
	}
	return cmd
}

func printImages(w io.Writer, r imagesListReport) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	defer table.Flush()
	for _, image := range r.Images {
		fmt.Fprintf(table, "%s\t# %s\n", image.Image, some(image.For))
	}
}
