package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/operation"
)

func nodeRebootCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	return newOrder(kube, v1alpha3.OperationNodeReboot, &cobra.Command{
		Use:   "node-reboot",
		Short: "Restart a node, leaving its host running",
		Long:  "Stop the node's pods gracefully, restart the node as it is, and wait until it is Ready. The host keeps running.",
		Example: `  kubectl berth node-reboot shop-17
  kubectl berth node-reboot -l region=north --drain --max-unavailable 10%`,
	}).cmd
}

func nodeRepaveCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	o := newOrder(kube, v1alpha3.OperationNodeRepave, &cobra.Command{
		Use:   "node-repave",
		Short: "Rebuild a node from what it should run, with a way back",
		Long: `Build a new slot while the node serves, drain the node, switch to the slot, and wait until the node has stayed healthy.
If it does not, the host goes back by itself. This happens now, whatever the maintenance windows say, and also while a
rollout is paused or halted. Workload data and pulled images stay.`,
		Example: `  kubectl berth node-repave shop-17 --drain=false
  kubectl berth node-repave -l region=north --up-to Restart --max-unavailable 10%`,
	})
	f := o.cmd.Flags()
	f.Duration(parameterFlags[operation.ParamSettle], operation.DefaultSettle, "how long the node must stay healthy before the change counts")
	f.Duration(parameterFlags[operation.ParamHealthTimeout], operation.DefaultHealthTimeout, "how long the node has to become healthy before it goes back")
	f.String(parameterFlags[operation.ParamUpTo], "", "disturb the node as little as will do, and at most to this `level`: Live, Restart or Repave (default: always repave)")
	return o.cmd
}

func hostRebootCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	o := newOrder(kube, v1alpha3.OperationHostSoftReboot, &cobra.Command{
		Use:   "host-reboot",
		Short: "Reboot a host",
		Long: `Drain the node, reboot its host once, and wait until the host has a new boot ID and the node is Ready.

With --hard the host's BMC cuts the power and restores it, which also works on a host that hangs. Nothing is drained, and
the wait ends when the power is on.`,
		Example: `  kubectl berth host-reboot shop-17 --drain-timeout 30m
  kubectl berth host-reboot rack-7 --hard
  kubectl berth host-reboot -l region=north --dry-run -o yaml > reboot.yaml`,
	})
	o.cmd.Flags().BoolVar(&o.hard, "hard", false, "cut the power and restore it, without a drain; needs a BMC")
	o.cmd.Flags().Duration(parameterFlags[operation.ParamBMCTimeout], operation.DefaultBMCTimeout, "with --hard: "+bmcTimeoutUsage)
	return o.cmd
}

func agentUpgradeCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	o := newOrder(kube, v1alpha3.OperationAgentUpgrade, &cobra.Command{
		Use:   "agent-upgrade",
		Short: "Replace a host's agent, without restarting pods",
		Long:  "Replace the agent with the controller's build, or with a download. If the new agent does not work, the old one returns.",
		Example: `  kubectl berth agent-upgrade -l region=north --max-unavailable 20
  kubectl berth agent-upgrade shop-17 --agent-url https://files.example.com/berth`,
	})
	o.cmd.Flags().String(parameterFlags[operation.ParamDownloadURL], "", "`URL` of the new agent (default: the build that the controller serves)")
	o.cmd.Flags().String(parameterFlags[operation.ParamSHA256], "", "`HASH` that the download must have; required with an http URL")
	return o.cmd
}

func resetCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	return newOrder(kube, v1alpha3.OperationAgentReset, &cobra.Command{
		Use:   "reset",
		Short: "Take Berth off a host, and keep its Machine",
		Long: `Drain the node, then take it and the agent off the host. The Node is deleted. The Machine stays, so the same host
can join again under its name. Workload data stays on the host unless you give --purge.`,
		Example: "  kubectl berth reset shop-17\n  kubectl berth reset -l batch=returned --purge --yes",
	}).cmd
}

// run is the whole of every command but remove.
func (o *order) run(args []string) error {
	if err := o.read(args, nil); err != nil {
		return err
	}
	if o.dryRun {
		return o.printManifest()
	}
	c, err := connect(o.kube)
	if err != nil {
		return err
	}
	machines, err := o.match(c)
	if err != nil {
		return err
	}
	if err := o.checkAble(machines); err != nil {
		return err
	}
	if o.destructive() {
		consequences, err := o.consequences(c, machines)
		if err == nil {
			err = o.confirm(c, machines, consequences)
		}
		if err != nil {
			return err
		}
	}
	ctx, stop := o.waiting()
	defer stop()
	op, err := o.create(c)
	if err != nil {
		return err
	}
	if !o.noWait {
		op, err = o.follow(ctx, c, op)
	}
	return errors.Join(err, output.Print(o.cmd.OutOrStdout(), *o.format, op, func(w io.Writer, op *v1alpha3.MachineOperation) {
		if o.noWait {
			fmt.Fprintln(w, operationRef(op))
		} else if err == nil {
			printCompleted(w, op)
		}
	}))
}

// waiting ends at Ctrl-C or --timeout.
func (o *order) waiting() (context.Context, context.CancelFunc) {
	return waitAtMost(o.cmd.Context(), o.timeout)
}

// create is not cut short by Ctrl-C, which would leave open whether the order was given.
func (o *order) create(c *cluster) (*v1alpha3.MachineOperation, error) {
	manifest, err := o.manifest()
	if err != nil {
		return nil, err
	}
	created, err := c.operations().Create(o.cmd.Context(), manifest, metav1.CreateOptions{FieldManager: fieldManager})
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		return nil, fmt.Errorf("nothing was done: %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("create the operation: %w\nIt may exist all the same. Before you try again, run:\n  %s",
			err, o.kubectl("get", operationRef(o.op)))
	}
	say(o.cmd, "Created %s.", operationRef(o.op))
	return decode[v1alpha3.MachineOperation](created)
}

// manifest has nothing in it that the server fills in.
func (o *order) manifest() (*unstructured.Unstructured, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(o.op)
	delete(fields, "status")
	return &unstructured.Unstructured{Object: fields}, err
}

func (o *order) printManifest() error {
	manifest, err := o.manifest()
	if err != nil {
		return err
	}
	if *o.format == output.Text {
		*o.format = output.YAML
	}
	return output.Print(o.cmd.OutOrStdout(), *o.format, manifest, nil)
}

func printCompleted(w io.Writer, op *v1alpha3.MachineOperation) {
	fmt.Fprintf(w, "%s is complete: %s\n", title(op), summary(op))
}

// title names an operation by what it does.
func title(op *v1alpha3.MachineOperation) string {
	return fmt.Sprintf("%s of %s", op.Spec.OperationKind, cmp.Or(op.Spec.MachineRef, metav1.FormatLabelSelector(op.Spec.MachineSelector)))
}

func operationRef(op *v1alpha3.MachineOperation) string { return "machineoperation/" + op.Name }

// kubectl spells a command that goes to the same cluster as this one.
func (o *order) kubectl(args ...string) string { return kubectlLine(o.cmd, args...) }

// kubectlLine spells a command that goes to the same cluster as cmd. kubectl takes no flags before a plugin's name.
func kubectlLine(cmd *cobra.Command, args ...string) string {
	var flags []string
	for _, name := range []string{"kubeconfig", "context"} {
		if f := cmd.Flag(name); f.Changed {
			flags = append(flags, "--"+name, f.Value.String())
		}
	}
	if args[0] == "berth" {
		return "kubectl " + shellLine(slices.Concat(args, flags)...)
	}
	return "kubectl " + shellLine(slices.Concat(flags, args)...)
}
