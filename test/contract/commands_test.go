// Package contract_test pins what users' programs rely on, and writes the pages of the manual that are made from it.
package contract_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berth-project/berth/internal/cli/controller"
	"github.com/berth-project/berth/internal/cli/host"
	"github.com/berth-project/berth/internal/cli/plugin"
	"github.com/berth-project/berth/internal/golden"
	"github.com/berth-project/berth/internal/hollow"
)

func eachCommand(visit func(*cobra.Command)) {
	var walk func(*cobra.Command)
	walk = func(cmd *cobra.Command) {
		visit(cmd)
		for _, sub := range cmd.Commands() {
			walk(sub)
		}
	}
	for _, root := range []*cobra.Command{plugin.Command(), host.Command(), controller.Command(), hollow.Command()} {
		// These are kubectl's own, and one of them names the user's home.
		root.PersistentFlags().VisitAll(func(f *pflag.Flag) { f.Hidden = true })
		walk(root)
	}
}

// Hidden ones count too, since units and user data on hosts run them.
func TestCommandsAndFlagsStay(t *testing.T) {
	var lines []string
	eachCommand(func(cmd *cobra.Command) {
		lines = append(lines, cmd.CommandPath())
		cmd.LocalNonPersistentFlags().VisitAll(func(f *pflag.Flag) {
			if lines = append(lines, fmt.Sprintf("%s --%s %s", cmd.CommandPath(), f.Name, f.Value.Type())); f.Shorthand != "" {
				lines = append(lines, fmt.Sprintf("%s -%s = --%s", cmd.CommandPath(), f.Shorthand, f.Name))
			}
		})
	})
	golden.Grows(t, "commands.txt", lines)
}

func TestManualHasEachCommandsHelp(t *testing.T) {
	var page strings.Builder
	page.WriteString("# Commands\n\n`make generate` writes this page from each command's `--help`. The plugin also takes kubectl's own flags, such as\n" +
		"`--kubeconfig` and `--context`.\n")
	eachCommand(func(cmd *cobra.Command) {
		if cmd.Hidden || (cmd.HasParent() && cmd.Parent().Hidden) {
			return
		}
		var help strings.Builder
		cmd.SetOut(&help)
		if err := cmd.Help(); err != nil {
			t.Fatal(err)
		}
		level := "##"
		if cmd.HasParent() {
			level = "###"
		}
		fmt.Fprintf(&page, "\n%s %s\n\n```text\n%s\n```\n", level, cmd.CommandPath(), strings.TrimSpace(help.String()))
	})
	golden.CheckFile(t, "../../docs/commands.md", page.String())
}
