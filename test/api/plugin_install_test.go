package api_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/test/lab"
)

// TestInstallation takes one cluster through its life. Each step builds on the last.
func TestInstallation(t *testing.T) {
	t.Parallel()
	c := lab.NewControlPlane(t)
	for _, step := range []struct {
		name string
		run  func(*testing.T, *lab.ControlPlane)
	}{
		{"before", beforeInstall},
		{"first", firstInstall},
		{"settings", installKeepsSettings},
		{"DNS", installFindsDNS},
		{"ranges", installFindsRanges},
		{"controller kubeconfig", installWritesKubeconfig},
		{"node port", installBehindNodePort},
		{"stuck rollout", installExplainsAStuckRollout},
		{"load balancer", installBehindLoadBalancer},
		{"host network", installOnHostNetwork},
		{"versions", installKeepsToVersions},
		{"leftovers", installRemovesLeftovers},
		{"metal sites", installDeploysMetalForEachSite},
		{"uninstall", uninstallLosesNothing},
		{"again", installFromNothing},
		{"signing", installTriesOutSigning},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(t, c) }) {
			return
		}
	}
}

func beforeInstall(t *testing.T, c *lab.ControlPlane) {
	pluginSays(t, c, []string{"token", "create"}, 1, "run `kubectl berth install` first")
	pluginSays(t, c, []string{"token", "list"}, 1, "run `kubectl berth install` first")
	pluginSays(t, c, []string{"install", "--node-image=registry.test/node"}, 1, "--endpoint: is required", "--api-server: is required")
	pluginSays(t, c, []string{"uninstall"}, 0, "not installed")
}

// quickInstall leaves out the two waits, which have steps of their own.
func quickInstall(flags ...string) []string {
	return append([]string{"install", "--no-wait", "--skip-signing-check"}, flags...)
}

func installFromNothing(t *testing.T, c *lab.ControlPlane) {
	pluginSays(t, c, append([]string{"install"}, requiredSettings...), 0,
		"Found no DNS Service", "Assumed the cluster domain cluster.local", "kubectl berth token create")
	c.Kubectl(t, "get", "mach,mc,mcv,mop,mocred,st")
}

func firstInstall(t *testing.T, c *lab.ControlPlane) {
	installFromNothing(t, c)

	// If neither applying the manifests nor installing again changes anything, then all three agree.
	for _, format := range []string{"yaml", "json"} {
		file := fileHolding(t, pluginSays(t, c, append([]string{"manifests", "-o", format}, requiredSettings...), 0).Stdout)
		versions := func() string {
			return c.Kubectl(t, "get", "-f", file, "-o", `jsonpath={range .items[*]}{.kind} {.metadata.generation} {.data} {.rules}{"\n"}{end}`)
		}
		before := versions()
		c.Kubectl(t, "apply", "--server-side", "--field-manager=kubectl-berth", "-f", file)
		pluginSays(t, c, quickInstall(requiredSettings...), 0)
		if diff := cmp.Diff(before, versions()); diff != "" {
			t.Errorf("the %s manifests, or a second install, changed objects:\n%s", format, diff)
		}
	}

	pluginSays(t, c, []string{"token", "create"}, 1, "Start berth-controller")
	if tokens := pluginReport[struct{ Tokens []struct{} }](t, c, "token", "list").Tokens; tokens == nil || len(tokens) > 0 {
		t.Errorf("want an empty list of tokens, got %#v", tokens)
	}
}

func storedSettings(t *testing.T, c *lab.ControlPlane) clusterconfig.Config {
	t.Helper()
	text := c.Kubectl(t, "-n", clusterconfig.Namespace, "get", "configmap", clusterconfig.ConfigMap, "-o", `jsonpath={.data.config\.yaml}`)
	config, err := clusterconfig.Parse(map[string]string{clusterconfig.ConfigKey: text})
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func installKeepsSettings(t *testing.T, c *lab.ControlPlane) {
	pluginSays(t, c, []string{"install", "--sandbox-image=registry.test/pause", "--pull-secret=logins",
		"--plain-http-registry=a.test:5000", "--plain-http-registry=b.test", "--cluster-dns=10.9.0.10", "--cluster-domain=corp.test"},
		0, "create secret docker-registry logins")
	report := pluginReport[struct{ Settings clusterconfig.Config }](t, c, "install", "--node-image=registry.test/node:v2", "--pull-secret=")
	want := clusterconfig.Config{
		Endpoint: "https://berth.test:8443", APIServer: "https://k8s.test:6443", NodeImage: "registry.test/node:v2",
		SandboxImage: "registry.test/pause", PlainHTTPRegistries: []string{"a.test:5000", "b.test"},
		ClusterDNS: []string{"10.9.0.10"}, ClusterDomain: "corp.test", ClusterRanges: []string{"10.96.0.0/16"},
	}
	if diff := cmp.Diff(want, storedSettings(t, c)) + cmp.Diff(want, report.Settings); diff != "" {
		t.Errorf("stored or reported settings (-want +got):\n%s", diff)
	}
}

func installFindsDNS(t *testing.T, c *lab.ControlPlane) {
	inKubeSystem := func(args ...string) string { return c.Kubectl(t, append([]string{"-n", "kube-system"}, args...)...) }
	service := func(name string) string {
		inKubeSystem("create", "service", "clusterip", name, "--tcp=53")
		inKubeSystem("label", "service", name, "k8s-app=kube-dns")
		return inKubeSystem("get", "service", name, "-o", "jsonpath={.spec.clusterIP}")
	}
	finds := func(dns, domain string) {
		t.Helper()
		pluginSays(t, c, quickInstall("--cluster-dns=", "--cluster-domain="), 0, dns, domain)
		if got := storedSettings(t, c); strings.Join(got.ClusterDNS, ",") != dns || got.ClusterDomain != domain {
			t.Errorf("found %v and %s, want %s and %s", got.ClusterDNS, got.ClusterDomain, dns, domain)
		}
	}
	inKubeSystem("create", "configmap", "coredns", "--from-literal=Corefile=.:53 {\n  # kubernetes old.test\n"+
		"  kubernetes in-addr.arpa core.test. ip6.arpa {\n    pods insecure\n  }\n}\n")
	finds("", "core.test")
	inKubeSystem("create", "configmap", "kubelet-config", "--from-literal=kubelet={clusterDomain: kubeadm.test, clusterDNS: [10.8.0.10]}")
	finds("10.8.0.10", "kubeadm.test")
	finds(service("a-labelled-one"), "kubeadm.test")
	finds(service("kube-dns"), "kubeadm.test")
	inKubeSystem("delete", "configmap/coredns", "configmap/kubelet-config", "service/a-labelled-one", "service/kube-dns")
}

func installFindsRanges(t *testing.T, c *lab.ControlPlane) {
	finds := func(want, says string) {
		t.Helper()
		pluginSays(t, c, quickInstall("--cluster-cidr="), 0, "Found Services at 10.96.0.0/16 (ServiceCIDR objects)", says)
		if got := strings.Join(storedSettings(t, c).ClusterRanges, " "); got != want {
			t.Errorf("found %s, want %s", got, want)
		}
	}
	finds("10.96.0.0/16", "Found no range of pods")
	c.Kubectl(t, "-n", "kube-system", "create", "configmap", "kube-proxy", "--from-literal=config.conf=clusterCIDR: 10.42.0.0/16")
	finds("10.96.0.0/16 10.42.0.0/16", "kube-system/kube-proxy")
	c.Kubectl(t, "-n", "kube-system", "create", "configmap", "kubeadm-config",
		`--from-literal=ClusterConfiguration=networking: {podSubnet: "10.244.0.0/16,fd00:1::/56"}`)
	finds("10.96.0.0/16 10.244.0.0/16 fd00:1::/56", "kube-system/kubeadm-config")
}

func installWritesKubeconfig(t *testing.T, c *lab.ControlPlane) {
	path := filepath.Join(t.TempDir(), "the controller's")
	for range 2 {
		pluginSays(t, c, quickInstall("--controller-kubeconfig", path), 0, `the controller'\''s' --listen :8443`)
		if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
			t.Fatalf("want a file with mode 0600, got %v, %v", info, err)
		}
	}
	user := c.Kubectl(t, "--kubeconfig", path, "auth", "whoami", "-o", "jsonpath={.status.userInfo.username}")
	if user != "system:serviceaccount:berth-system:berth-controller" {
		t.Errorf("the kubeconfig acts as %q", user)
	}
	if entries, _ := os.ReadDir(filepath.Dir(path)); len(entries) != 1 {
		t.Errorf("want the kubeconfig alone in its folder, got %v", entries)
	}

	// The controller makes its CA, which uninstall must later know for Berth's own.
	succeed(t, os.Symlink(path, c.ControllerKubeconfig))
	c.StartController(t)
	t.Run("metal", func(t *testing.T) { installSwitchesMetalOn(t, c) })
}

func uninstallLosesNothing(t *testing.T, c *lab.ControlPlane) {
	const header = "---\napiVersion: unbounded-cloud.io/v1alpha3\n"
	objects := header + "kind: MachineConfiguration\nmetadata: {name: shops}\n" +
		header + "kind: MachineConfigurationVersion\nmetadata: {name: shops-v1}\n"
	for name := range strings.FieldsSeq("a b c d e f g") {
		objects += header + "kind: Machine\nmetadata: {name: " + name + "}\n"
	}
	c.Apply(t, objects)
	c.Kubectl(t, "-n", clusterconfig.Namespace, "create", "secret", "generic", "logins")

	pluginSays(t, c, []string{"uninstall"}, 1, "Machines exist: a, b, c, d, e and 2 more")
	pluginSays(t, c, []string{"uninstall", "--force"}, 1, "Machines exist")
	c.Kubectl(t, "delete", "machines", "--all")
	pluginSays(t, c, []string{"uninstall"}, 1, "lost:\n  machineconfigurations: shops\n  machineconfigurationversions: shops-v1\n  Secret berth-system/logins\n  Secret berth-metal/bmc\nSave")
	c.Kubectl(t, "-n", clusterconfig.Namespace, "create", "configmap", "notes")
	c.Kubectl(t, "-n", clusterconfig.MachineNamespace, "create", "serviceaccount", "tool")
	c.Apply(t, `apiVersion: v1
kind: Pod
metadata: {name: tool, namespace: berth-machines}
spec: {serviceAccountName: tool, containers: [{name: tool, image: registry.test/tool}]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: berth-machines}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`)
	pluginSays(t, c, []string{"uninstall"}, 1,
		"logins\n  ConfigMap berth-system/notes\n  Pod berth-machines/tool\n  PersistentVolumeClaim berth-machines/data\n  Secret berth-metal/bmc\nSave")
	// The lab runs no controller that would release the claim.
	c.Kubectl(t, "-n", clusterconfig.MachineNamespace, "patch", "pvc", "data", "--type=merge", "-p", `{"metadata": {"finalizers": null}}`)

	c.Apply(t, header+`kind: MachineOperation
metadata: {name: held, finalizers: [berth.unbounded-cloud.io/record-rollout, berth.unbounded-cloud.io/record-result, berth.unbounded-cloud.io/boot-media]}
spec: {machineRef: a, operationKind: NodeRepave}`)

	// A finalizer holds up the first try, as any interruption might.
	finalizers := func(list string) {
		c.Kubectl(t, "patch", "mc", "shops", "--type=merge", "-p", `{"metadata": {"finalizers": `+list+`}}`)
	}
	finalizers(`["example.com/hold"]`)
	pluginSays(t, c, []string{"uninstall", "--force", "--timeout=1s"}, 1, "is still being deleted")
	pluginSays(t, c, append([]string{"install"}, requiredSettings...), 1, "is still being deleted")
	finalizers(`null`)
	pluginSays(t, c, []string{"uninstall", "--force"}, 0)

	left := strings.Fields(c.Kubectl(t, "get", "-A", "-o", "name",
		"crd,namespace,priorityclass,clusterrole,clusterrolebinding,role,rolebinding,validatingadmissionpolicy,validatingadmissionpolicybinding"))
	left = slices.DeleteFunc(left, func(name string) bool {
		return !strings.Contains(name, "berth") && !strings.Contains(name, "unbounded-cloud")
	})
	if len(left) > 0 {
		t.Errorf("uninstall left %v", left)
	}
	pluginSays(t, c, []string{"uninstall"}, 0, "not installed")
}
