package node

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/golden"
)

var (
	ip               = netip.MustParseAddr
	digestA, digestB = "sha256:" + strings.Repeat("a", 64), "sha256:" + strings.Repeat("b", 64)
)

func fullSpec() Spec {
	return Spec{
		Name: "rack-7", Image: "registry.example.com/node:v1", KubernetesVersion: "v1.34.3",
		ImageDigest: digestA, Downloads: Downloads{"runc": {Version: "1.3.0"}},
		Kubelet:       KubeletOverlay{"maxPods": "50", "evictionHard": `{"memory.available":"5%"}`},
		Containerd:    `[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]` + "\nBinaryName = 'crun'\n",
		StaticPods:    map[string]string{"vip": `{"kind":"Pod"}`},
		Files:         []ExtraFile{{Path: "/usr/local/bin/hook", Content: "#!/bin/sh\n", Mode: 0o755}},
		HostMounts:    []HostMount{{Host: "/srv/data", Machine: "/data"}},
		KernelModules: []KernelModule{{Name: "zfs", Mappings: []KernelMapping{{Regexp: ".", Image: "zfs:${KERNEL_FULL_VERSION}"}}, Load: []string{"zfs"}}},
		Kernel:        "6.1.0", Reserved: Reserved{Kube: Share{70, 192}, System: Share{100, 384}},
		Registration: Registration{
			Labels: map[string]string{"b": "2", "example.com/a": ""},
			Taints: []Taint{{Key: "gpu", Value: "yes", Effect: "NoSchedule"}},
		},
		ClusterDNS: []netip.Addr{ip("10.96.0.10")}, ClusterDomain: "cluster.local",
		LocalDNS:     &LocalDNS{NodeListener: ip("169.254.10.10"), ClusterListener: ip("169.254.10.11"), MilliCPU: 255, MemoryMB: 128},
		SandboxImage: `odd"name`, Bundle: "/opt/bundle.tar",
		CredentialProviders: []CredentialProvider{{Name: "cloud", MatchImages: []string{"*.example.com"}, Program: "/opt/cloud"}},
		Live: Live{
			APIServer: "https://api.example.com:6443", APIServerCA: "API CA\n", ClientCA: "CLIENT CA\n",
			Logins: []Login{{"index.docker.io", "me", "a\"b\n"}, {"docker.io", "second", "unused"}, {"not a host", "me", "x"}},
			Proxy:  egress.Proxy{HTTPS: "http://me:p%24@proxy.example.com:3128", NoProxy: []string{".example.org"}},
		},
		Outside: Outside{
			PlainHTTP: []string{"10.0.0.5:5000"}, ExtraCA: "EXTRA CA\n", ClusterRanges: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/12")},
			Mirrors: []egress.Mirror{{Registry: "docker.io", URL: "https://10.0.0.5:5000/hub"}, {Registry: "*", URL: "https://mirror.example.com"}},
		},
	}
}

func TestRenderedFiles(t *testing.T) {
	network := Network{
		NodeIP:    ip("10.0.0.7"),
		Resolvers: []netip.Addr{ip("10.0.0.1"), ip("10.0.0.2"), ip("2001:db8::53")},
		Search:    []string{"example.com"},
		Hosts:     []byte("127.0.0.1 localhost\n"),
	}
	for name, c := range map[string]struct {
		spec    Spec
		host    Host
		network Network
	}{
		"full":    {fullSpec(), Host{CannotLowerOOMScore: true}, network},
		"minimal": {Spec{Name: "n", ClusterDomain: "cluster.local"}, Host{}, Network{}},
	} {
		var text strings.Builder
		for _, f := range SlotFiles(c.spec, c.host) {
			if f.Link != "" {
				fmt.Fprintf(&text, "-- %s -> %s\n", f.Path, f.Link)
			} else {
				fmt.Fprintf(&text, "-- %s\n%s", f.Path, f.Data)
			}
		}
		runtime, err := RuntimeFiles(c.spec, c.network)
		if err != nil {
			t.Fatal(err)
		}
		for _, f := range runtime {
			fmt.Fprintf(&text, "-- %s/%s\n%s\n", RuntimeDir, f.Name, strings.TrimSuffix(string(f.Data), "\n"))
		}
		golden.Check(t, name+".txt", text.String())
	}
}

func TestCorefileTemplateSeesTheDocumentedNamesAndNoLoop(t *testing.T) {
	spec := fullSpec()
	spec.LocalDNS.CorefileTemplate = "{{.NodeListenerIP}} {{.ClusterListenerIP}} {{.NodeUpstreamIPs}} " +
		"{{.NodeUpstreamIPsJoined}} {{.ClusterDNSServiceIP}} {{.MetricsAddress}}"
	got, err := spec.Corefile(Network{NodeIP: ip("2001:db8::7"), Resolvers: []netip.Addr{ip("169.254.10.10"), ip("10.0.0.1"), ip("10.0.0.2")}})
	const want = "169.254.10.10 169.254.10.11 [10.0.0.1 10.0.0.2] 10.0.0.1 10.0.0.2 10.96.0.10 [2001:db8::7]:9253"
	if err != nil || string(got) != want {
		t.Errorf("got %q, %v", got, err)
	}
	for _, bad := range []string{"{{.Unknown}}", "{{"} {
		if CheckCorefileTemplate(bad) == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func TestCheckSkew(t *testing.T) {
	for _, c := range []struct{ kubelet, server, says string }{
		{"v1.34.3", "v1.34.0-eks-1", ""},
		{"1.31", "v1.34.0", ""},
		{"v1.30.9", "v1.34.0", "more than 3 minor versions behind"},
		{"v1.35.0", "v1.34.9", "newer than the API server"},
		{"unknown", "v1.34.0", `"unknown"`},
	} {
		err := CheckSkew(c.kubelet, c.server)
		if (err == nil) != (c.says == "") || (err != nil && !strings.Contains(err.Error(), c.says)) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestParseTaint(t *testing.T) {
	for text, want := range map[string]Taint{
		"a=b:NoSchedule":          {"a", "b", "NoSchedule"},
		"example.com/a:NoExecute": {"example.com/a", "", "NoExecute"},
		"a=b":                     {},
		"a=b c:NoSchedule":        {},
		"=b:NoSchedule":           {},
	} {
		if got, err := ParseTaint(text); got != want || (err == nil) == (want == Taint{}) {
			t.Errorf("%q: %+v, %v", text, got, err)
		}
	}
}

func TestKubeletMaySet(t *testing.T) {
	may := []string{"rack", "example.com/a", "topology.kubernetes.io/zone", "node.kubernetes.io/instance-type", "notk8s.io/a"}
	mayNot := []string{"node-role.kubernetes.io/worker", "node-restriction.kubernetes.io/a", "kubernetes.io/role", "a.k8s.io/b"}
	for _, key := range slices.Concat(may, mayNot) {
		if KubeletMaySet(key) != slices.Contains(may, key) {
			t.Errorf("wrong for %s", key)
		}
	}
}
