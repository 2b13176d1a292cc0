package api_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/packaging/manifests"
	"github.com/berth-project/berth/test/lab"
)

// These are steps of TestInstallation. Its cluster has no scheduler, kubelet or load balancer, so they write the statuses.

const controllerImage = "registry.test/controller"

func inBerthSystem(t *testing.T, c *lab.ControlPlane, args ...string) string {
	t.Helper()
	return c.Kubectl(t, append([]string{"-n", clusterconfig.Namespace}, args...)...)
}

func wantOfController(t *testing.T, c *lab.ControlPlane, kind, fields, want string) {
	t.Helper()
	if got := inBerthSystem(t, c, "get", kind, "berth-controller", "--ignore-not-found", "-o", "jsonpath="+fields); got != want {
		t.Errorf("%s of the %s: got %q, want %q", fields, kind, got, want)
	}
}

const servicePorts = "{.spec.type} {.spec.ports[*].port}"

// awaitControllerPod shows that the pods pass the namespace's Pod Security Standard.
func awaitControllerPod(t *testing.T, c *lab.ControlPlane, hostNetwork bool) (name string) {
	t.Helper()
	lab.Await(t, "a pod of the controller", func() error {
		var pods corev1.PodList
		succeed(t, c.Client.List(t.Context(), &pods, client.MatchingLabels{"app.kubernetes.io/name": "berth-controller"}))
		for _, pod := range pods.Items {
			if name = pod.Name; pod.Spec.HostNetwork == hostNetwork && pod.DeletionTimestamp == nil {
				return nil
			}
		}
		return errors.New("there is none")
	})
	return name
}

func installBehindNodePort(t *testing.T, c *lab.ControlPlane) {
	install := quickInstall("--controller-image", controllerImage)
	pluginSays(t, c, install, 1, "--expose: choose load-balancer or host-network for port 8443")
	before := storedSettings(t, c).Endpoint
	pluginSays(t, c, append(install, "--expose=NodePort", "--endpoint=https://new.test:8444"), 1, "30000-32767", "a free node port")
	if got := storedSettings(t, c).Endpoint; got != before {
		t.Errorf("a port that the cluster refused moved the endpoint to %s", got)
	}

	flags := []string{"--endpoint=https://berth.test:30443", "--controller-pull-secret=pull", "--controller-image", controllerImage}
	pluginSays(t, c, append(install, flags...), 0, "port 30443 of any node", "create secret docker-registry pull")
	wantOfController(t, c, "service", "{.spec.type} {.spec.ports[*].nodePort}", "NodePort 30443")
	wantOfController(t, c, "deployment", "{.spec.template.spec.imagePullSecrets[*].name}", "pull")
	if labels := c.Kubectl(t, "get", "namespace", clusterconfig.Namespace, "--show-labels"); !strings.Contains(labels, "enforce=restricted") {
		t.Errorf("the namespace is not restricted: %s", labels)
	}
	awaitControllerPod(t, c, false)

	printed := pluginSays(t, c, append(append([]string{"manifests"}, requiredSettings...), flags...), 0).Stdout
	var optional []string
	for object := range strings.SplitSeq(printed, "---\n") {
		if strings.Contains(object, manifests.OptionalLabel) {
			optional = append(optional, object)
		}
	}
	diff := c.TryKubectl(strings.Join(optional, "---\n"), "diff", "--server-side", "--field-manager=kubectl-berth", "-f", "-")
	if len(optional) != 3 || diff.Code != 0 {
		t.Errorf("manifests prints %d objects for the Deployment, which differ from those installed: %s", len(optional), diff)
	}
}

func installExplainsAStuckRollout(t *testing.T, c *lab.ControlPlane) {
	pod := awaitControllerPod(t, c, false)
	const container = `{"conditions": null, "containerStatuses": [{"name": "controller", "image": "", "imageID": "", "ready": false, "restartCount": 0, %s}]}`
	for _, tc := range []struct{ status, says string }{
		{`{"conditions": [{"type": "PodScheduled", "status": "False", "message": "0/1 nodes are available: 1 Insufficient memory."}]}`,
			"no node can take a pod: 0/1 nodes are available: 1 Insufficient memory."},
		{fmt.Sprintf(container, `"state": {"waiting": {"reason": "ImagePullBackOff", "message": "401 Unauthorized"}}`),
			"--controller-pull-secret: 401 Unauthorized"},
		{fmt.Sprintf(container, `"state": {"waiting": {"reason": "CrashLoopBackOff"}}, `+
			`"lastState": {"terminated": {"reason": "Error", "exitCode": 1, "message": "starting\nError: no route to host\n"}}`),
			"crashed (Error, exit code 1): Error: no route to host"},
	} {
		inBerthSystem(t, c, "patch", "pod", pod, "--subresource=status", "--type=merge", "-p", `{"status": `+tc.status+`}`)
		pluginSays(t, c, []string{"install", "--timeout=100ms", "--skip-signing-check"}, 1, "is applied but not ready", tc.says)
	}
}

func installBehindLoadBalancer(t *testing.T, c *lab.ControlPlane) {
	install := quickInstall("--expose=load-balancer", "--service-annotation=example.com/subnets=a,b")
	pluginSays(t, c, append(install, "--timeout=100ms"), 1, "the load balancer has no address")
	inBerthSystem(t, c, "patch", "service", "berth-controller", "--subresource=status", "--type=merge",
		"-p", `{"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}}}`)
	pluginSays(t, c, install, 0, "as https://192.0.2.7:443")
	wantOfController(t, c, "service", servicePorts+` {.metadata.annotations.example\.com/subnets}`, "LoadBalancer 443 a,b")
	if got := storedSettings(t, c); got.Endpoint != "https://192.0.2.7:443" || fmt.Sprint(got.EarlierEndpointHosts) != "[berth.test]" {
		t.Errorf("the endpoint is %s, after %v", got.Endpoint, got.EarlierEndpointHosts)
	}
	pluginSays(t, c, quickInstall("--endpoint=https://berth.test:9443"), 0, "address is 192.0.2.7")
	wantOfController(t, c, "service", servicePorts, "LoadBalancer 9443")
	pluginSays(t, c, quickInstall("--expose=node-port", "--expose-port=30444"), 0)
	wantOfController(t, c, "service", "{.spec.type} {.spec.ports[*].nodePort}", "NodePort 30444")
}

func installOnHostNetwork(t *testing.T, c *lab.ControlPlane) {
	pluginSays(t, c, quickInstall("--expose=host-network", "--expose-port="), 0, "Deleted Service", "port 9443 of a node")
	wantOfController(t, c, "service", servicePorts, "")
	awaitControllerPod(t, c, true)
}

func installKeepsToVersions(t *testing.T, c *lab.ControlPlane) {
	installedBy := func(version string) {
		inBerthSystem(t, c, "annotate", "--overwrite", "configmap", clusterconfig.ConfigMap, manifests.VersionAnnotation+"="+version)
	}
	const image = "{.spec.template.spec.containers[0].image}"
	own := pluginReport[struct{ Version string }](t, c, "version").Version

	pluginSays(t, c, quickInstall("--controller-image", controllerImage+":earlier"), 0)
	installedBy("earlier")
	pluginSays(t, c, quickInstall(), 0)
	wantOfController(t, c, "deployment", image, controllerImage+":"+manifests.Tag(own))

	pluginSays(t, c, quickInstall("--controller-image", controllerImage+":v99.1.0"), 0)
	back := quickInstall("--controller-image", controllerImage+":v99.0.0")
	pluginSays(t, c, back, 1, "from v99.1.0 to v99.0.0", "--allow-downgrade")
	wantOfController(t, c, "deployment", image, controllerImage+":v99.1.0")
	pluginSays(t, c, append(back, "--allow-downgrade"), 0)
}

func installRemovesLeftovers(t *testing.T, c *lab.ControlPlane) {
	left := func(want string) {
		t.Helper()
		got := c.Kubectl(t, "get", "-A", "-l", manifests.OptionalLabel, "rolebinding,deployment,priorityclass",
			"-o", `jsonpath={range .items[*]}{.kind}:{.metadata.namespace} {end}`)
		if got != want {
			t.Errorf("got the objects %q, want %q", got, want)
		}
	}
	install := quickInstall("--ssh-installer", "--ssh-key-namespace=default")
	pluginSays(t, c, append(install, "--ssh-key-namespace=keys"), 1, `--ssh-key-namespace: namespaces "keys" not found`)
	pluginSays(t, c, append(install, "--ssh-key-namespace=kube-public"), 0)
	pluginSays(t, c, append(install, "--controller-image="), 0, "Deleted RoleBinding kube-public/berth-ssh-keys")
	left("RoleBinding:berth-system RoleBinding:default ")

	// The user's own Service, for a controller beside the cluster, is not Berth's to delete.
	inBerthSystem(t, c, "create", "service", "clusterip", "berth-controller", "--tcp=1")
	pluginSays(t, c, quickInstall("--ssh-installer=false"), 0)
	left("")
	inBerthSystem(t, c, "delete", "service", "berth-controller")

	// The next step uninstalls all of this.
	pluginSays(t, c, append(install, "--controller-image", controllerImage), 0)
	left("RoleBinding:berth-system RoleBinding:default Deployment:berth-system Deployment:berth-system PriorityClass: ")
	awaitControllerPod(t, c, true)
}

func installTriesOutSigning(t *testing.T, c *lab.ControlPlane) {
	refuses := func(says string, signer ...string) {
		t.Helper()
		flags := []string{"--cluster-signing-cert-file=", "--cluster-signing-key-file="}
		if len(signer) > 0 {
			flags = append(flags, "--cluster-signing-kubelet-client-cert-file="+signer[0], "--cluster-signing-kubelet-client-key-file="+signer[1])
		}
		c.RestartControllerManager(t, flags...)
		lab.Await(t, "the new signer to be at work", func() error {
			result := c.Plugin(t, "install", "--timeout=1s", "--node-image=registry.test/other")
			if result.Code == 0 {
				t.Fatal("install passed")
			}
			if !strings.Contains(result.Stderr, says) {
				return errors.New(result.Stderr)
			}
			return nil
		})
	}
	foreign := lab.NewIssuer(t)
	certificate, key := c.CAFiles()
	refuses("not among the CAs of the API server", fileHolding(t, foreign.PEM), fileHolding(t, foreign.KeyPEM))
	refuses("kubelet-serving has not answered", certificate, key)
	refuses("kube-apiserver-client-kubelet has not answered")
	if image := storedSettings(t, c).NodeImage; image != "registry.test/node:v1" {
		t.Errorf("a refused install stored the image %s", image)
	}
	if requests := c.Kubectl(t, "get", "csr", "-o", "name"); requests != "" {
		t.Errorf("the checks left %s", requests)
	}
	pluginSays(t, c, []string{"install", "--skip-signing-check"}, 0)
}
