package host

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/berth-project/berth/internal/agent"
	"github.com/berth-project/berth/internal/cli/output"
)

func supportBundleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "support-bundle",
		Short: "Save this host's logs and state in one archive, without its secrets",
		Long: "Save the logs of the agent, the machine and the kernel, the host's settings and its recent operations, in an archive\n" +
			"of at most 900 KiB. Keys, tokens and passwords are left out, and so are the logs of pods.",
		Example: "  berth support-bundle\n  berth support-bundle --file - | tar -xz",
		Args:    cobra.NoArgs,
		PreRunE: needRoot,
	}
	target := output.BundleFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := target.Check(); err != nil {
			return err
		}
		archive, err := agent.SupportBundle(cmd.Context(), string(installedState()))
		if err != nil {
			return err
		}
		name, _ := os.Hostname() // It only tells the files of several hosts apart.
		return target.Save(cmd.OutOrStdout(), name, archive)
	}
	return cmd
}
