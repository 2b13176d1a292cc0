package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-project/berth/internal/agent"
	"github.com/berth-project/berth/internal/bootstrap"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/lockfile"
	"github.com/berth-project/berth/internal/status"
	"github.com/berth-project/berth/internal/version"
)

// scriptLimit is how long a package manager is kept waiting. What is left by then is the agent's to do.
const scriptLimit = time.Minute

// packageCommand holds what the scripts of the deb and the rpm run. An old package may hand these to a newer agent, so
// their names never change.
func packageCommand() *cobra.Command {
	script := func(name, short string, do func(context.Context, io.Writer, hostpath.State) error) *cobra.Command {
		return &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
			state := bootstrap.AgentState()
			if state == "" {
				return nil
			}
			if err := needRoot(cmd, nil); err != nil {
				return err
			}
			signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
			ctx, cancel := context.WithTimeout(cmd.Context(), scriptLimit)
			defer cancel()
			return do(ctx, cmd.OutOrStdout(), state)
		}}
	}
	cmd := &cobra.Command{Use: "package", Short: "Commands for Berth's own packages", Hidden: true}
	cmd.AddCommand(
		script("installed", "Tell a joined host's agent of the package", packageInstalled),
		script("removing", "Reset a joined host, keeping its data", packageRemoving),
	)
	return cmd
}

// packageInstalled only hurries things: the agent would notice the package by itself.
func packageInstalled(ctx context.Context, w io.Writer, state hostpath.State) error {
	if leaving, err := bootstrap.PendingReset(state); leaving || err != nil {
		return err
	}
	installed, unreadable := bootstrap.VersionOf(ctx, state.Binary())
	if unreadable == nil && !version.Newer(version.Version, installed) {
		if installed != version.Version {
			fmt.Fprintf(w, "The agent stays at %s, since a package only replaces an older one.\n", installed)
		}
		return nil
	}
	if err := agent.ReconsiderPackage(state); err != nil {
		return err
	}
	_, gone := os.Stat(state.Binary())
	switch live := bootstrap.Live(); {
	case live && (gone != nil || agentKeepsExiting(ctx)):
		fmt.Fprintf(w, "The agent cannot run, so %s replaces it at once.\n", version.Version)
		return rescueAgent(ctx, state)
	case live && agentListens(ctx) && agentUnit.Signal(ctx, syscall.SIGHUP) == nil:
		fmt.Fprintf(w, "The agent will try %s, and switch to it if it works. No pod restarts; see `berth version`.\n", version.Version)
	default:
		fmt.Fprintf(w, "The agent will try %s when it next starts.\n", version.Version)
	}
	return nil
}

// agentListens is false for an agent that is still starting, which SIGHUP would end.
func agentListens(ctx context.Context) bool {
	unit, err := agentUnit.State(ctx)
	return err == nil && unit.Active == "active"
}

// agentKeepsExiting watches for a moment, since such an agent seems well just after each start.
func agentKeepsExiting(ctx context.Context) bool {
	for deadline := time.Now().Add(3 * time.Second); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		unit, err := agentUnit.State(ctx)
		last, _ := status.File.Load()
		if err != nil || unit.Stopped() || (last != nil && last.Agent.PID == unit.MainPID && last.Agent.Answered > 0) {
			return false
		}
		if crashed, _ := agentUnit.Crashed(ctx); crashed {
			return true
		}
	}
	return false
}

func rescueAgent(ctx context.Context, state hostpath.State) error {
	turn, err := lockfile.Acquire(ctx, hostpath.CommandLock)
	if err != nil {
		return err
	}
	defer turn.Close()
	return errors.Join(bootstrap.ReplaceAgent(ctx, state), agentUnit.Start(context.WithoutCancel(ctx)))
}

// packageRemoving lets the package go once the host is marked, since the agent is no part of it and can do the rest.
func packageRemoving(ctx context.Context, w io.Writer, state hostpath.State) error {
	mark := func() error { return bootstrap.BeginReset(state, false) }
	if err := mark(); err != nil {
		return fmt.Errorf("the host cannot be reset, so the package stays: %w", err)
	}
	if !bootstrap.Live() {
		fmt.Fprintf(w, "When this system next boots, it leaves its cluster. Workload data stays in %s.\n", state.Data())
		return nil
	}
	announceReset(w, state, false)
	report := resetReport{StateDir: string(state), Found: true}
	err := report.reset(ctx, mark)
	if err == nil {
		printReset(w, report)
		if report.KeptData != "" {
			fmt.Fprintln(w, "A later purge needs the package again, or another copy of berth.")
		}
		return nil
	}
	fmt.Fprintf(w, "The reset is not finished: %v\n", err)
	if err := agentUnit.Start(context.WithoutCancel(ctx)); err != nil {
		return fmt.Errorf("the agent cannot finish it, so the package stays: %w", err)
	}
	fmt.Fprintf(w, "The agent goes on with it, and then removes itself; see `journalctl -u %s`.\n", hostpath.AgentUnit)
	return nil
}
