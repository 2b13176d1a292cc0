package host

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/berth-project/berth/internal/agent"
	"github.com/berth-project/berth/internal/bootstrap"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/cli/versioncmd"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/version"
)

func versionCommand() *cobra.Command {
	cmd := versioncmd.Command()
	cmd.Long = "Print this program's version. If the host's agent or its package has another, standard error says so."
	cmd.PostRun = func(cmd *cobra.Command, _ []string) {
		// Builds ask each other for JSON, and must not be asked back.
		if cmd.Flag("output").Value.String() == string(output.Text) {
			nameOtherVersions(cmd.Context(), cmd.ErrOrStderr())
		}
	}
	return cmd
}

func nameOtherVersions(ctx context.Context, w io.Writer) {
	state := bootstrap.AgentState()
	if state == "" {
		return
	}
	name := func(what, program string) {
		if v, err := bootstrap.VersionOf(ctx, program); err == nil && v != version.Version {
			fmt.Fprintf(w, "This host's %s is %s (%s).\n", what, v, program)
		}
	}
	name("agent", state.Binary())
	if _, sum, _ := bootstrap.ReadPackaged(hostpath.PackagedBinary); sum != "" {
		name("package", hostpath.PackagedBinary)
	}
	if fault := agent.PackageFault(state); fault != "" {
		fmt.Fprintf(w, "The package was not accepted: %s.\n", fault)
	}
}

// deferToNewerAgent has the package's berth hand its command line to an agent that has overtaken it, whose settings and
// state it might not understand. It returns if there is none.
func deferToNewerAgent(ctx context.Context) {
	args := os.Args[1:]
	aboutThePackage := len(args) > 0 && args[0] == "version" || slices.Equal(args, []string{"package", "installed"})
	if self, _ := os.Executable(); self != hostpath.PackagedBinary || aboutThePackage {
		return
	}
	state := bootstrap.AgentState()
	if state == "" {
		return
	}
	if v, err := bootstrap.VersionOf(ctx, state.Binary()); err == nil && version.Newer(v, version.Version) {
		_ = syscall.Exec(state.Binary(), os.Args, os.Environ()) // Then this build does what it can.
	}
}
