package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cli/output"
)

const (
	// restFactor keeps the wait from reading a large cluster without a break: it rests this many times as long as it read.
	restFactor = 5
	// stillness is longer than the gaps between two Machines' updates.
	stillness = 10 * time.Second
)

// statusRun is the command line of `rollout status`.
type statusRun struct {
	cmd *cobra.Command
	// name is empty for all configurations.
	name        string
	noWait, all bool
	timeout     time.Duration
}

func rolloutStatusCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [NAME]",
		Short: "Follow a rollout, and show where each Machine stands",
		Long: `Wait until every Machine runs what it should, and show where each stands. Without NAME, all configurations are meant.
The exit code is 0 only if the rollout is complete for the manifest as last applied. A halt, or a template that is not
accepted, ends the wait at once. Ctrl-C stops only the waiting.`,
		Example:           "  kubectl apply -f workers.yaml && kubectl berth rollout status workers\n  kubectl berth rollout status --no-wait",
		ValidArgsFunction: completeName(kube, configurationsResource),
	}
	s, format := &statusRun{cmd: cmd}, output.Flag(cmd)
	cmd.Flags().BoolVar(&s.noWait, "no-wait", false, "show how things stand now, and return")
	cmd.Flags().DurationVar(&s.timeout, "timeout", 0, "stop waiting after this long; the rollout goes on (default: wait until it ends)")
	cmd.Flags().BoolVar(&s.all, "full", false, "give each Machine a row of its own")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := s.read(args); err != nil {
			return err
		}
		c, err := connect(kube)
		if err != nil {
			return err
		}
		report, err := s.await(c)
		if report == nil {
			return err
		}
		return errors.Join(err, output.Print(cmd.OutOrStdout(), *format, report, func(w io.Writer, r *statusReport) { r.print(w, s.all) }))
	}
	return cmd
}

func (s *statusRun) read(args []string) (err error) {
	if len(args) > 0 {
		if s.name, err = configurationName(s.cmd, args); err != nil {
			return err
		}
	}
	var ms mistakes
	if s.timeout != 0 && s.noWait {
		ms.check("timeout", errors.New("has no effect with --no-wait"))
	} else if s.timeout != 0 {
		ms.check("timeout", checkPositive(s.timeout))
	}
	return ms.err()
}

// await returns the last report that it could make, and an error unless all in it is complete.
func (s *statusRun) await(c *cluster) (*statusReport, error) {
	// Even the shortest --timeout gets one look. Ctrl-C is caught only after it, since it would not end that look.
	began := time.Now()
	report, err := s.survey(s.cmd.Context(), c)
	if err != nil {
		return nil, err
	}
	ctx, stop := waitAtMost(s.cmd.Context(), s.timeout)
	defer stop()
	p := newProgress(s.cmd.ErrOrStderr())
	defer p.erase()
	for explained, moved := false, began; !report.over() && !s.noWait; {
		if err == nil {
			// Nothing may happen for days now, so say why before the wait is over.
			if !report.standsStill() {
				moved = time.Now()
			} else if !explained && time.Since(moved) > stillness {
				explained = true
				p.erase()
				report.print(p.w, s.all)
			}
			p.set(report.summary())
		}
		if !p.rest(ctx, max(retryPause, min(restFactor*time.Since(began), time.Minute))) {
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return report, fmt.Errorf("stopped waiting after %s (--timeout); the rollout is not complete, and goes on", s.timeout)
			}
			return report, errors.New("stopped waiting; the rollout is not complete, and goes on")
		}
		began = time.Now()
		var next *statusReport
		next, err = s.survey(ctx, c)
		if _, gone := errors.AsType[missingError](err); gone {
			return nil, err
		}
		if err == nil {
			report = next
		} else if ctx.Err() == nil {
			p.outage(err)
		}
	}
	return report, report.err()
}

// waitAtMost ends at Ctrl-C, or after a timeout that is not zero.
func waitAtMost(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	if timeout == 0 {
		return ctx, stop
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	return ctx, func() { cancel(); stop() }
}

func (r *statusReport) has(states ...string) bool {
	return slices.ContainsFunc(r.Configurations, func(c rolloutReport) bool { return slices.Contains(states, c.State) })
}

func (r *statusReport) over() bool {
	return r.err() == nil || r.has(v1alpha3.RolloutHalted, stateNotAccepted)
}

func (r *statusReport) standsStill() bool {
	return !r.has(v1alpha3.RolloutProgressing, stateUnseen)
}

func (r *statusReport) err() error {
	var faults []error
	for _, c := range r.Configurations {
		switch c.State {
		case v1alpha3.RolloutComplete:
		case v1alpha3.RolloutHalted:
			faults = append(faults, fmt.Errorf("the rollout of %s is halted", c.Name))
		case stateNotAccepted:
			faults = append(faults, fmt.Errorf("the template of %s is not accepted", c.Name))
		default:
			faults = append(faults, fmt.Errorf("the rollout of %s is not complete", c.Name))
		}
	}
	return errors.Join(faults...)
}

// summary puts what is not complete in one line.
func (r *statusReport) summary() string {
	var parts []string
	for _, c := range r.Configurations {
		if c.State != v1alpha3.RolloutComplete {
			parts = append(parts, c.summary())
		}
	}
	return strings.Join(parts, "; ")
}
