package host

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/berth-project/berth/internal/agent"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/nspawn"
)

func stateDirFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("state-dir", string(hostpath.DefaultState), "the `folder` that holds Berth's state")
}

func daemonCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "daemon",
		Short: "Run the agent (berth-agent.service does this)",
		Long: "Run the agent. It reads " + hostpath.ConfigFile + " when it starts.\n" +
			"`systemctl reload berth-agent` makes it try at once whatever it is waiting to try again.",
		Args:    cobra.NoArgs,
		PreRunE: needRoot,
	}
	stateDir := stateDirFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		retry := make(chan os.Signal, 1)
		signal.Notify(retry, syscall.SIGHUP)
		return agent.Run(cmd.Context(), *stateDir, retry)
	}
	return cmd
}

// machineCommand holds what units run. Units outlive the version that wrote them, so these names never change.
func machineCommand() *cobra.Command {
	run := &cobra.Command{Use: "run", Short: "Boot the committed slot", Args: cobra.NoArgs, PreRunE: needRoot}
	stateDir := stateDirFlag(run)
	run.RunE = func(cmd *cobra.Command, _ []string) error { return agent.BootMachine(cmd.Context(), *stateDir) }

	stop := &cobra.Command{Use: "stop", Short: "Stop the pods and then the machine", Args: cobra.NoArgs, PreRunE: needRoot}
	stopDir := stateDirFlag(stop)
	stop.RunE = func(cmd *cobra.Command, _ []string) error { return agent.StopMachine(cmd.Context(), *stopDir) }

	cmd := &cobra.Command{Use: "machine", Short: "Commands for Berth's own units", Hidden: true}
	cmd.AddCommand(run, stop, &cobra.Command{
		Use:   "unmount",
		Short: "Unmount the pods' volumes from inside",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return agent.UnmountVolumes() },
	}, &cobra.Command{
		Use:   "setup",
		Short: "Prepare the machine from inside",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return nspawn.Setup() },
	})
	return cmd
}
