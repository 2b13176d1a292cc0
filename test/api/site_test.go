package api_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/test/lab"
)

// awaitField waits until a JSONPath of an object holds a text.
func awaitField(t *testing.T, c *lab.ControlPlane, object, path, want string) {
	t.Helper()
	lab.Await(t, path+" of "+object, func() error {
		if got := c.TryKubectl("", append([]string{"get", "--output=jsonpath=" + path}, strings.Fields(object)...)...); !strings.Contains(got.Stdout, want) {
			return fmt.Errorf("want %q: %s", want, got)
		}
		return nil
	})
}

func conditionPath(kind string) string { return `{.status.conditions[?(@.type=="` + kind + `")]}` }

func siteToken(t *testing.T, c *lab.ControlPlane, site, other string) (token string) {
	t.Helper()
	lab.Await(t, "a token in the Site's Secret", func() error {
		var s corev1.Secret
		err := c.Client.Get(t.Context(), client.ObjectKey{Namespace: clusterconfig.Namespace, Name: jointoken.SiteSecretName(site)}, &s)
		if token = string(s.Data["token"]); err == nil && (token == other || string(s.Data["endpoint"]) != c.Endpoint) {
			err = fmt.Errorf("it has the old one, or the endpoint %s", s.Data["endpoint"])
		}
		return err
	})
	return token
}

func TestSites(t *testing.T) {
	t.Parallel()
	c := lab.NewControlPlane(t)
	c.Install(t)
	leader := c.StartController(t)
	pluginSays(t, c, []string{"site", "create", "shop", "--node-cidr=nowhere", "--tunnel=gre"}, 1, "--node-cidr", "--tunnel")
	pluginSays(t, c, []string{"site", "create", "depot", "--node-cidr=10.200.0.0/24", "--dry-run"}, 0, "10.201.0.0/16")
	pluginSays(t, c, []string{"site", "create", "shop", "--node-cidr=192.168.1.0/24", "--pod-cidr=10.1.0.0/23"}, 0, "token create --site shop")
	pluginSays(t, c, []string{"site", "create", "shop", "--node-cidr=192.168.1.0/24"}, 1, "already")
	c.Kubectl(t, "wait", "site/shop", "--for=condition=Unsupported=false")

	report := func(m member, address string) {
		t.Helper()
		key := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%32s", m.name))
		succeed(t, applyStatus(t, m.agent, "berth-agent", m.name, fmt.Sprintf("{agent: {network: {address: %s/24, mtu: 1500, wireGuardKey: %q}}}", address, key)))
	}
	var hosts []member
	for range 3 {
		hosts = append(hosts, newMember(t, c, "till", jointoken.Spec{}))
	}
	a, b, late := hosts[0], hosts[1], hosts[2]
	const ranges, published = "{.spec.podCIDRs}", "{.items[*].spec.nodes[*].address}"

	t.Run("no kubelet picks its range", func(t *testing.T) {
		n := nodeNamed(a.name)
		n.Spec.PodCIDR = "10.1.1.0/24"
		if err := a.kubelet.Create(t.Context(), n); !strings.Contains(fmt.Sprint(err), "may not choose the pod ranges") {
			t.Errorf("got %v", err)
		}
	})

	t.Log("A range that a lost leader had promised goes to that Node and no other.")
	leader.Stop()
	register(t, c, a.kubelet, nodeNamed(a.name, "192.168.1.1"))
	second := nodeNamed(b.name, "192.168.1.2")
	register(t, c, b.kubelet, second)
	inBerthSystem(t, c, "create", "configmap", clusterconfig.PodRanges,
		fmt.Sprintf(`--from-literal=claims=[{"node": %q, "uid": %q, "ranges": ["10.1.0.0/24"], "at": 1}]`, b.name, second.UID))
	c.StartController(t)
	awaitField(t, c, "node/"+a.name, ranges, "10.1.1.0/24")
	awaitField(t, c, "node/"+b.name, ranges, "10.1.0.0/24")
	awaitNode(t, c, a.name, "the site label", func(n *corev1.Node) bool { return n.Labels[v1alpha3.MachineSiteLabelKey] == "shop" })

	t.Log("An address stays with the node that has it.")
	report(b, "192.168.1.2")
	awaitField(t, c, "sitenodeslices", published, "192.168.1.2/24")
	report(a, "192.168.1.2")
	awaitField(t, c, "machine/"+a.name, conditionPath(v1alpha3.MachineConditionSiteJoined), "is that of Node "+b.name)
	report(a, "192.168.1.1")
	awaitField(t, c, "sitenodeslices", published, "192.168.1.1/24")

	t.Log("An empty pool is named, and a deleted Node's range is free.")
	register(t, c, late.kubelet, nodeNamed(late.name, "192.168.1.3"))
	awaitField(t, c, "site/shop", conditionPath(v1alpha3.SiteConditionNetReady), "PoolExhausted")
	awaitField(t, c, "site/shop", "{.status.nodeCount} {.status.sliceCount}", "3 1")
	c.Kubectl(t, "delete", "node", b.name)
	awaitField(t, c, "node/"+late.name, ranges, "10.1.0.0/24")
	c.Kubectl(t, "wait", "site/shop", "--for=condition=NetReady")

	t.Run("the token is replaced while it is still good", func(t *testing.T) {
		old := siteToken(t, c, "shop", "")
		secret, _ := storedToken(t, c, old)
		secret.Data["spec"] = fmt.Appendf(nil, `{"site": "shop", "expiresAt": %q}`, time.Now().Add(11*time.Hour).Format(time.RFC3339))
		succeed(t, c.Client.Update(t.Context(), secret))
		for _, token := range []string{siteToken(t, c, "shop", old), old} {
			h := tpmHost(t, c, freshName("new"))
			h.joins(t, token)
			awaitField(t, c, "machine/"+h.name, "{.status.site.name}", "shop")
		}
		c.Kubectl(t, "patch", "site", "shop", "--type=merge", "--patch", `{"spec": {"components": {"tokenRefresher": {"enabled": false}}}}`)
		lab.Await(t, "the old token to be withdrawn", func() error { return isGone(t, c, secret) })
	})

	t.Run("the controller deploys a Site's metal controller, and nothing else", func(t *testing.T) {
		metalman := conditionPath(v1alpha3.SiteConditionMetalmanReady)
		switchTo := func(on bool) {
			c.Kubectl(t, "patch", "site", "shop", "--type=merge", "--patch", fmt.Sprintf(`{"spec": {"components": {"metalman": {"enabled": %t, "replicas": 2}}}}`, on))
		}
		switchTo(true)
		awaitField(t, c, "site/shop", metalman, "NotInstalled")
		install := []string{"--metal", "--controller-image=registry.lab.test/berth/controller:v1", "--metal-arg=--cache-size=9Gi", "--expose=host-network", "--no-wait"}
		c.Install(t, install...)
		const pods = "pods --namespace=berth-metal --selector=app.kubernetes.io/instance=berth-metal-shop"
		awaitField(t, c, pods, "{.items[1].spec.containers[0].args}", `"--site=shop"`)
		awaitField(t, c, "site/shop", metalman, "NoPodReady")
		as := []string{"--namespace=berth-metal", "--as=system:serviceaccount:berth-system:berth-controller"}
		uid := c.Kubectl(t, "get", "deployment/berth-metal-shop", as[0], "--output=jsonpath={.metadata.uid}")
		for _, change := range []string{
			`"path": "/spec/template/spec/containers/0/image", "value": "other"`,
			`"path": "/spec/template/spec/containers/0/args/-", "value": "--site=other"`,
			`"path": "/spec/template/spec/hostPID", "value": true`,
			`"path": "/spec/template/spec/volumes/1", "value": {"name": "root", "hostPath": {"path": "/"}}`,
			`"path": "/spec/template/spec/nodeSelector", "value": {}`,
		} {
			lab.Await(t, "the policy to refuse "+change, func() error {
				got := c.TryKubectl("", append(as, "patch", "deployment/berth-metal-shop", "--dry-run=server", "--type=json", "--patch", `[{"op": "add", `+change+`}]`)...)
				if !strings.Contains(got.Stderr, "berth-site-metal") {
					return fmt.Errorf("got %s", got)
				}
				return nil
			})
		}
		for _, args := range [][]string{{"create", "deployment", "other", "--image=other"}, {"delete", "deployment", "berth-metal"}} {
			if got := c.TryKubectl("", append(as, args...)...); !strings.Contains(got.Stderr, "berth-site-metal") {
				t.Errorf("%v: %s", args, got)
			}
		}
		c.Install(t, install...)
		awaitField(t, c, "deployment/berth-metal-shop "+as[0], "{.metadata.uid}", uid)
		for pod := range strings.FieldsSeq(c.Kubectl(t, append(strings.Fields("get "+pods), "--output=name")...)) {
			c.Kubectl(t, "patch", pod, as[0], "--subresource=status", "--type=merge", "--patch", `{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`)
		}
		c.Kubectl(t, "wait", "site/shop", "--for=condition=MetalmanReady")
		switchTo(false)
		c.Kubectl(t, "wait", "deployment/berth-metal-shop", as[0], "--for=delete")
	})
}
