package plugin

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/vitals"
)

func isMetalDeployment(o *unstructured.Unstructured) bool {
	return o.GetKind() == "Deployment" && o.GetNamespace() == clusterconfig.MetalNamespace
}

// awaitMetal does not wait for a site that has no node yet, or none that is up.
func (c *cluster) awaitMetal(cmd *cobra.Command, o *unstructured.Unstructured, settings clusterconfig.Controller, timeout time.Duration) error {
	selector, _, err := unstructured.NestedStringMap(o.Object, "spec", "template", "spec", "nodeSelector")
	if err != nil {
		return err
	}
	if len(selector) > 0 {
		wanted := labels.FormatLabels(selector)
		nodes, err := c.core.Nodes().List(cmd.Context(), metav1.ListOptions{LabelSelector: wanted, FieldSelector: "spec.unschedulable=false"})
		if err != nil {
			return fmt.Errorf("list the nodes for %s: %w", describe(o), err)
		}
		if !slices.ContainsFunc(nodes.Items, takesPods) {
			say(cmd, "%s starts once a node with %s is Ready. To install that node, run the metal controller on another "+
				"machine of the site, with --%s.", describe(o), wanted, metalKubeconfigFlag)
			return nil
		}
		settings.OnBerthNodes = true
	}
	return c.awaitRollout(cmd, o, settings, timeout)
}

func takesPods(n corev1.Node) bool {
	return vitals.IsReady(&n)
}

func printMetal(w io.Writer, r installReport) {
	kubeconfig := r.MetalKubeconfig
	if kubeconfig == "" && r.Settings.Metal.Enabled && len(r.Settings.MetalSites()) == 0 {
		kubeconfig = "metal.kubeconfig"
		fmt.Fprintf(w, "No metal controller runs in the cluster. Write credentials for one, if it has none yet:\n  kubectl berth install --%s %s\n",
			metalKubeconfigFlag, kubeconfig)
	}
	if kubeconfig != "" {
		fmt.Fprintf(w, "Start the metal controller as root on the hosts' network, with --site for Machines that have one:\n  %s\n\n",
			shellLine("berth-controller", "metal", "--kubeconfig", kubeconfig))
	}
}
