package host

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/hostpath"
)

type configReport struct {
	Config   *config.Config  `json:"config,omitempty"`
	Mistakes config.Mistakes `json:"mistakes,omitempty"`
}

func configCommand() *cobra.Command {
	check := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Print the effective configuration, or every mistake in it",
		Long: "Print the configuration that this host would have with FILE (by default " + hostpath.ConfigFile + ")\n" +
			"and the drop-ins in " + hostpath.DropInDir + ", or every mistake with its line and field.",
		Args: cobra.MaximumNArgs(1),
	}
	format := output.Flag(check)
	check.RunE = func(cmd *cobra.Command, args []string) error {
		source := config.Installed
		if len(args) == 1 {
			source.File = args[0]
		}
		cfg, err := source.Load()
		if mistakes, ok := errors.AsType[config.Mistakes](err); ok && *format != output.Text {
			return errors.Join(output.Print(cmd.OutOrStdout(), *format, configReport{Mistakes: mistakes}, nil), exitStatus(1))
		}
		if err != nil {
			return err
		}
		cfg.StateDir, cfg.Identity.TPM = string(cfg.State()), cfg.Identity.TPMPath()
		cfg = cfg.Redacted()
		text, err := cfg.YAML()
		if err != nil {
			return err
		}
		return output.Print(cmd.OutOrStdout(), *format, configReport{Config: &cfg}, func(w io.Writer, _ configReport) {
			fmt.Fprintf(w, "%s", text)
		})
	}
	cmd := &cobra.Command{
		Use:   "config",
		Short: "Work with the host's configuration",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(check)
	return cmd
}
