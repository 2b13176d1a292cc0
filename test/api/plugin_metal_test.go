package api_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/test/lab"
)

// These are steps of TestInstallation.

func installSwitchesMetalOn(t *testing.T, c *lab.ControlPlane) {
	declareMachine(t, c, "early", "{pxe: {image: registry.test/os}}")
	early := placeOrder(t, c, opSpec{MachineRef: "early", OperationKind: "HostReplace"})
	awaitFailure(t, c, early, "NoExecutor", "kubectl berth install --metal")
	c.Kubectl(t, "delete", "machine", "early")

	path := filepath.Join(t.TempDir(), "metal")
	pluginSays(t, c, quickInstall("--metal-kubeconfig", path), 1, "applies only with --metal")
	pluginSays(t, c, quickInstall("--metal", "--metal-secret-namespace=racks"), 1, `namespaces "racks" not found`)
	pluginSays(t, c, quickInstall("--metal", "--metal-kubeconfig", c.ControllerKubeconfig), 1, "is not the metal controller's kubeconfig")
	pluginSays(t, c, quickInstall("--metal", "--metal-kubeconfig", path, "--metal-secret-namespace=kube-public", "--netboot-pull-secret=boot"), 0,
		"berth-controller metal --kubeconfig", "-n berth-metal create secret docker-registry boot")
	c.Kubectl(t, "-n", "kube-public", "create", "secret", "generic", "bmc")
	c.Kubectl(t, "--kubeconfig", path, "-n", "kube-public", "get", "secret", "bmc")
	c.Kubectl(t, "--kubeconfig", path, "create", "-f", fileHolding(t,
		"{apiVersion: v1, kind: Secret, metadata: {name: berth-metal, labels: {app.kubernetes.io/managed-by: berth-metal}}}"))

	c.Kubectl(t, "-n", clusterconfig.MetalNamespace, "create", "secret", "generic", "bmc")
	pluginSays(t, c, quickInstall("--metal=false"), 0, "Deleted RoleBinding kube-public/berth-metal-secrets", "Deleted ValidatingAdmissionPolicy berth-metal")
	c.Kubectl(t, "-n", clusterconfig.MetalNamespace, "get", "secret", "bmc")
}

func installDeploysMetalForEachSite(t *testing.T, c *lab.ControlPlane) {
	pluginSays(t, c, quickInstall("--metal", "--metal-site=Shop_7,shop-7", "--metal-arg=--cache-size=9Gi", "--metal-arg=Shop_7:--dhcp=proxy",
		"--metal-node-selector=shop-7:role=boot"), 0)
	want := map[string]string{
		"":       "map[] [--cache-size=9Gi]",
		"Shop_7": "map[unbounded-cloud.io/site:Shop_7] [--cache-size=9Gi --dhcp=proxy]",
		"shop-7": "map[role:boot] [--cache-size=9Gi]",
	}
	for site, says := range want {
		// That there is a pod shows that it passes the namespace's Pod Security Standard.
		var pods corev1.PodList
		lab.Await(t, "the pod of site "+site, func() error {
			succeed(t, c.Client.List(t.Context(), &pods, client.MatchingLabels{"app.kubernetes.io/instance": clusterconfig.MetalName(site)}))
			if len(pods.Items) == 0 {
				return errors.New("there is none")
			}
			return nil
		})
		spec := pods.Items[0].Spec
		args := spec.Containers[0].Args
		if got := fmt.Sprint(spec.NodeSelector, args[3:]); got != says || args[0] != "--site="+site || !spec.HostNetwork {
			t.Errorf("site %q has %s, from the arguments %q", site, got, args)
		}
	}

	pluginSays(t, c, quickInstall("--metal-site=Shop_7", "--metal-sites-only"), 0,
		"Deleted Deployment berth-metal/berth-metal,", "Deleted Deployment berth-metal/berth-metal-shop-7,")
	var left appsv1.DeploymentList
	succeed(t, c.Client.List(t.Context(), &left, client.InNamespace(clusterconfig.MetalNamespace)))
	if len(left.Items) != 1 {
		t.Errorf("%d Deployments are left", len(left.Items))
	}

	makeControllersReady(t, c)
	pluginSays(t, c, []string{"install", "--skip-signing-check"}, 0, "starts once a node with unbounded-cloud.io/site=Shop_7 is Ready")
}

// makeControllersReady says for the pods in berth-system what a kubelet would, without the SSH installer's long wait.
func makeControllersReady(t *testing.T, c *lab.ControlPlane) {
	pluginSays(t, c, quickInstall("--ssh-installer=false"), 0)
	lab.Await(t, "the controller to be rolled out", func() error {
		for pod := range strings.FieldsSeq(inBerthSystem(t, c, "get", "pods", "-o", "name")) {
			c.TryKubectl("", "-n", clusterconfig.Namespace, "patch", pod, "--subresource=status", "--type=merge",
				"-p", `{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}`)
		}
		counts := strings.Fields(inBerthSystem(t, c, "get", "deployment", "berth-controller", "-o", "jsonpath={.status.replicas} {.status.updatedReplicas} {.status.availableReplicas}"))
		if !slices.Equal(counts, []string{"2", "2", "2"}) {
			return fmt.Errorf("its replicas are %v", counts)
		}
		return nil
	})
}
