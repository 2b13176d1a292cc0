// Package versioncmd is the version command of both berth and `kubectl berth`.
package versioncmd

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/version"
)

// Command prints the version after the name of the program that it is added to.
func Command() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print this program's version", Args: cobra.NoArgs}
	format := output.Flag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return output.Print(cmd.OutOrStdout(), *format, version.Get(), func(w io.Writer, v version.Info) {
			fmt.Fprintln(w, cmd.Root().DisplayName(), v)
		})
	}
	return cmd
}
