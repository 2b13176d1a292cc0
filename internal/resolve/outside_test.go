package resolve

import (
	"slices"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/node"
)

func TestTheHostAddsToTheClustersWayOut(t *testing.T) {
	provider := func(name, pattern string) node.CredentialProvider {
		return node.CredentialProvider{Name: name, MatchImages: []string{pattern}}
	}
	spec, err := Spec(Inputs{
		Cluster: clusterconfig.Config{
			NodeImage: "node", ExtraCA: "cluster", RegistryMirrors: []egress.Mirror{{Registry: "*", URL: "https://far"}},
			CredentialProviders: []node.CredentialProvider{provider("a", "cluster.example"), provider("b", "cluster.example")},
		},
		Host: Host{
			ExtraCA: "host\n", RegistryMirrors: []egress.Mirror{{Registry: "*", URL: "Near"}},
			CredentialProviders: []node.CredentialProvider{provider("a", "host.example")},
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	if want := []egress.Mirror{{Registry: "*", URL: "https://near"}, {Registry: "*", URL: "https://far"}}; !slices.Equal(spec.Outside.Mirrors, want) {
		t.Errorf("the mirrors are %v, want %v", spec.Outside.Mirrors, want)
	}
	if got := spec.Route().ExtraCA; got != "cluster\nhost\n" {
		t.Errorf("the CAs are %q", got)
	}
	if p := spec.CredentialProviders; len(p) != 2 || p[0].Name != "b" || p[1].MatchImages[0] != "host.example" {
		t.Errorf("the providers are %+v", p)
	}
}

func TestMistakesInTheWayOutAreNamed(t *testing.T) {
	faults := Host{
		Proxy:           egress.Proxy{HTTP: "ftp://me:hunter2@proxy", NoProxy: []string{"ok", "a,b"}, Cluster: true},
		RegistryMirrors: []egress.Mirror{{Registry: "a/b", URL: "https://mirror"}},
		CredentialProviders: []node.CredentialProvider{
			{Name: "../sh", APIVersion: "v1", DefaultCacheDuration: "1d", Program: "here"},
			{Name: "../sh", MatchImages: []string{"https://a"}},
		},
	}.Check()
	var got []string
	for _, f := range faults {
		got = append(got, strings.TrimPrefix(f.Field, "credentialProviders"))
	}
	want := []string{
		"registryMirrors[0]", "[0].name", "[0].apiVersion", "[0].matchImages", "[0].defaultCacheDuration", "[0].program",
		"[1].name", "[1].name", "[1].matchImages[0]", "proxy.http", "proxy.noProxy[1]", "proxy.cluster",
	}
	if !slices.Equal(got, want) || strings.Contains(faults.Error(), "hunter2") {
		t.Errorf("got %q, want %q: %v", got, want, faults)
	}
}
