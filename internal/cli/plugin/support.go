package plugin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/vitals"
)

const (
	// bundleKept is the life of the operation, and so of the cluster's copy.
	bundleKept = time.Hour
	// bundleStartsWithin lets an operation that is under way end first.
	bundleStartsWithin = 30 * time.Minute
)

func supportBundleCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "support-bundle MACHINE",
		Short: "Fetch a host's logs and state, without a login",
		Long: `Have the host's agent collect what ` + "`berth support-bundle`" + ` would, and save it here. The host sends it to the
controller, so this works behind NAT. Keys, tokens and passwords are left out, and so are the logs of pods.

With --last, fetch the newest bundle that the cluster still has, such as the one saved before a repair.`,
		Example:           "  kubectl berth support-bundle shop-17\n  kubectl berth support-bundle shop-17 --last --file - | tar -xz",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeName(kube, machinesResource),
	}
	o, target := &order{cmd: cmd, kube: kube}, output.BundleFlags(cmd)
	last := cmd.Flags().Bool("last", false, "fetch the newest stored bundle, and ask the host for nothing")
	cmd.Flags().DurationVar(&o.timeout, "timeout", 10*time.Minute, "stop waiting after this long; the operation goes on")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		var ms mistakes
		ms.check("timeout", checkPositive(o.timeout))
		if err := errors.Join(checkMachineName(args[0]), ms.err(), target.Check()); err != nil {
			return err
		}
		c, err := connect(kube)
		if err != nil {
			return err
		}
		// This also finds a missing permission before the host is troubled.
		stored, err := c.lastBundle(cmd.Context(), args[0])
		if err == nil && !*last {
			stored, err = o.collectBundle(c, args[0])
		}
		if err != nil {
			return err
		} else if stored == "" {
			return fmt.Errorf("the cluster has no support bundle of %s; leave out --last to collect one", args[0])
		}
		cm, err := c.core.ConfigMaps(clusterconfig.SupportNamespace).Get(cmd.Context(), stored, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("fetch the support bundle: %w", err)
		}
		if *last {
			say(cmd, "This bundle is from %s.", clockTime(cm.CreationTimestamp.Time))
		}
		return target.Save(cmd.OutOrStdout(), args[0], cm.BinaryData[clusterconfig.SupportBundleKey])
	}
	return cmd
}

// lastBundle names the ConfigMap, or returns "".
func (c *cluster) lastBundle(ctx context.Context, machine string) (name string, err error) {
	list, err := c.core.ConfigMaps(clusterconfig.SupportNamespace).List(ctx, metav1.ListOptions{LabelSelector: clusterconfig.SupportBundleLabel + "=" + machine})
	if apierrors.IsForbidden(err) {
		return "", fmt.Errorf("support bundles are the ConfigMaps in %s: %w", clusterconfig.SupportNamespace, err)
	} else if err != nil {
		return "", fmt.Errorf("list the support bundles: %w", err)
	}
	var newest metav1.Time
	for _, cm := range list.Items {
		if !cm.CreationTimestamp.Before(&newest) {
			name, newest = cm.Name, cm.CreationTimestamp
		}
	}
	return name, nil
}

// collectBundle names the ConfigMap once the host has filled it.
func (o *order) collectBundle(c *cluster, machine string) (string, error) {
	o.op = newOperation(o.cmd, v1alpha3.MachineOperationSpec{
		MachineRef: machine, OperationKind: v1alpha3.OperationSupportBundle,
		TTLSecondsAfterFinished: new(int32(bundleKept.Seconds())), StartDeadlineSeconds: new(int32(bundleStartsWithin.Seconds())),
	})
	machines, err := o.match(c)
	if err != nil {
		return "", err
	}
	if vitals.AgentSilent(&machines[0]) {
		return "", fmt.Errorf("the agent of %s is silent, and so cannot collect anything; see `%s`, or try --last", machine, o.kubectl("berth", "status", machine))
	}
	ctx, stop := o.waiting()
	defer stop()
	op, err := o.create(c)
	if err == nil {
		op, err = o.follow(ctx, c, op)
	}
	if errors.Is(err, errGoesOn) {
		return "", fmt.Errorf("%w\nTo fetch the bundle later:\n  %s", err, o.kubectl("berth", "support-bundle", machine, "--last"))
	} else if err != nil {
		return "", err
	}
	return clusterconfig.SupportBundleName(op.UID), nil
}
