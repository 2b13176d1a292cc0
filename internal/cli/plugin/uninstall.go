package plugin

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/packaging/manifests"
)

// namesShown keeps a refusal short in a cluster of thousands.
const namesShown = 5

var ownNamespaces = []string{clusterconfig.Namespace, clusterconfig.MachineNamespace, clusterconfig.MetalNamespace, clusterconfig.SupportNamespace}

// deletion is the report of a command that deletes.
type deletion struct {
	Deleted []string `json:"deleted"`
}

func uninstallCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove Berth from the cluster",
		Long: `Remove all that install applied, and with it the controller's pods, its CA and the join tokens. Nodes are left alone.

It refuses while any Machine exists. It also refuses, unless forced, if objects of Berth's other kinds would be
lost, or Secrets, ConfigMaps, pods or volume claims of your own in Berth's namespaces. It is safe to repeat.`,
		Example: "  kubectl berth uninstall",
		Args:    cobra.NoArgs,
	}
	force := cmd.Flags().Bool("force", false, "also delete objects of Berth's kinds other than Machine, and all that you keep in "+
		strings.Join(ownNamespaces, ", "))
	timeout := cmd.Flags().Duration("timeout", defaultTimeout, "limit on the wait until everything is gone")
	format := output.Flag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := checkPositive(*timeout); err != nil {
			return fmt.Errorf("--timeout: %w", err)
		}
		c, err := connect(kube)
		if err != nil {
			return err
		}
		// Nothing here reads the settings, so this works after the ConfigMap has gone.
		objects, err := manifests.Objects(clusterconfig.Config{})
		if err != nil {
			return err
		}
		optional, err := c.optionalObjects(cmd.Context())
		if err != nil {
			return err
		}
		objects = append(objects, optional...)
		if err := c.checkNothingIsLost(cmd.Context(), objects, *force); err != nil {
			return err
		}
		deleted, err := c.remove(cmd, objects, *timeout)
		if err != nil {
			return fmt.Errorf("%w\nOnce the cause is gone, run the same command again", err)
		}
		return output.Print(cmd.OutOrStdout(), *format, deletion{deleted}, func(w io.Writer, r deletion) {
			if len(r.Deleted) == 0 {
				fmt.Fprintln(w, "Berth is not installed in this cluster.")
				return
			}
			fmt.Fprintf(w, "Berth is uninstalled (%d objects). Stop any berth-controller that runs beside the cluster.\n", len(r.Deleted))
		})
	}
	return cmd
}

func (c *cluster) checkNothingIsLost(ctx context.Context, objects []*unstructured.Unstructured, force bool) error {
	machines, err := c.census(ctx, "machines")
	if err != nil {
		return err
	}
	if machines != "" {
		return fmt.Errorf("nothing was removed, because Machines exist: %s\n"+
			"Their hosts could never renew their credentials. If that is what you want, first run:\n"+
			"  kubectl delete %s --all", machines, v1alpha3.Resource("machines"))
	}
	if force {
		return nil
	}

	lost := ""
	for _, o := range objects {
		// Hosts that wait for approval, and the controller's lists of nodes, are nobody's work.
		plural, _, _ := strings.Cut(o.GetName(), ".")
		if o.GetKind() != kindCRD || plural == joinRequestsResource.Resource || plural == "sitenodeslices" {
			continue
		}
		names, err := c.census(ctx, plural)
		if err != nil {
			return err
		}
		if names != "" {
			lost += fmt.Sprintf("\n  %s: %s", plural, names)
		}
	}
	for _, namespace := range ownNamespaces {
		lines, err := c.lodgers(ctx, namespace)
		if err != nil {
			return err
		}
		lost += lines
	}
	if lost != "" {
		return fmt.Errorf("nothing was removed, because these would be lost:%s\nSave what you need, then add --force", lost)
	}
	return nil
}

// lodgers names, one a line, the first few objects of each kind that others keep in one of Berth's namespaces.
func (c *cluster) lodgers(ctx context.Context, namespace string) (lines string, err error) {
	secrets, configMaps := "", "metadata.name!=kube-root-ca.crt"
	labels := "!" + manifests.OptionalLabel + ",!" + v1alpha3.LabelSiteComponent
	switch namespace {
	case clusterconfig.MetalNamespace:
		labels += "," + managedByLabel + "!=" + clusterconfig.MetalAccount
	case clusterconfig.SupportNamespace:
		labels += ",!" + clusterconfig.SupportBundleLabel
	case clusterconfig.Namespace:
		secrets = fmt.Sprintf("type!=%s,metadata.name!=%s,metadata.name!=%s", jointoken.SecretType, clusterconfig.CAName, controllerAccount.tokenSecret)
		configMaps += fmt.Sprintf(",metadata.name!=%s,metadata.name!=%s,metadata.name!=%s", clusterconfig.CAName, clusterconfig.ConfigMap, clusterconfig.PodRanges)
	}
	for _, kind := range []struct{ plural, notBerths string }{
		{"secrets", secrets}, {"configmaps", configMaps}, {"pods", ""}, {"persistentvolumeclaims", ""},
	} {
		list, err := c.dynamic.Resource(corev1.SchemeGroupVersion.WithResource(kind.plural)).Namespace(namespace).
			List(ctx, metav1.ListOptions{FieldSelector: kind.notBerths, LabelSelector: labels, Limit: namesShown + 1})
		if err != nil {
			return "", fmt.Errorf("list the %s in %s: %w", kind.plural, namespace, err)
		}
		for _, item := range list.Items[:min(len(list.Items), namesShown)] {
			lines += "\n  " + describe(&item)
		}
		if len(list.Items) > namesShown {
			lines += fmt.Sprintf("\n  more %s in %s", kind.plural, namespace)
		}
	}
	return lines, nil
}

// census names the first few objects of one of Berth's kinds, or returns "" if there are none.
func (c *cluster) census(ctx context.Context, plural string) (string, error) {
	list, err := c.dynamic.Resource(v1alpha3.GroupVersion.WithResource(plural)).List(ctx, metav1.ListOptions{Limit: namesShown})
	if apierrors.IsNotFound(err) {
		return "", nil
	}
	if err != nil {
		return "", fmt.Errorf("list %s: %w", plural, err)
	}
	var names []string
	for _, item := range list.Items {
		names = append(names, item.GetName())
	}
	text := strings.Join(names, ", ")
	if more := list.GetRemainingItemCount(); more != nil {
		text += fmt.Sprintf(" and %d more", *more)
	}
	return text, nil
}

// remove deletes the objects, last first, and waits until they are gone, so that an install can follow at once.
func (c *cluster) remove(cmd *cobra.Command, objects []*unstructured.Unstructured, timeout time.Duration) ([]string, error) {
	ctx := cmd.Context()
	deleted := []string{}
	var going []*unstructured.Unstructured
	for _, o := range slices.Backward(objects) {
		err := c.resource(o).Delete(ctx, o.GetName(), metav1.DeleteOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("delete %s: %w", describe(o), err)
		}
		deleted, going = append(deleted, describe(o)), append(going, o)
	}
	if len(going) > 0 {
		say(cmd, "Waiting for the cluster to finish deleting.")
	}
	return deleted, await(ctx, timeout, func() error {
		for ; len(going) > 0; going = going[1:] {
			_, err := c.resource(going[0]).Get(ctx, going[0].GetName(), metav1.GetOptions{})
			if err == nil && going[0].GetName() == v1alpha3.Resource(operationsPlural).String() {
				if err := c.releaseOperations(cmd); err != nil {
					return err
				}
			}
			if err == nil {
				return fmt.Errorf("%s is still being deleted; its status conditions say what holds it", describe(going[0]))
			}
			if !apierrors.IsNotFound(err) {
				return err
			}
		}
		return nil
	})
}

const operationsPlural = "machineoperations"

// releaseOperations lifts the finalizers of Berth's controllers, since those have gone first.
func (c *cluster) releaseOperations(cmd *cobra.Command) error {
	ctx := cmd.Context()
	operations := c.dynamic.Resource(v1alpha3.GroupVersion.WithResource(operationsPlural))
	list, err := operations.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, op := range list.Items {
		others := slices.DeleteFunc(op.GetFinalizers(), func(name string) bool { return strings.HasPrefix(name, "berth."+v1alpha3.GroupVersion.Group+"/") })
		if len(others) == len(op.GetFinalizers()) {
			continue
		}
		if slices.Contains(op.GetFinalizers(), v1alpha3.FinalizerBootMedia) {
			machine, _, _ := unstructured.NestedString(op.Object, "spec", "machineRef")
			say(cmd, "Operation %s has not cleaned up. Check the power, boot override and media on the BMC of %s.", op.GetName(), machine)
		}
		op.SetFinalizers(others)
		if _, err := operations.Update(ctx, &op, metav1.UpdateOptions{}); err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			return fmt.Errorf("lift the finalizers of %s: %w", describe(&op), err)
		}
	}
	return nil
}
