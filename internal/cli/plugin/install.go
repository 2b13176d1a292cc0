package plugin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"time"

	"github.com/spf13/cobra"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/packaging/manifests"
)

const (
	oldestKubernetes = "1.32"
	kindCRD          = "CustomResourceDefinition"
	requiredAtFirst  = "is required on the first install"
)

type installer struct {
	kube       *genericclioptions.ConfigFlags
	kubeconfig string
	timeout    time.Duration
}

type installReport struct {
	Settings             clusterconfig.Config `json:"settings"`
	Applied              []string             `json:"applied"`
	ControllerKubeconfig string               `json:"controllerKubeconfig,omitempty"`
}

func installCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	in := installer{kube: kube}
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Install Berth in the cluster, or change its settings",
		Long: `Install Berth's kinds, namespaces, permissions, admission policy and settings. It needs a cluster administrator
and Kubernetes ` + oldestKubernetes + ` or later, and finds the cluster's DNS address and domain by itself.

It is safe to repeat. A setting that you leave out keeps its stored value, and an empty value clears it.`,
		Example: `  # Install, and write credentials for a controller that runs beside the cluster
  kubectl berth install --endpoint https://berth.example.com:8443 --api-server https://k8s.example.com:6443 \
    --node-image registry.example.com/berth/node:v1.34.3 --controller-kubeconfig controller.kubeconfig

  # Change one setting and clear another
  kubectl berth install --node-image registry.example.com/berth/node:v1.34.4 --pull-secret=""`,
		Args: cobra.NoArgs,
	}
	addSettings(cmd.Flags())
	cmd.Flags().StringVar(&in.kubeconfig, "controller-kubeconfig", "",
		"write a kubeconfig for the controller's own ServiceAccount to `FILE`; its token does not expire")
	cmd.Flags().DurationVar(&in.timeout, "timeout", defaultTimeout, "limit on each wait for the cluster")
	format := output.Flag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		report, err := in.run(cmd)
		if err != nil {
			return err
		}
		return output.Print(cmd.OutOrStdout(), *format, report, printInstalled)
	}
	return cmd
}

func (in installer) run(cmd *cobra.Command) (installReport, error) {
	var ms mistakes
	given := readSettings(cmd.Flags(), &ms)
	ms.check("controller-kubeconfig", checkKubeconfigPath(in.kubeconfig))
	ms.check("timeout", checkPositive(in.timeout))
	if len(ms) > 0 {
		// The cluster has not been asked what it stores, but this could spare another round.
		given.over(clusterconfig.Config{}, &ms, requiredAtFirst)
		return installReport{}, ms.err()
	}
	c, err := connect(in.kube)
	if err != nil {
		return installReport{}, err
	}
	if v, err := utilversion.ParseGeneric(c.version); err != nil || v.LessThan(utilversion.MustParseGeneric(oldestKubernetes)) {
		return installReport{}, fmt.Errorf("the cluster at %s runs Kubernetes %s, and Berth needs %s or later; upgrade it first",
			c.config.Host, c.version, oldestKubernetes)
	}

	report := installReport{ControllerKubeconfig: in.kubeconfig}
	if report.Settings, err = c.settle(cmd, given); err != nil {
		return report, err
	}
	if report.Applied, err = in.apply(cmd.Context(), c, report.Settings); err != nil {
		return report, fmt.Errorf("%w\nOnce the cause is gone, run the same command again", err)
	}
	c.warnOfMissingPullSecret(cmd, report.Settings.PullSecret)
	return report, nil
}

// settle works out the settings: those given, over those stored, over those found.
func (c *cluster) settle(cmd *cobra.Command, given givenSettings) (clusterconfig.Config, error) {
	var stored clusterconfig.Config
	data, err := c.configMap(cmd.Context(), clusterconfig.Namespace, clusterconfig.ConfigMap)
	if err != nil {
		return stored, err
	}
	if data != nil {
		if stored, err = clusterconfig.Parse(data); err != nil {
			// Going on would quietly drop whatever else the ConfigMap holds.
			return stored, fmt.Errorf("%w\nCorrect that ConfigMap, or delete it and give every setting again", err)
		}
	}
	var ms mistakes
	config := given.over(stored, &ms, requiredAtFirst)
	if err := ms.err(); err != nil {
		return config, err
	}
	err = c.discoverDNS(cmd, &config)
	return config, err
}

func (in installer) apply(ctx context.Context, c *cluster, config clusterconfig.Config) (applied []string, err error) {
	objects, err := manifests.Objects(config)
	if err != nil {
		return nil, err
	}
	for _, o := range objects {
		if err := c.apply(ctx, o); err != nil {
			return nil, err
		}
		applied = append(applied, describe(o))
	}
	for _, o := range objects {
		if o.GetKind() == kindCRD {
			if err := await(ctx, in.timeout, func() error { return c.established(ctx, o) }); err != nil {
				return nil, err
			}
		}
	}
	if in.kubeconfig != "" {
		err = c.writeControllerKubeconfig(ctx, in.kubeconfig, in.timeout)
	}
	return applied, err
}

// apply takes over fields that others have edited, as an upgrade must.
func (c *cluster) apply(ctx context.Context, o *unstructured.Unstructured) error {
	if o.GroupVersionKind().Group == admissionv1.GroupName {
		if err := c.replaceSpec(ctx, o); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("restore %s: %w", describe(o), err)
		}
	}
	live, err := c.resource(o).Apply(ctx, o.GetName(), o, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
	if err != nil {
		return fmt.Errorf("apply %s: %w", describe(o), err)
	}
	if live.GetDeletionTimestamp() != nil {
		return fmt.Errorf("%s is still being deleted; `kubectl berth uninstall` waits for that", describe(o))
	}
	return nil
}

// replaceSpec undoes additions to an admission policy or binding, any of which could disarm it. An apply would keep
// them, and would merge validationActions [Warn] into [Warn, Deny], which is invalid.
func (c *cluster) replaceSpec(ctx context.Context, o *unstructured.Unstructured) error {
	spec, err := json.Marshal(o.Object["spec"])
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `[{"op": "replace", "path": "/spec", "value": %s}]`, spec)
	_, err = c.resource(o).Patch(ctx, o.GetName(), types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
	return err
}

func (c *cluster) established(ctx context.Context, o *unstructured.Unstructured) error {
	live, err := c.resource(o).Get(ctx, o.GetName(), metav1.GetOptions{})
	if err != nil {
		return err
	}
	var crd apiextensionsv1.CustomResourceDefinition
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, &crd); err != nil {
		return err
	}
	cause := ""
	for _, cond := range crd.Status.Conditions {
		if cond.Type == apiextensionsv1.Established && cond.Status == apiextensionsv1.ConditionTrue {
			return nil
		}
		if cond.Status == apiextensionsv1.ConditionFalse {
			cause += ": " + cond.Message
		}
	}
	return fmt.Errorf("%s is not served yet%s", describe(o), cause)
}

// warnOfMissingPullSecret does not fail, since the Secret's namespace exists only after the first install.
func (c *cluster) warnOfMissingPullSecret(cmd *cobra.Command, name string) {
	if name == "" {
		return
	}
	if _, err := c.core.Secrets(clusterconfig.Namespace).Get(cmd.Context(), name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		say(cmd, "The pull Secret does not exist yet. Before a host joins, run:\n"+
			"  kubectl -n %s create secret docker-registry %s --from-file=.dockerconfigjson=FILE", clusterconfig.Namespace, name)
	}
}

func printInstalled(w io.Writer, r installReport) {
	fmt.Fprintf(w, "Berth is installed (%d objects).\n\n", len(r.Applied))
	kubeconfig, port := r.ControllerKubeconfig, "443"
	if kubeconfig == "" {
		kubeconfig = "controller.kubeconfig"
		fmt.Fprintf(w, "If the controller has no credentials yet, write them:\n"+
			"  kubectl berth install --controller-kubeconfig %s\n", kubeconfig)
	}
	if u, err := url.Parse(r.Settings.Endpoint); err == nil {
		port = cmp.Or(u.Port(), port)
	}
	fmt.Fprintf(w, "Unless it is running, start the controller where hosts reach it as %s:\n  %s\n",
		r.Settings.Endpoint, shellLine("berth-controller", "--kubeconfig", kubeconfig, "--listen", ":"+port))
	fmt.Fprint(w, "Then get the command that joins a host:\n  kubectl berth token create\n")
}
