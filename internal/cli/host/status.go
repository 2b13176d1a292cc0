package host

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/status"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Say how this host is, and what is wrong",
		Long:    "Say how this host is, and what is wrong. It exits with 0 only if the Node is Ready.",
		Args:    cobra.NoArgs,
		PreRunE: needRoot,
	}
	format := output.Flag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		host := readStatus(cmd.Context())
		if err := output.Print(cmd.OutOrStdout(), *format, host, printStatus); err != nil || host.State == status.Ready {
			return err
		}
		return exitStatus(1)
	}
	return cmd
}

// readStatus returns the daemon's report, marked as stale if the daemon that wrote it is gone.
func readStatus(ctx context.Context) status.Host {
	last, _ := status.File.Load()
	unit, _ := agentUnit.State(ctx)
	if last != nil && unit.MainPID == last.Agent.PID {
		return *last
	}
	if _, err := os.Stat(hostpath.ConfigFile); err != nil && last == nil {
		return status.Host{State: status.NotJoined}
	}
	var host status.Host
	if last != nil {
		host = *last
	}
	down := status.Problem{Reason: "AgentStarting", Message: "the agent is starting"}
	if unit.Stopped() || unit.Looping {
		down = status.Problem{Reason: "AgentNotRunning", NeedsPerson: true, Message: "the agent is not running, so the " +
			"rest may be out of date; see `berth logs`, and start it with `berth join`"}
	}
	host.State, host.Agent, host.Problems = status.Unknown, status.Agent{}, slices.Insert(host.Problems, 0, down)
	return host
}

func printStatus(out io.Writer, h status.Host) {
	if h.State == status.NotJoined {
		fmt.Fprintln(out, "This host has not joined a cluster. `kubectl berth token create` prints the command that does it.")
		return
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(name, format string, args ...any) { fmt.Fprintf(w, name+":\t"+format+"\n", args...) }
	if h.Name != "" {
		row("Machine", "%s", h.Name)
	}
	row("State", "%s", h.State)
	if n := len(h.Steps); h.State == status.Joining && n > 0 {
		row("Step", "%s", describeStep(h.Steps[n-1]))
	}
	if op := h.Operation; op != nil {
		row("Operation", "%s (%s): %s", op.Name, op.Kind, op.Message)
	}
	if m := h.Machine; m != nil {
		row("Node", "%s, %s, kubelet %s", m.NodeName, m.NodeIP, m.KubernetesVersion)
		row("Image", "%s (%.19s…, slot %s)", m.Image, m.ImageDigest, m.Slot)
		if m.Configuration != "" {
			row("Version", "%s", m.Configuration)
		}
	}
	if i := h.Identity; i != nil {
		row("Identity", "%s %s", i.KeyType, i.KeyHash)
		row("Controller", "%s, next renewal %s", i.Controller, i.RenewsAt.Local().Format(time.DateTime))
	}
	if h.Agent.Running {
		row("Agent", "%s", h.Agent.Version)
	}
	w.Flush()
	for _, p := range h.Problems {
		fmt.Fprintf(out, "\n%s: %s\n", p.Reason, p.Message)
	}
}
