package host

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/berth-project/berth/internal/agent"
	"github.com/berth-project/berth/internal/bootstrap"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/lockfile"
	"github.com/berth-project/berth/internal/systemd"
)

type resetReport struct {
	// Found is false if the state folder held nothing of Berth's.
	Found    bool   `json:"found"`
	StateDir string `json:"stateDir"`
	// Machine is the name under which the host had been admitted.
	Machine     string `json:"machine,omitempty"`
	ClusterTold bool   `json:"clusterTold"`
	// ClusterError is why a cluster that had admitted the host was not told.
	ClusterError string `json:"clusterError,omitempty"`
	KeptKey      string `json:"keptKey,omitempty"`
	bootstrap.ResetResult
}

func resetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Take this host out of its cluster, and undo all that Berth did to it",
		Long: "Stop the machine and its pods, undo the changes to the host, and remove the agent.\n\n" +
			"Workload data stays unless --purge is given, and nothing is ever deleted on a mount. Pods are stopped, not\n" +
			"drained: `kubectl berth reset` drains first. It works without the cluster, and is always safe to run again.",
		Example: "  berth reset\n  berth reset --purge --yes",
		Args:    cobra.NoArgs,
		PreRunE: needRoot,
	}
	format := output.Flag(cmd)
	purge := cmd.Flags().Bool("purge", false, "also delete workload data and the key file")
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask first")
	stateDir := cmd.Flags().String("state-dir", "", "the state `folder`, if it was not the default and the host is already reset")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stderr := cmd.Context(), cmd.ErrOrStderr()
		state, err := stateToReset(*stateDir)
		if err != nil {
			return err
		}
		report := resetReport{StateDir: string(state), Found: bootstrap.OwnsState(state)}
		if report.Found {
			announceReset(stderr, state, *purge)
			if !*yes && term.IsTerminal(int(os.Stdin.Fd())) && !confirmed(ctx, stderr, os.Stdin) {
				return errors.New("nothing was changed")
			}
		}
		// A dropped SSH connection must not leave half a reset.
		signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
		if err := report.reset(ctx, func() error { return bootstrap.BeginReset(state, *purge) }); err != nil {
			return fmt.Errorf("%w\nThe reset is not finished; run it again", err)
		}
		return output.Print(cmd.OutOrStdout(), *format, report, printReset)
	}
	return cmd
}

// stateToReset believes the agent's unit before the configuration, which may be broken or edited.
func stateToReset(flag string) (hostpath.State, error) {
	installed := bootstrap.AgentState()
	if flag == "" {
		return cmp.Or(installed, installedState()), nil
	}
	dir, err := filepath.Abs(flag)
	if err == nil && installed != "" && dir != filepath.Clean(string(installed)) {
		err = fmt.Errorf("this host's agent keeps its state in %s, not in %s; nothing was changed", installed, dir)
	}
	return hostpath.State(dir), err
}

func announceReset(w io.Writer, state hostpath.State, purge bool) {
	fmt.Fprintln(w, "This stops all pods on this host without draining them, takes it out of its cluster, and removes Berth.")
	if purge {
		fmt.Fprintf(w, "All workload data in %s is DELETED, except on mounts, and so is any key file.\n", state.Data())
	} else {
		fmt.Fprintf(w, "Workload data stays in %s.\n", state.Data())
	}
}

func confirmed(ctx context.Context, w io.Writer, r io.Reader) bool {
	fmt.Fprint(w, "Go on? [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(r).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case word := <-answer:
		return slices.Contains([]string{"y", "yes"}, word)
	case <-ctx.Done():
		fmt.Fprintln(w)
		return false
	}
}

// reset takes the host from the agent, and to the end of a reset. begin marks it.
func (r *resetReport) reset(ctx context.Context, begin func() error) error {
	state := hostpath.State(r.StateDir)
	turn, err := lockfile.Acquire(ctx, hostpath.CommandLock)
	if err != nil {
		return err
	}
	defer turn.Close()
	if err := begin(); err != nil {
		return err
	}
	if bootstrap.OwnsState(state) {
		release, err := bootstrap.TakeOver(ctx)
		if err != nil {
			return err
		}
		defer release()
		// The agent may have been finishing a reset of its own.
		if err := begin(); err != nil {
			return err
		}
		if err := systemd.Unit(hostpath.MachineUnit).Stop(ctx); err != nil {
			return err
		}
		if r.Machine, err = agent.ReportReset(ctx, r.StateDir); err != nil {
			r.ClusterError = err.Error()
		}
		r.ClusterTold = r.Machine != "" && err == nil
	}
	if r.ResetResult, err = bootstrap.FinishReset(ctx, state); err != nil {
		return err
	}
	if _, err := os.Stat(state.KeyFile()); err == nil && r.Found {
		r.KeptKey = state.KeyFile()
	}
	return nil
}

func printReset(w io.Writer, r resetReport) {
	if r.Found {
		fmt.Fprintln(w, "This host is reset.")
	} else {
		fmt.Fprintf(w, "There is nothing of Berth's in %s.\n", r.StateDir)
	}
	name := cmp.Or(r.Machine, "NAME")
	if r.ClusterTold {
		fmt.Fprintf(w, "The cluster knows, and removes the Node unless someone has cordoned or tainted it.\n"+
			"The Machine %s stays, so a host that still has its TPM or key file can join again without a token.\n", name)
	} else if r.ClusterError != "" {
		fmt.Fprintf(w, "The cluster was not told: %s\n", r.ClusterError)
		fmt.Fprintf(w, "Its Node stays NotReady: run `kubectl delete node %s`, and `kubectl delete machine %[1]s` unless this host will join again.\n", name)
	}
	if r.KeptData != "" {
		again := "berth reset --purge"
		if r.StateDir != string(hostpath.DefaultState) {
			again += " --state-dir " + r.StateDir
		}
		fmt.Fprintf(w, "Workload data stays in %s; `%s` deletes it.\n", r.KeptData, again)
	}
	if r.KeptKey != "" {
		fmt.Fprintf(w, "The host's key stays in %s.\n", r.KeptKey)
	}
	if len(r.Left) > 0 {
		fmt.Fprintln(w, "Left alone:\n  "+strings.Join(r.Left, "\n  "))
	}
}

// finishEarlierReset keeps a join from building on half a reset.
func finishEarlierReset(ctx context.Context, w io.Writer, flag string) error {
	for _, state := range []hostpath.State{bootstrap.AgentState(), installedState(), hostpath.State(flag)} {
		if state == "" {
			continue
		}
		if pending, _ := bootstrap.PendingReset(state); !pending {
			continue
		}
		fmt.Fprintln(w, "A reset of this host was cut short; finishing it first.")
		report := resetReport{StateDir: string(state), Found: true}
		err := report.reset(ctx, func() error { return nil })
		// The agent, or another command, may have got there first.
		if pending, _ := bootstrap.PendingReset(state); err != nil && pending {
			return fmt.Errorf("finishing the reset: %w", err)
		}
	}
	return nil
}
