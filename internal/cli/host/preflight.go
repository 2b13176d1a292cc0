package host

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-project/berth/internal/bootstrap"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/config"
)

type preflightReport struct {
	Passed   bool                `json:"passed"`
	Findings []bootstrap.Finding `json:"findings"`
}

func preflightCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "preflight [URL]",
		Short: "List all that would keep this host from joining, and change nothing",
		Long:  "List all that would keep this host from joining, each with its fix. It takes the flags of join, and needs none.",
		Args:  cobra.MaximumNArgs(1),
	}
	flags, format := addJoinFlags(cmd), output.Flag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		joined, _ := findMembership() // Without root this fails, and the checks say so.
		source := flags.source(args, joined)
		cfg, mistakes := flags.load(source, joined)
		if source.File == "" && cfg.Controller == (config.Controller{}) {
			mistakes = slices.DeleteFunc(mistakes, func(m config.Mistake) bool { return strings.HasPrefix(m.Field, "controller") })
		}
		report := preflight(cmd.Context(), cfg, mistakes)
		err := output.Print(cmd.OutOrStdout(), *format, report, func(w io.Writer, r preflightReport) {
			if r.print(w); r.Passed {
				fmt.Fprintln(w, "This host can join.")
			}
		})
		if err == nil && !report.Passed {
			return exitStatus(1)
		}
		return err
	}
	return cmd
}

// preflight lists the configuration's mistakes with the host's, so that one round of fixing is enough.
func preflight(ctx context.Context, cfg config.Config, mistakes config.Mistakes) preflightReport {
	findings := []bootstrap.Finding{}
	for _, m := range mistakes {
		findings = append(findings, bootstrap.Finding{Check: "config", Problem: m.String()})
		switch field, _, _ := strings.Cut(m.Field, "."); field {
		case "controller", "":
			cfg.Controller = config.Controller{}
		case "stateDir":
			cfg.StateDir = ""
		}
	}
	findings = append(findings, bootstrap.Preflight(ctx, cfg)...)
	return preflightReport{
		Passed:   !slices.ContainsFunc(findings, func(f bootstrap.Finding) bool { return !f.Warning }),
		Findings: findings,
	}
}

func (r preflightReport) print(w io.Writer) {
	for _, f := range r.Findings {
		level := "error:  "
		if f.Warning {
			level = "warning:"
		}
		fmt.Fprintln(w, level, f.Problem)
		if f.Fix != "" {
			fmt.Fprintln(w, "         fix:", strings.ReplaceAll(f.Fix, "\n", "\n              "))
		}
	}
}
