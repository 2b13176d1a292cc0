package plugin

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/version"
)

func TestSettingsThatDoNotGoTogether(t *testing.T) {
	const deployed = "--controller-image=r.test/c "
	for args, says := range map[string]string{
		"--endpoint=https://a.test --expose=node-port":                         "give --controller-image too",
		deployed + "--expose=node-port":                                        "--endpoint: is required",
		deployed + "--endpoint=https://a.test":                                 "choose load-balancer or host-network for port 443",
		deployed + "--endpoint=https://a.test --expose=host-network":           "cannot take port 443",
		deployed + "--endpoint=https://a.test --expose=ingress":                `"ingress" is not node-port`,
		deployed + "--expose=load-balancer --expose-port=65536":                "not a port",
		deployed + "--expose=load-balancer --controller-node-selector=a=1,a=2": "given as both",
		"--endpoint=https://a.test --ssh-installer":                            "--ssh-key-namespace: is required",
		"--endpoint=https://a.test --ssh-key-namespace=keys":                   "applies only with --ssh-installer",
		"--endpoint=https://a.test --ssh-key-namespace=berth-system":           "must not read",
		"--endpoint=https://a.test --registry-mirror=mirror.test":              "REGISTRY=URL",
		"--endpoint=https://a.test --cluster-cidr=10.0.0.1":                    "not a range",
	} {
		if _, err := settle(t, minimal, strings.Fields(args)...); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: got %v, want %q", args, err, says)
		}
	}
}

func providersFlag(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "providers")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return "--credential-providers=" + path
}

const providersHeader = "apiVersion: kubelet.config.k8s.io/v1\nkind: CredentialProviderConfig\n"

func TestSettingsGetOneSpelling(t *testing.T) {
	want := minimal
	want.Endpoint, want.ClusterRanges = "https://a.test:30443", []string{"10.96.0.0/12"}
	want.RegistryMirrors = []egress.Mirror{{Registry: "*", URL: "https://m.test"}}
	want.CredentialProviders = []node.CredentialProvider{{Name: "p", MatchImages: []string{"*.test"}}}
	want.Controller = clusterconfig.Controller{Image: "r.test:5000/c:" + version.Version, Expose: clusterconfig.NodePort}
	for _, text := range []string{
		"\ufeff---\r\n" + strings.ReplaceAll(providersHeader, "\n", "\r\n") + "providers:\r\n- {name: p, matchImages: ['*.test']}\r\n---\r\n",
		"{\n\t\"apiVersion\": \"kubelet.config.k8s.io/v1\", \"kind\": \"CredentialProviderConfig\",\n\t" + `"providers": [{"name": "p", "matchImages": ["*.test"]}]}`,
	} {
		got := settled(t, minimal, "--endpoint=https://a.test:30443", "--cluster-cidr=10.96.0.1/12,10.96.0.0/12", "--registry-mirror=*=M.test/",
			"--controller-image=r.test:5000/c", providersFlag(t, text))
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}
}

func TestCredentialProvidersAreReadStrictly(t *testing.T) {
	const good = providersHeader + "providers: [{name: p, matchImages: [a.test]}]\n"
	for text, says := range map[string]string{
		"":                       "not 0",
		good + "---\n" + good:    "not 2",
		good + "providers: []\n": "already set",
		providersHeader:          "lists no providers",
		"providers: []":          "the kind CredentialProviderConfig",
		strings.Replace(good, "matchImages", "matchimages", 1): `unknown field "providers[0].matchimages"`,
		strings.Replace(good, "name: p", "name: ../p", 1):      "providers[0].name",
	} {
		if _, err := settle(t, minimal, providersFlag(t, text)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q: got %v, want %q", text, err, says)
		}
	}
}

func TestVersionsAreOrderedAsGitDescribesThem(t *testing.T) {
	ordered := []string{"v0.9.0", "v0.10.0-rc.1", "v0.10.0-rc.1-2-gabc1234", "v0.10.0", "v0.10.0-9-gabc1234-dirty", "v0.10.0-10-g1234abc", "0.10.1"}
	for i, a := range ordered {
		for j, b := range ordered {
			if isOlder(a, b) != (i < j) || isOlder(a, "devel") || isOlder("latest", b) {
				t.Errorf("%s and %s are misjudged", a, b)
			}
		}
	}
}

func TestAnOlderPluginIsRefused(t *testing.T) {
	defer func(was string) { version.Version = was }(version.Version)
	version.Version = "v1.0.0"
	if err := (installation{version: "v1.1.0"}).checkUpgrade(minimal); err == nil || !strings.Contains(err.Error(), "Upgrade the plugin") {
		t.Errorf("got %v", err)
	}
}
