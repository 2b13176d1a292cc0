package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/test/lab"
)

// onlyTheProxy lets a host open no connection to the lab but to the proxy, not even for DNS.
const onlyTheProxy = `table ip site {
	chain out {
		type filter hook output priority 0
		ct state established accept
		ip daddr ` + lab.Gateway + ` tcp dport ` + lab.ProxyPort + ` accept
		ip daddr 10.77.0.0/24 reject
	}
}`

const providerConfig = `apiVersion: berth.unbounded-cloud.io/v1
kind: AgentConfig
node:
  credentialProviders:
  - name: vault
    program: /root/vault
    matchImages: ["` + lab.OtherPrivateRegistry + `"]
    env: [{name: PASSWORD, value: from-the-vault}]
`

const provider = `#!/bin/sh
cat <<END
{"apiVersion": "credentialprovider.kubelet.k8s.io/v1", "kind": "CredentialProviderResponse", "cacheKeyType": "Registry",
 "auth": {"` + lab.OtherPrivateRegistry + `": {"username": "pods", "password": "$PASSWORD"}}}
END
`

func TestAProxyAsTheOnlyWayOutToAPrivateRegistry(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.Kubernetes)
	proxy := c.StartProxy(t)
	caFile := c.StartPrivateRegistry(t, map[string]string{"hosts": `first "$ecret`, "pods": "from-the-vault"})
	setLogin := func(password string) {
		c.Apply(t, c.Kubectl(t, "-n", clusterconfig.Namespace, "create", "secret", "docker-registry", "logins", "--dry-run=client", "-o=yaml",
			"--docker-server", lab.PrivateRegistry, "--docker-username=hosts", "--docker-password", password))
	}
	setLogin("stale")
	install := func(flags ...string) { wantSuccess(t, c.Plugin(t, append([]string{"install"}, flags...)...)) }
	install("--node-image", lab.PrivateRegistry+"/node:v"+lab.Kubernetes, "--sandbox-image", lab.PrivateRegistry+"/sandbox:lab", "--pull-secret=logins")
	c.Kubectl(t, "-n", "kube-system", "set", "env", "daemonset", "--all", "HTTPS_PROXY="+proxy.URL)

	h := lab.Host(t, lab.In(c))
	h.WriteFile("/root/site.nft", onlyTheProxy, 0o644)
	h.MustRun("nft", "-f", "/root/site.nft")
	h.WriteFile("/root/vault", provider, 0o755)
	h.WriteFile("/root/host.yaml", providerConfig, 0o644)

	// Each missing piece is named in turn, and supplying it is all that it takes.
	join := append(h.JoinArgs(c.Token(t)), "--config=/root/host.yaml", "--no-wait")
	withProxy := []string{"env", "HTTPS_PROXY=" + proxy.URL, "http_proxy=" + proxy.URL, lab.BerthPath}
	wantText(t, "preflight", wantSuccess(t, h.Run(append(withProxy, join...)...)).Stderr, "--proxy-cluster")
	wantSuccess(t, h.Berth(append(join, "--proxy", proxy.URL, "--proxy-cluster")...))
	awaitCause := func(part string) {
		h.AwaitMachine("a message with "+part, func(m *v1alpha3.Machine) error {
			if !strings.Contains(m.Status.Message, part) {
				return fmt.Errorf("it is %q", m.Status.Message)
			}
			return nil
		})
	}
	awaitCause("unknown authority")
	ca, err := os.ReadFile(caFile)
	if err != nil {
		t.Fatal(err)
	}
	caFile = filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(caFile, []byte("\ufeff"+strings.ReplaceAll(string(ca), "\n", "\r\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	install("--extra-ca", caFile)
	awaitCondition(h, v1alpha3.MachineConditionAgentBootstrapped, metav1.ConditionFalse, "ImageAccessDenied")
	setLogin(`first "$ecret`)
	awaitWell(t, h)

	run := func(image string) *corev1.Pod {
		t.Helper()
		pod := c.NewPod(h.Name())
		pod.Spec.Containers[0].Image, pod.Spec.Containers[0].ImagePullPolicy = image, corev1.PullAlways
		return c.StartPod(t, pod)
	}
	first := run(lab.OtherPrivateRegistry + "/busybox:lab")
	container := first.Status.ContainerStatuses[0].ContainerID
	wantText(t, "the proxy's log", proxy.Log(), "CONNECT "+strings.TrimPrefix(c.Endpoint, "https://"),
		"CONNECT "+strings.TrimPrefix(c.APIServer, "https://"), "CONNECT "+lab.PrivateRegistry, "CONNECT "+lab.OtherPrivateRegistry)

	// A new password and a mirror reach the running node.
	inMachine := func(what string, command ...string) {
		t.Helper()
		lab.Await(t, what, func() error { return h.Berth(append([]string{"shell"}, command...)...).Err() })
	}
	c.SetRegistryUsers(t, map[string]string{"hosts": "next-login"})
	setLogin("next-login")
	install("--registry-mirror", "images.invalid=https://"+lab.PrivateRegistry)
	inMachine("the mirror", "test", "-e", "/run/berth/registries/images.invalid/hosts.toml")
	inMachine("the new login", "grep", "-q", "aG9zdHM6bmV4dC1sb2dpbg==", "/run/containerd.toml")
	run("images.invalid/busybox:lab")

	// Without --proxy-cluster, the agent and the kubelet need no proxy to reach the cluster.
	h.MustRun("/root/berth", "shell", "nft", "delete", "table", "ip", "site")
	wantSuccess(t, h.Berth("join", "--proxy-cluster=false"))
	proxy.Kill()
	cached := c.NewPod(h.Name())
	cached.Spec.Containers[0].Image = "images.invalid/busybox:lab"
	c.StartPod(t, cached)
	wantSuccess(t, c.Exec(first, "true"))
	awaitWell(t, h)

	if c.AwaitPod(t, first); first.Status.ContainerStatuses[0].ContainerID != container {
		t.Errorf("the first pod's container was replaced: %+v", first.Status.ContainerStatuses[0])
	}
	shown := h.MustRun("journalctl", "--no-pager") +
		h.MustRun("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "sh", "-c", "grep -rs '' /etc/berth /run/berth; :")
	wantText(t, "what any user can read", shown, "/run/berth/machine/kubelet.env")
	for _, command := range []string{"config check", "status -o json", "logs containerd", "logs kubelet"} {
		shown += wantSuccess(t, h.Berth(strings.Fields(command)...)).Stdout
	}
	for _, secret := range []string{"open-sesame", "aG9zdHM6bmV4dC1sb2dpbg==", "$ecret", "from-the-vault"} {
		if strings.Contains(shown, secret) {
			t.Errorf("%s is in a log, a report or a file that any user can read", secret)
		}
	}
}
