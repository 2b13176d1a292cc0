package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-project/berth/internal/bootstrap"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/lockfile"
	"github.com/berth-project/berth/internal/selinux"
	"github.com/berth-project/berth/internal/status"
	"github.com/berth-project/berth/internal/systemd"
)

const agentUnit = systemd.Unit(hostpath.AgentUnit)

// joinReport is the host's status when join ended, and what preflight found.
type joinReport struct {
	status.Host
	Findings []bootstrap.Finding `json:"findings,omitempty"`
}

func joinCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "join [URL]",
		Short: "Make this host a node of the cluster whose controller is at URL",
		Long: "Check the host, install the agent, and show its progress until the Node is Ready.\n\n" +
			"The agent does the work, so it goes on if this command is interrupted. Running join again is always safe:\n" +
			"it changes only what differs. `kubectl berth token create` prints the command for a cluster.",
		Example: "  berth join https://berth.example.com:8443 --token berth_… --ca-hash sha256:…\n" +
			"  berth join --config host.yaml --no-wait",
		Args:    cobra.MaximumNArgs(1),
		PreRunE: needRoot,
	}
	flags, format := addJoinFlags(cmd), output.Flag(cmd)
	noWait := cmd.Flags().Bool("no-wait", false, "return once the agent is started")
	timeout := cmd.Flags().Duration("timeout", 20*time.Minute, "how long to wait for Ready; the agent goes on afterwards")
	atFirstBoot := cmd.Flags().Bool("first-boot", false, "run as the unit that user data installs")
	cmd.Flag("first-boot").Hidden = true
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, began := cmd.Context(), time.Now()
		if *atFirstBoot {
			return firstBoot{journal: cmd.OutOrStdout(), console: cmd.ErrOrStderr()}.join(ctx, flags, args, *timeout)
		}
		if err := finishEarlierReset(ctx, cmd.ErrOrStderr(), flags.given.StateDir); err != nil {
			return err
		}
		joined, err := findMembership()
		if err != nil {
			return err
		}
		source := flags.source(args, joined)
		cfg, mistakes := flags.load(source, joined)
		checked := preflight(ctx, cfg, mistakes)
		checked.print(cmd.ErrOrStderr())

		var report joinReport
		if !checked.Passed {
			err = errors.New("this host cannot join yet; nothing was changed")
		} else if err = joined.allows(cfg); err == nil {
			var before status.Agent
			if before, err = startAgent(ctx, source, cfg); err == nil && !*noWait {
				err = follow(ctx, newProgress(cmd.ErrOrStderr(), began), before, *timeout)
				preflightReport{Findings: bootstrap.CheckFirewall(ctx, cfg)}.print(cmd.ErrOrStderr())
			}
		}
		report.Host, report.Findings = readStatus(context.WithoutCancel(ctx)), checked.Findings
		return errors.Join(err, output.Print(cmd.OutOrStdout(), *format, report, func(w io.Writer, r joinReport) {
			switch {
			case err != nil:
			case *noWait:
				fmt.Fprintln(w, "The agent is started. Follow it with `berth status`.")
			default:
				fmt.Fprintf(w, "Node %s is Ready (%s).\n", r.Machine.NodeName, roundDuration(time.Since(began)))
			}
		}))
	}
	return cmd
}

// startAgent installs the agent and has it try at once. It returns the agent's report from just before that.
func startAgent(ctx context.Context, source config.Source, effective config.Config) (before status.Agent, err error) {
	lock, err := lockfile.Acquire(ctx, hostpath.CommandLock)
	if err != nil {
		return before, err
	}
	defer lock.Close()
	was, err := agentUnit.State(ctx)
	if err != nil {
		return before, err
	}
	if err := bootstrap.Install(ctx, source.Named(effective.Name).Base(), effective); err != nil {
		if !was.Stopped() {
			// Install may have stopped it, and a host is better off with its old settings than with no agent.
			err = errors.Join(err, agentUnit.Start(context.WithoutCancel(ctx)))
		}
		return before, err
	}
	if last, _ := status.File.Load(); last != nil {
		before = last.Agent
	}
	state, err := agentUnit.State(ctx)
	if err != nil {
		return before, err
	}
	if state.Active == "active" && agentUnit.Signal(ctx, syscall.SIGHUP) == nil {
		return before, nil
	}
	return before, agentUnit.Start(ctx)
}

// follow shows the agent's progress until the Node is Ready, or until something is wrong that waiting will not mend.
func follow(ctx context.Context, show *progress, before status.Agent, timeout time.Duration) error {
	defer show.clear()
	const goesOn = "The agent keeps trying. See `berth status` and `berth logs`, or run join again"
	deadline, health := time.After(timeout), time.Tick(time.Second)
	var host status.Host
	for {
		select {
		case <-ctx.Done():
			return errors.New("interrupted.\n" + goesOn)
		case <-deadline:
			cause := "."
			if len(host.Problems) > 0 {
				cause = ": " + host.Problems[0].Message
			}
			return fmt.Errorf("the Node is not Ready after %s%s\n%s", timeout, cause, goesOn)
		case <-health:
			if state, _ := agentUnit.State(ctx); state.Looping {
				return errors.New("the agent keeps exiting; see `berth logs`" + selinux.Hint())
			}
		case <-time.After(20 * time.Millisecond):
		}
		latest, _ := status.File.Load()
		if latest == nil || (latest.Agent.PID == before.PID && latest.Agent.Asked <= before.Asked) {
			continue
		}
		host = *latest
		answered := host.Agent.Answered > before.Asked || (host.Agent.PID != before.PID && host.Agent.Answered > 0)
		show.update(host, answered)
		if !answered {
			continue
		}
		for _, p := range host.Problems {
			if p.NeedsPerson {
				return fmt.Errorf("%s: %s\n%s", p.Reason, p.Message, goesOn)
			}
		}
		if host.State == status.Ready {
			return nil
		}
	}
}
