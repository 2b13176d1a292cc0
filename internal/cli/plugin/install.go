package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	kube                        *genericclioptions.ConfigFlags
	kubeconfig, metalKubeconfig string
	timeout                     time.Duration

	noWait, allowDowngrade, skipSigningCheck bool
}

type installReport struct {
	Settings clusterconfig.Config `json:"settings"`
	Applied  []string             `json:"applied"`
	// Deleted lists the objects that only earlier settings needed.
	Deleted              []string `json:"deleted,omitempty"`
	ControllerKubeconfig string   `json:"controllerKubeconfig,omitempty"`
	MetalKubeconfig      string   `json:"metalKubeconfig,omitempty"`
}

func installCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	in := installer{kube: kube}
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Install or upgrade Berth in the cluster, or change its settings",
		Long: `Install Berth's kinds, namespaces, permissions, admission policy and settings, and with --controller-image the
controller itself. It needs a cluster administrator, and Kubernetes ` + oldestKubernetes + ` or later that signs kubelets' certificates,
which it tries out first. It finds the cluster's DNS address, domain and address ranges by itself.

It is safe to repeat, and a newer plugin upgrades in place. A setting that you leave out keeps its stored value, and an
empty value clears it.`,
		Example: `  # Run the controller in the cluster, behind a node port
  kubectl berth install --endpoint https://k8s.example.com:30443 --api-server https://k8s.example.com:6443 \
    --node-image registry.example.com/berth/node:v1.34.3 --controller-image registry.example.com/berth/controller

  # The same behind a load balancer, whose address becomes the endpoint
  kubectl berth install --expose load-balancer --api-server https://k8s.example.com:6443 \
    --node-image registry.example.com/berth/node:v1.34.3 --controller-image registry.example.com/berth/controller

  # Write credentials for a controller that runs beside the cluster
  kubectl berth install --endpoint https://berth.example.com:8443 --api-server https://k8s.example.com:6443 \
    --node-image registry.example.com/berth/node:v1.34.3 --controller-kubeconfig controller.kubeconfig

  # Add bare metal, with a metal controller on a node of each of two sites
  kubectl berth install --metal --netboot-image registry.example.com/berth/netboot:v1 \
    --metal-site berlin,oslo --metal-arg oslo:--dhcp=proxy

  # Change one setting and clear another
  kubectl berth install --node-image registry.example.com/berth/node:v1.34.4 --pull-secret=""`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	addSettings(flags)
	flags.StringVar(&in.kubeconfig, "controller-kubeconfig", "",
		"write a kubeconfig for the controller's own ServiceAccount to `FILE`; its token does not expire")
	flags.StringVar(&in.metalKubeconfig, metalKubeconfigFlag, "", "the same for a metal controller of any site, to `FILE`")
	flags.BoolVar(&in.allowDowngrade, "allow-downgrade", false, "install although the cluster has a newer version of Berth")
	flags.BoolVar(&in.skipSigningCheck, "skip-signing-check", false, "do not try out whether the cluster signs kubelets' certificates")
	flags.BoolVar(&in.noWait, "no-wait", false, "do not wait until the pods are ready")
	flags.DurationVar(&in.timeout, "timeout", 5*time.Minute, "limit on each wait for the cluster")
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

func (in installer) run(cmd *cobra.Command) (report installReport, err error) {
	var ms mistakes
	given := readSettings(cmd.Flags(), &ms)
	ms.check("controller-kubeconfig", controllerAccount.checkKubeconfigPath(in.kubeconfig))
	ms.check(metalKubeconfigFlag, metalAccount.checkKubeconfigPath(in.metalKubeconfig))
	if in.kubeconfig != "" && filepath.Clean(in.kubeconfig) == filepath.Clean(in.metalKubeconfig) {
		ms.check(metalKubeconfigFlag, errors.New("must be another file than --controller-kubeconfig"))
	}
	ms.check("timeout", checkPositive(in.timeout))
	if len(ms) > 0 {
		// The cluster has not been asked what it stores, but this could spare another round.
		given.merge(clusterconfig.Config{}, &ms, requiredAtFirst)
		return report, ms.err()
	}
	c, err := connect(in.kube)
	if err != nil {
		return report, err
	}
	if v, err := utilversion.ParseGeneric(c.version); err != nil || v.LessThan(utilversion.MustParseGeneric(oldestKubernetes)) {
		return report, fmt.Errorf("the cluster at %s runs Kubernetes %s, and Berth needs %s or later; upgrade it first",
			c.config.Host, c.version, oldestKubernetes)
	}
	before, err := c.installation(cmd.Context())
	if err != nil {
		return report, err
	}
	report.ControllerKubeconfig, report.MetalKubeconfig = in.kubeconfig, in.metalKubeconfig
	if report.Settings, err = in.settle(cmd, c, given, before); err != nil {
		return report, err
	}
	if !in.skipSigningCheck {
		if err := c.checkSigning(cmd.Context(), min(in.timeout, signingTimeout)); err != nil {
			return report, fmt.Errorf("nothing was done, because %w", err)
		}
	}
	if err := in.apply(cmd, c, &report); err != nil {
		return report, fmt.Errorf("%w\nOnce the cause is gone, run the same command again", err)
	}
	return report, nil
}

// installation is what an earlier install left. It is empty in a cluster without Berth.
type installation struct {
	settings clusterconfig.Config
	version  string
}

func (c *cluster) installation(ctx context.Context) (found installation, err error) {
	cm, err := c.core.ConfigMaps(clusterconfig.Namespace).Get(ctx, clusterconfig.ConfigMap, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return found, nil
	} else if err != nil {
		return found, fmt.Errorf("read ConfigMap %s/%s: %w", clusterconfig.Namespace, clusterconfig.ConfigMap, err)
	}
	if found.settings, err = clusterconfig.Parse(cm.Data); err != nil {
		// Going on would quietly drop whatever else the ConfigMap holds.
		return found, fmt.Errorf("%w\nCorrect that ConfigMap, or delete it and give every setting again", err)
	}
	found.version = cm.Annotations[manifests.VersionAnnotation]
	return found, nil
}

// settle works out the settings: those given, over those stored, over those found. It changes nothing.
func (in installer) settle(cmd *cobra.Command, c *cluster, given givenSettings, before installation) (clusterconfig.Config, error) {
	var ms mistakes
	config := given.over(before.settings, &ms, requiredAtFirst)
	if given[imageFlag] == nil {
		config.Controller.Image = before.upgradedImage()
	}
	if in.metalKubeconfig != "" && !config.Metal.Enabled {
		ms.check(metalKubeconfigFlag, errors.New("applies only with --"+metalFlag))
	}
	if len(ms) == 0 {
		c.checkReferences(cmd, given, config, &ms)
	}
	if err := ms.err(); err != nil {
		return config, err
	}
	if err := before.checkUpgrade(config); err != nil && !in.allowDowngrade {
		return config, err
	}
	if image := config.Controller.Image; isOtherVersion(image) {
		say(cmd, "The controller's image %s is of another version than this plugin. To change that, give --%s.", image, imageFlag)
	}
	if old := before.settings.Endpoint; old != "" && old != config.Endpoint {
		say(cmd, "The endpoint changes. Hosts that are off, and user data that you have made, need %s to lead to the controller still.", old)
	}
	if err := c.discoverDNS(cmd, &config); err != nil {
		return config, err
	}
	err := c.discoverRanges(cmd, &config)
	return config, err
}

func (in installer) apply(cmd *cobra.Command, c *cluster, report *installReport) error {
	ctx := cmd.Context()
	if err := in.expose(cmd, c, &report.Settings); err != nil {
		return err
	}
	objects, err := manifests.Objects(report.Settings)
	if err != nil {
		return err
	}
	for _, o := range objects {
		if err := c.apply(ctx, o); err != nil {
			return err
		}
		report.Applied = append(report.Applied, describe(o))
	}
	if report.Deleted, err = c.prune(ctx, report.Applied, report.Settings); err != nil {
		return err
	}
	c.warnOfMissingPullSecrets(cmd, report.Settings)
	if err := errors.Join(
		c.writeKubeconfig(ctx, controllerAccount, in.kubeconfig, in.timeout), c.writeKubeconfig(ctx, metalAccount, in.metalKubeconfig, in.timeout),
	); err != nil {
		return err
	}
	for _, o := range objects {
		switch {
		case o.GetKind() == kindCRD:
			err = await(ctx, in.timeout, func() error { return c.established(ctx, o) })
		case in.noWait:
		case isMetalDeployment(o):
			err = c.awaitMetal(cmd, o, report.Settings.Controller, in.timeout)
		case o.GetKind() == "Deployment":
			err = c.awaitRollout(cmd, o, report.Settings.Controller, in.timeout)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// warnOfMissingPullSecrets does not fail, since the Secrets' namespace exists only after the first install.
func (c *cluster) warnOfMissingPullSecrets(cmd *cobra.Command, config clusterconfig.Config) {
	check := func(namespace, name string) {
		if name == "" {
			return
		}
		if _, err := c.core.Secrets(namespace).Get(cmd.Context(), name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			say(cmd, "The pull Secret does not exist yet. Before an image can be pulled, run:\n"+
				"  kubectl -n %s create secret docker-registry %s --from-file=%s=FILE", namespace, name, corev1.DockerConfigJsonKey)
		}
	}
	check(clusterconfig.Namespace, config.PullSecret)
	check(clusterconfig.Namespace, config.Controller.PullSecret)
	if config.Metal.Enabled {
		check(clusterconfig.MetalNamespace, config.Metal.NetbootPullSecret)
	}
	if len(config.MetalSites()) > 0 {
		check(clusterconfig.MetalNamespace, cmp.Or(config.Controller.PullSecret, config.PullSecret))
	}
}

func printInstalled(w io.Writer, r installReport) {
	for _, name := range r.Deleted {
		fmt.Fprintf(w, "Deleted %s, which these settings do not need.\n", name)
	}
	fmt.Fprintf(w, "Berth is installed (%d objects).\n\n", len(r.Applied))
	printMetal(w, r)
	port := strconv.Itoa(int(r.Settings.ExposedPort()))
	if controller := r.Settings.Controller; controller.Image != "" {
		fmt.Fprintf(w, "Hosts reach the controller as %s, which must lead to port %s of %s.\n", r.Settings.Endpoint, port, map[clusterconfig.Exposure]string{
			clusterconfig.NodePort: "any node", clusterconfig.LoadBalancer: "its load balancer", clusterconfig.HostNetwork: "a node that runs it",
		}[controller.Expose])
		fmt.Fprint(w, "Get the command that joins a host:\n  kubectl berth token create\n")
		return
	}
	kubeconfig := cmp.Or(r.ControllerKubeconfig, "controller.kubeconfig")
	if r.ControllerKubeconfig == "" {
		fmt.Fprintf(w, "To run the controller in the cluster, install again with --%s.\n"+
			"To run it beside the cluster, write its credentials if it has none yet:\n"+
			"  kubectl berth install --controller-kubeconfig %s\n", imageFlag, kubeconfig)
	}
	fmt.Fprintf(w, "Unless it is running, start the controller where hosts reach it as %s:\n  %s\n",
		r.Settings.Endpoint, shellLine("berth-controller", "--kubeconfig", kubeconfig, "--listen", ":"+port))
	fmt.Fprint(w, "Then get the command that joins a host:\n  kubectl berth token create\n")
}
