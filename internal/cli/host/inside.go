package host

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/berth-project/berth/internal/agent"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/nspawn"
)

func logsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs [UNIT]",
		Short: "Show the log of the agent, or of a unit in the machine",
		Long: "Show a log. UNIT is agent (the default), machine (its start and stop), or any unit in the machine,\n" +
			"such as kubelet, containerd or coredns. It works while the machine is stopped.",
		Example:   "  berth logs\n  berth logs kubelet --follow",
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: []string{"agent", "machine", "kubelet", "containerd", "coredns"},
		PreRunE:   needRoot,
	}
	format := output.Flag(cmd)
	follow := cmd.Flags().BoolP("follow", "f", false, "keep printing new lines")
	lines := cmd.Flags().UintP("lines", "n", 0, "print only the last `N` lines")
	since := cmd.Flags().String("since", "", "print only lines after this `time`, such as -10m or 2026-01-31")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		unit := hostpath.AgentUnit
		if len(args) > 0 && args[0] == "machine" {
			unit = hostpath.MachineUnit
		} else if len(args) > 0 && args[0] != "agent" {
			unit = args[0]
		}
		journal, err := agent.JournalArgs(string(installedState()), unit)
		if err != nil {
			return err
		}
		journal = append(journal, "--unit="+unit)
		if *follow {
			journal = append(journal, "--follow")
		}
		if *lines > 0 {
			journal = append(journal, "--lines="+strconv.FormatUint(uint64(*lines), 10))
		}
		if *since != "" {
			journal = append(journal, "--since="+*since)
		}
		if *format == output.YAML {
			return errors.New("--output: a log comes as text or json")
		}
		if *format == output.JSON {
			journal = append(journal, "--output=json")
		}
		return become(exec.Command("journalctl", journal...))
	}
	return cmd
}

func shellCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "shell [COMMAND [ARG...]]",
		Short:   "Open a root shell in the machine, or run a command there",
		Example: "  berth shell\n  berth shell ctr -n k8s.io containers list",
		PreRunE: needRoot,
	}
	cmd.Flags().SetInterspersed(false)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		machine, err := nspawn.Find(cmd.Context(), hostpath.MachineUnit)
		if errors.Is(err, nspawn.ErrNotRunning) {
			return fmt.Errorf("%w; see `berth status`", err)
		}
		if err != nil {
			return err
		}
		if len(args) == 0 {
			args = []string{"sh", "-l"}
			if _, err := os.Lstat(machine.Path("/usr/bin/bash")); err == nil {
				args[0] = "bash"
			}
		}
		inside := machine.Command(cmd.Context(), args...)
		if terminal := os.Getenv("TERM"); terminal != "" {
			inside.Env = append(inside.Env, "TERM="+terminal)
		}
		return become(inside)
	}
	return cmd
}

// become replaces this process, so that the terminal, signals and the exit status are the program's own.
func become(cmd *exec.Cmd) error {
	if cmd.Err != nil {
		return cmd.Err
	}
	return syscall.Exec(cmd.Path, cmd.Args, cmd.Environ())
}
