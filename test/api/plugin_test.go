package api_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/berth-project/berth/test/lab"
)

var requiredSettings = []string{
	"--endpoint", "https://berth.test:8443", "--api-server", "https://k8s.test:6443", "--node-image", "registry.test/node:v1",
}

// pluginSays runs the plugin, and wants an exit code and some phrases among all that it prints.
func pluginSays(t *testing.T, c *lab.ControlPlane, args []string, code int, phrases ...string) lab.Result {
	t.Helper()
	result := c.Plugin(t, args...)
	if result.Code != code {
		t.Fatalf("kubectl berth %q: want exit code %d, got %s", args, code, result)
	}
	for _, phrase := range phrases {
		if !strings.Contains(result.Stdout+result.Stderr, phrase) {
			t.Errorf("kubectl berth %q does not say %q: %s", args, phrase, result)
		}
	}
	return result
}

func pluginReport[T any](t *testing.T, c *lab.ControlPlane, args ...string) (report T) {
	t.Helper()
	result := pluginSays(t, c, append(args, "-o", "json"), 0)
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		t.Fatalf("kubectl berth %q: %v: %s", args, err, result)
	}
	return report
}

func fileHolding(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

// oldCluster is a server that tells only its version, since the lab has no Kubernetes this old.
type oldCluster struct {
	kubeconfigFlag string
	certificate    string
	requests       atomic.Int32
}

func startOldCluster(t *testing.T) *oldCluster {
	old := &oldCluster{}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		old.requests.Add(1)
		if r.URL.Path != "/version" {
			t.Errorf("the plugin sent %s %s to a cluster that is too old", r.Method, r.URL)
		}
		fmt.Fprint(w, `{"major": "1", "minor": "31+", "gitVersion": "v1.31.9-eks-5d4a308"}`)
	}))
	t.Cleanup(server.Close)
	old.certificate = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	text, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"old": {Server: server.URL, CertificateAuthorityData: []byte(old.certificate)}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"old": {Token: "unused"}},
		Contexts:       map[string]*clientcmdapi.Context{"old": {Cluster: "old", AuthInfo: "old"}},
		CurrentContext: "old",
	})
	if err != nil {
		t.Fatal(err)
	}
	old.kubeconfigFlag = "--kubeconfig=" + fileHolding(t, string(text))
	return old
}

func TestPluginChecksItsCommandLineBeforeAnyRequest(t *testing.T) {
	c, old := lab.API(t), startOldCluster(t)
	precious := fileHolding(t, "not the controller's")
	withKey := fileHolding(t, old.certificate+string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY"})))
	for _, tc := range []struct{ args, phrases []string }{{
		[]string{"install", "--endpoint=http://plain.test", "--api-server=https://k8s.test:70000", "--sandbox-image=a b",
			"--api-server-ca", withKey, "--plain-http-registry=http://r.test", "--pull-secret=a/b", "--cluster-dns=10.0.0",
			"--cluster-domain=a..b", "--controller-kubeconfig", precious, "--timeout=0"},
		[]string{"--endpoint:", "--api-server:", "--sandbox-image:", "PRIVATE KEY", "--plain-http-registry:", "--pull-secret:",
			"--cluster-dns:", "--cluster-domain:", "choose another file", "--timeout:", "--node-image: is required"},
	}, {
		[]string{"install", "--endpoint=https://0.0.0.0:8443", "--node-image=", "--api-server-ca", precious,
			"--controller-kubeconfig", filepath.Join(t.TempDir(), "missing", "file")},
		[]string{"could connect to", "--node-image: must not be empty", "certificates in PEM form", "cannot write in"},
	}, {
		[]string{"manifests", "-o", "xml"},
		[]string{"--endpoint: is required", "--api-server: is required", "--node-image: is required", "--output:"},
	}, {
		[]string{"token", "create", "--machine=", "--uses=-1", "--ttl=0", "--label=a=1", "--label=a=2", "--node-label=a b=c",
			"--taint=a=b", "--site=a/b"},
		[]string{"--machine:", "--uses:", "--ttl:", "--label: a is given as both", "--node-label:", "--taint:", "--site:"},
	},
		{[]string{"token", "create", "--machine=m", "--site=s"}, []string{"set them on the Machine"}},
		{[]string{"token", "delete", "abcdefgh", "../x"}, []string{"argument 2"}},
		{[]string{"token", "list", "-n", "other"}, []string{"--namespace:"}},
		{[]string{"token", "delte", "abcdefgh"}, []string{`unknown command "delte"`}},
	} {
		if result := pluginSays(t, c, append(tc.args, old.kubeconfigFlag), 1, tc.phrases...); result.Stdout != "" {
			t.Errorf("kubectl berth %q failed, yet printed %q", tc.args, result.Stdout)
		}
	}
	if n := old.requests.Load(); n > 0 {
		t.Errorf("the cluster got %d requests", n)
	}
	if text, _ := os.ReadFile(precious); string(text) != "not the controller's" {
		t.Errorf("another file was overwritten with %q", text)
	}
}

func TestInstallRefusesAnOldCluster(t *testing.T) {
	args := append([]string{"install", startOldCluster(t).kubeconfigFlag}, requiredSettings...)
	pluginSays(t, lab.API(t), args, 1, "v1.31.9", "1.32 or later")
}

func TestManifestsAreOfflineStableAndFreeOfSecrets(t *testing.T) {
	c, old := lab.API(t), startOldCluster(t)
	render := func(extra ...string) string {
		return pluginSays(t, c, slices.Concat([]string{"manifests", old.kubeconfigFlag}, requiredSettings, extra), 0).Stdout
	}
	clean := render("--api-server-ca", fileHolding(t, old.certificate))
	fromWindows := render("--api-server-ca", fileHolding(t, "\ufeff"+strings.ReplaceAll(old.certificate, "\n", "\r\n")),
		"--endpoint", "HTTPS://Berth.Test:8443/", "--cluster-domain", "Cluster.Local.")
	if clean != fromWindows {
		t.Error("two spellings of the same settings gave different manifests")
	}
	if !strings.Contains(clean, "BEGIN CERTIFICATE") || strings.Contains(clean, "\nkind: Secret\n") {
		t.Error("want the CA in the manifests, and no Secret")
	}
	if n := old.requests.Load(); n > 0 {
		t.Errorf("the cluster got %d requests", n)
	}
}

func TestPluginVersion(t *testing.T) {
	c := lab.API(t)
	version := pluginReport[struct{ Version string }](t, c, "version").Version
	pluginSays(t, c, []string{"version"}, 0, "kubectl berth "+version+" (go")
}
