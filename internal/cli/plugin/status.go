package plugin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/diagnose"
	"github.com/berth-project/berth/internal/vitals"
)

var leasesResource = coordinationv1.SchemeGroupVersion.WithResource("leases")

// leaderlessAfter is several times what a change of leader takes.
const leaderlessAfter = time.Minute

// overview is the command line of `status`.
type overview struct {
	cmd            *cobra.Command
	name, selector string
	watch, full    bool
	format         *output.Format
}

// view is a report that can be shown. Its text holds no age, so that it changes only when the facts do.
type view interface{ print(io.Writer, bool) }

func statusCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [MACHINE]",
		Short: "Show what is wrong in the fleet, or with one Machine",
		Long: `Without MACHINE, count the Machines by state, version and Site, and list first those that need attention.
With it, give the root cause, the recent operations and the next command to run.

Offline means that neither the kubelet nor the agent is heard, AgentDown that only the agent is silent, and Sick that the
host is heard and its node is not well. The exit code is 0 whatever is found; in scripts, use -o json or kubectl wait.`,
		Example:           "  kubectl berth status\n  kubectl berth status shop-17\n  kubectl berth status -l region=north --watch",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeName(kube, machinesResource),
	}
	o := &overview{cmd: cmd, format: output.Flag(cmd)}
	cmd.Flags().StringVarP(&o.selector, "selector", "l", "", "show only the Machines whose labels match `SELECTOR`")
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false, "show it again whenever it changes, until Ctrl-C")
	cmd.Flags().BoolVar(&o.full, "full", false, "give each Machine a row of its own, and leave none out")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if err := o.read(args); err != nil {
			return err
		}
		c, err := connect(kube)
		if err != nil {
			return err
		}
		return o.run(c)
	}
	return cmd
}

func (o *overview) read(args []string) error {
	var ms mistakes
	if o.cmd.Flags().Changed("selector") {
		_, err := parseSelector(o.selector)
		if ms.check("selector", err); len(args) > 0 {
			ms.check("selector", errors.New("does not go with a MACHINE"))
		}
	}
	if len(args) > 0 {
		o.name = args[0]
		return errors.Join(checkMachineName(o.name), ms.err())
	}
	return ms.err()
}

func (o *overview) run(c *cluster) error {
	ctx, stop := waitAtMost(o.cmd.Context(), 0)
	defer stop()
	p := newProgress(o.cmd.OutOrStdout())
	for shown, failing := "", false; ; {
		began := time.Now()
		text, err := o.render(ctx, c)
		switch {
		case ctx.Err() != nil && o.watch:
			return nil
		case err != nil && shown == "":
			return err
		case err != nil && !failing:
			say(o.cmd, "warning: %s", brief.OneLine(err.Error()))
		case err == nil && (text != shown || failing):
			if o.watch && *o.format == output.Text {
				fmt.Fprint(p.w, o.heading(c, p.width() > 0, shown == ""))
			} else if o.watch && *o.format == output.YAML {
				fmt.Fprintln(p.w, "---")
			}
			fmt.Fprint(p.w, text)
			shown = text
		}
		if failing = err != nil; !o.watch {
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(max(2*time.Second, min(restFactor*time.Since(began), time.Minute))):
		}
	}
}

// heading begins a new screen on a terminal, and elsewhere a new paragraph.
func (o *overview) heading(c *cluster, terminal, first bool) string {
	heading := "As of " + clockTime(c.clock.now()) + "\n"
	if terminal {
		return "\x1b[H\x1b[2J" + heading
	} else if !first {
		return "\n" + heading
	}
	return heading
}

func (o *overview) render(ctx context.Context, c *cluster) (string, error) {
	look := o.fleet
	if o.name != "" {
		look = o.machine
	}
	v, err := look(ctx, c)
	if err != nil {
		return "", err
	}
	var text bytes.Buffer
	err = output.Print(&text, *o.format, v, func(w io.Writer, v view) { v.print(w, o.full) })
	return text.String(), err
}

func clockTime(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

// renewals gives the time at which each Lease was last renewed. It is nil for someone who may not read them.
func (c *cluster) renewals(ctx context.Context, namespace, name string) (map[string]time.Time, error) {
	var options metav1.ListOptions
	if name != "" {
		options.FieldSelector = "metadata.name=" + name
	}
	list, err := listAs[coordinationv1.LeaseList](ctx, c.dynamic.Resource(leasesResource).Namespace(namespace), options)
	if apierrors.IsForbidden(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("list the leases in %s: %w", namespace, err)
	}
	times := map[string]time.Time{}
	for _, lease := range list.Items {
		if at := lease.Spec.RenewTime; at != nil {
			times[lease.Name] = at.Time
		}
	}
	return times, nil
}

// controllerWarning says so if no controller leads, since all that it writes is then stale.
func (c *cluster) controllerWarning(ctx context.Context) (string, error) {
	times, err := c.renewals(ctx, clusterconfig.Namespace, clusterconfig.ControllerAccount)
	switch at, ran := times[clusterconfig.ControllerAccount]; {
	case times == nil || c.clock.now().Sub(at) < leaderlessAfter:
		return "", err
	case !ran:
		return "berth-controller has never run; see `kubectl berth install`", nil
	default:
		return "berth-controller has not run since " + clockTime(at) + ", so all that follows is as old; see `kubectl -n berth-system get pods`", nil
	}
}

// machineSummary is one Machine in either report.
type machineSummary struct {
	Name              string                `json:"name"`
	State             diagnose.State        `json:"state"`
	Phase             v1alpha3.MachinePhase `json:"phase"`
	Reason            string                `json:"reason"`
	Message           string                `json:"message"`
	ChangedAt         time.Time             `json:"changedAt,omitzero"`
	Site              string                `json:"site,omitempty"`
	Configuration     string                `json:"configuration,omitempty"`
	KubernetesVersion string                `json:"kubernetesVersion,omitempty"`
	AgentVersion      string                `json:"agentVersion,omitempty"`
}

func summarize(m *v1alpha3.Machine, f diagnose.Finding) machineSummary {
	s := machineSummary{
		Name: m.Name, State: f.State, Phase: m.Status.Phase, Reason: f.Reason, Message: f.Message, ChangedAt: f.Since.UTC(), Site: vitals.SiteOf(m),
	}
	if c := m.Status.Configuration; c != nil {
		s.Configuration = c.VersionName
	}
	if a := m.Status.Agent; a != nil {
		s.KubernetesVersion, s.AgentVersion = a.KubernetesVersion, a.Version
	}
	return s
}

func printNext(w io.Writer, steps []nextStep) {
	for i, step := range steps {
		if i == 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintf(w, "To %s: %s\n", step.To, step.Run)
	}
}
