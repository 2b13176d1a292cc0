package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/resolve"
	"github.com/berth-project/berth/internal/rollout"
	"github.com/berth-project/berth/internal/vitals"
)

type planReport struct {
	// Now is by the cluster's clock.
	Now            time.Time           `json:"now"`
	Configurations []configurationPlan `json:"configurations"`
	Machines       []machinePlan       `json:"machines"`
	// KernelModules is there if a kernel was asked about.
	KernelModules []modulePlan `json:"kernelModules,omitzero"`
	// Warnings say what could not be checked.
	Warnings []string `json:"warnings,omitempty"`
}

type configurationPlan struct {
	Name string `json:"name"`
	New  bool   `json:"new"`
	// Edited says that a version would be made, or the draft changed.
	Edited bool `json:"edited"`
	// Version is the one that Machines without a pin would be given.
	Version int32 `json:"version"`
	// Changes names the template's fields that differ from the latest version's.
	Changes  []string                                        `json:"changes,omitempty"`
	Strategy v1alpha3.MachineConfigurationUpdateStrategyType `json:"strategy"`
	Notes    []string                                        `json:"notes,omitempty"`
}

func rolloutPlanCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan [-f FILE] [--kernel VERSION]",
		Short: "Show what applying a manifest or booting another kernel would do",
		Long: `Check the MachineConfigurations in a file, and show for each Machine what would differ, how disruptive that is, what
would hold it up and when its next window opens. Nothing is changed.
With --kernel, ask the registries whether each configuration's kernel modules have an image for that kernel. Without it,
no registry is asked.
The exit code is 1 if the manifest is not valid, if a host is sure to reject it, or if a module's image is not found.`,
		Example: "  kubectl berth rollout plan -f workers.yaml\n  kustomize build fleet | kubectl berth rollout plan -f - -o json\n" +
			"  kubectl berth rollout plan --kernel 6.1.0-40-amd64",
		Args: cobra.NoArgs,
	}
	format := output.Flag(cmd)
	files := cmd.Flags().StringArrayP("file", "f", nil, "a `file` of YAML or JSON, up to 1 MiB, or - for standard input (repeatable)")
	all := cmd.Flags().Bool("full", false, "name every Machine, and leave no row out")
	kernels := cmd.Flags().StringSlice("kernel", nil, "a kernel's `version`, as uname -r prints it, to find the modules' images for (repeatable)")
	registries := addRegistryFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if len(*files)+len(*kernels) == 0 {
			return errors.New("--file: is required; give the manifest that you mean to apply, or --kernel")
		}
		var ms mistakes
		for _, kernel := range *kernels {
			ms.check("kernel", resolve.CheckKernel(kernel))
		}
		if registries.read(&ms); ms.err() != nil {
			return ms.err()
		}
		var proposals []*proposal
		if len(*files) > 0 {
			if proposals, err = readProposals(cmd, *files); err != nil {
				return err
			}
		}
		c, err := connect(kube)
		if err != nil {
			return err
		}
		report, err := c.plan(cmd, proposals, *kernels, *registries)
		if err != nil {
			return err
		}
		for _, warning := range report.Warnings {
			say(cmd, "warning: %s", warning)
		}
		return errors.Join(output.Print(cmd.OutOrStdout(), *format, report, func(w io.Writer, r *planReport) { r.print(w, *all) }), report.err(), modulesErr(report.KernelModules))
	}
	return cmd
}

func (c *cluster) plan(cmd *cobra.Command, proposals []*proposal, kernels []string, registries registryFlags) (*planReport, error) {
	ctx, report := cmd.Context(), &planReport{Configurations: []configurationPlan{}, Machines: []machinePlan{}}
	present, err := c.lineages(ctx)
	if err != nil {
		return nil, err
	}
	var faults []error
	for _, p := range proposals {
		err := c.dryRun(ctx, p, slices.ContainsFunc(present, func(l lineage) bool { return l.Name == p.Name }))
		if errors.Is(err, errUnchecked) {
			report.Warnings, err = append(report.Warnings, p.Name+": "+err.Error()), nil
		}
		if lines := p.faults(err); len(lines) > 0 {
			faults = append(faults, fmt.Errorf("%s %s would not be accepted:\n%s", configurationKind, p.Name, indented(strings.Join(lines, "\n"))))
		}
	}
	if len(faults) > 0 {
		return nil, errors.Join(faults...)
	}

	f := newForecast(present, proposals)
	f.server = c.version
	if f.settings, err = c.storedConfig(ctx); err != nil {
		return nil, err
	}
	machines, err := listAll[v1alpha3.Machine](ctx, c, machinesResource, metav1.ListOptions{}, nil)
	if err != nil {
		return nil, err
	}
	if f.heard, err = c.heardNodes(ctx); err != nil {
		report.Warnings = append(report.Warnings, "offline Machines cannot be told from others: "+brief.OneLine(err.Error()))
	}
	f.now = c.clock.now().Truncate(time.Second)
	report.Now = f.now.UTC()
	for _, p := range proposals {
		report.Configurations = append(report.Configurations, f.futures[p.Name].plan(cmd, c.version))
	}
	for i := range machines {
		if plan, touched := f.machine(&machines[i]); touched {
			report.Machines = append(report.Machines, plan)
		}
	}
	if len(kernels) > 0 {
		report.KernelModules = c.planKernels(cmd, f, machines, kernels, registries)
	}

	if slices.ContainsFunc(report.Machines, func(m machinePlan) bool { return m.Drains }) {
		obstacles, err := c.obstacles(ctx)
		if err != nil {
			report.Warnings = append(report.Warnings, "PodDisruptionBudgets were not checked: "+brief.OneLine(err.Error()))
		}
		for i := range report.Machines {
			if m := &report.Machines[i]; m.Drains {
				m.Obstacles = obstacles[m.Node]
			}
		}
	}
	return report, nil
}

func (c *cluster) heardNodes(ctx context.Context) (map[string]bool, error) {
	nodes, err := c.nodeConditions(ctx)
	if err != nil {
		return nil, err
	}
	heard := map[string]bool{}
	for _, n := range nodes {
		heard[n.Name] = vitals.IsReady(&n) || vitals.Readiness(&n).Status == corev1.ConditionFalse
	}
	return heard, nil
}

// faults adds to the API server's refusal what only the controller would find.
func (p *proposal) faults(refusal error) (lines []string) {
	if refusal != nil {
		lines = append(lines, refusal.Error())
	}
	for _, fault := range rollout.Check(&p.MachineConfiguration) {
		lines = append(lines, fault.Field+": "+fault.Err.Error())
	}
	return lines
}

func (f future) plan(cmd *cobra.Command, server string) configurationPlan {
	plan := configurationPlan{Name: f.Name, New: f.UID == "", Edited: f.edit != nil, Version: f.offered().Version, Strategy: f.Spec.UpdateStrategy.Type}
	note := func(format string, args ...any) { plan.Notes = append(plan.Notes, fmt.Sprintf(format, args...)) }
	resume := kubectlLine(cmd, "berth", "rollout", "resume", f.Name)
	if latest := f.version(f.latest()); latest != nil {
		plan.Changes = templateChanges(latest.Spec.Template, f.Spec.Template)
	}
	if undo := f.undo(); undo != nil && plan.Edited {
		note("This edit ends the undo to version %d.", undo.To)
	} else if undo != nil {
		note("The undo to version %d goes on holding.", undo.To)
	}
	if f.control().Paused {
		note("The rollout is paused. Nothing begins until: %s", resume)
	}
	if f.halts(plan.Version) {
		note("Version %d has failed, so the rollout stays halted until you change the template, or run: %s", plan.Version, resume)
	}
	if asked := assign.KubernetesOf(f.Spec.Template); asked != "" && f.edit != nil {
		if err := node.CheckSkew(asked, server); err != nil {
			note("Version skew: %v.", err)
		}
	} else if f.edit != nil && f.edit.KubernetesVersion == "" {
		note("The template names no Kubernetes version, so each host checks the image's kubelet against the API server (%s).", server)
	}
	return plan
}

func (r *planReport) err() error {
	var names []string
	for _, m := range r.Machines {
		if m.Refusal != "" {
			names = append(names, m.Name)
		}
	}
	if len(names) > 0 {
		return fmt.Errorf("%s would reject this, which halts a rollout", some(names))
	}
	return nil
}
