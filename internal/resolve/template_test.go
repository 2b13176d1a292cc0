package resolve

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/golden"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/programs"
)

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return value
}

func withTemplate(t *testing.T, text string) Inputs {
	t.Helper()
	return Inputs{
		Cluster: clusterconfig.Config{NodeImage: "cluster/node"},
		Version: v1alpha3.MachineConfigurationVersionSpec{Template: parse[v1alpha3.MachineConfigurationTemplate](t, text)},
	}
}

func mustResolve(t *testing.T, in Inputs) node.Spec {
	t.Helper()
	spec, err := Spec(in)
	if err != nil {
		t.Fatal(err)
	}
	return spec
}

func quote(text string) string {
	raw, _ := json.Marshal(text)
	return string(raw)
}

func TestTheManualsTemplate(t *testing.T) {
	page, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	_, example, _ := strings.Cut(string(page), "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	template := parse[v1alpha3.MachineConfiguration](t, example).Spec.Template
	text, _ := yaml.Marshal(mustResolve(t, Inputs{Version: v1alpha3.MachineConfigurationVersionSpec{Template: template}}))
	golden.Check(t, "manual.yaml", string(text))
}

func TestTheTemplateLiesBetweenTheClusterAndTheMachine(t *testing.T) {
	sum := strings.Repeat("a", 64)
	in := withTemplate(t, `
kubernetes: {nodeLabels: {a: template, b: template}, registerWithTaints: [{key: t, value: template, effect: NoSchedule}]}
agent:
  image: template/node
  localDNS: {enabled: true}
  downloads: {kubernetes: {baseURL: "https://template", version: 1.33.4, sha256: {amd64: `+sum+`}}}
  registries: {mirrors: [{registry: "*", url: template}], plainHTTP: [Template]}
  proxy: {https: template}`)
	in.Version.ImageDigest, in.Version.KubernetesVersion = "sha256:"+sum, "v1.34.3"
	in.Cluster.RegistryMirrors = []egress.Mirror{{Registry: "*", URL: "cluster"}}
	check := func(want string) {
		t.Helper()
		s := mustResolve(t, in)
		source := s.Downloads[programs.Kubernetes]
		got := fmt.Sprintf("%s@%.8s frozen=%s kubelet=%s %s sum=%.1s a=%s b=%s %s dns=%t %s %s %s",
			s.Image, s.ImageDigest, s.FrozenVersion, s.AskedKubelet(), source.BaseURL, source.SHA256.AMD64,
			s.Registration.Labels["a"], s.Registration.Labels["b"], s.Registration.Taints, s.LocalDNS != nil,
			s.Outside.Mirrors, s.Outside.PlainHTTP, s.Route().Proxy.HTTPS)
		if want = strings.Join(strings.Fields(want), " "); got != want || !s.Live.Proxy.Equal(in.Host.Proxy) {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	check(`template/node@sha256:a frozen=v1.34.3 kubelet=1.33.4 https://template sum=a a=template b=template [t=template:NoSchedule]
		dns=true [*=https://template *=https://cluster] [template] http://template`)

	in.Machine = parse[v1alpha3.MachineSpec](t, `{agent: {image: machine/node, localDNS: {enabled: false}},
		kubernetes: {version: v1.34.1, nodeLabels: {a: machine}, registerWithTaints: ["t=machine:NoSchedule"]}}`)
	check(`machine/node@ frozen= kubelet=1.34.1 https://template sum= a=machine b=template [t=machine:NoSchedule]
		dns=false [*=https://template *=https://cluster] [template] http://template`)

	in.Host = parse[Host](t, `{image: host/node, labels: {b: host}, proxy: {https: "http://host"}, localDNS: {enabled: true},
		registryMirrors: [{registry: "*", url: host}], downloads: {kubernetes: {baseURL: "https://host", version: 1.34.2}}}`)
	check(`host/node@ frozen= kubelet=1.34.2 https://host sum= a=machine b=host [t=machine:NoSchedule]
		dns=true [*=https://host *=https://template *=https://cluster] [template] http://host`)

	overrides := in.Host.Overrides()
	hidden := []string{"image", "proxy", "localDNS", "localDNS.memoryLimitInMB", "kubernetesVersion", "downloads.kubernetes.url"}
	for _, field := range append(hidden, "labels", "registryMirrors", "sandboxImage", "downloads.runc.url", "kubelet.maxPods") {
		if Overridden(field, overrides) != slices.Contains(hidden, field) {
			t.Errorf("wrong for %s, with %q", field, overrides)
		}
	}
}

const somePod = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec:\n  containers: [{name: c, image: i}]\n"

func podTemplate(manifest string) string {
	return "kubernetes: {staticPods: [{name: p, manifest: " + quote(manifest) + "}]}"
}

func dropInTemplate(contents ...string) string {
	var entries []string
	for i, content := range contents {
		entries = append(entries, fmt.Sprintf("{name: d%d, content: %s}", i, quote(strings.ReplaceAll(content, "CRI", `plugins."`+criPlugin+`"`))))
	}
	return "agent: {containerd: {dropIns: [" + strings.Join(entries, ", ") + "]}}"
}

func caTemplate(text string) string { return "agent: {registries: {extraCA: " + quote(text) + "}}" }

func TestAnotherSpellingIsNoChange(t *testing.T) {
	ca, _, err := cert.GenerateSelfSignedCertKey("ca", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	windows := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
	for _, pair := range [][2]string{
		{podTemplate(somePod), podTemplate(windows("# Why.\n---\n" + somePod + "---\n"))},
		{podTemplate(somePod), podTemplate(`{"kind":"Pod","apiVersion":"v1","spec":{"containers":[{"image":"i","name":"c"}]},"metadata":{"name":"p"}}`)},
		{caTemplate(string(ca)), caTemplate(windows(string(ca) + "# Ours.\n"))},
		{dropInTemplate("[CRI]\na = 1\nb = 2\n"), dropInTemplate(windows("version = 2\nCRI.b = 3 # Why.\n"), "[CRI]\nb = 2\na = 1")},
		{"{}", dropInTemplate("# Nothing yet.")},
		{"{}", "kubernetes: {kubelet: {apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, maxPods: null}}"},
		{"agent: {files: [{path: /etc/a}, {path: /etc/b}]}", `agent: {files: [{path: /etc//b, mode: "644"}, {path: /etc/./a}]}`},
		{"agent: {hostMounts: [{hostPath: /a}, {hostPath: /b}]}", "agent: {hostMounts: [{hostPath: /b/}, {hostPath: /a, path: /a}]}"},
	} {
		if changes := mustResolve(t, withTemplate(t, pair[0])).Diff(mustResolve(t, withTemplate(t, pair[1])), ""); len(changes) > 0 {
			t.Errorf("%s: %v", pair[1], changes)
		}
	}
	in := withTemplate(t, "kubernetes: {kubelet: {}}")
	in.Version.Template.Kubernetes.Kubelet.Raw = []byte(`{"podPidsLimit": 9007199254740993, "kubeReserved": {"memory": "1Gi", "cpu": "1"}}`)
	if got := fmt.Sprint(mustResolve(t, in).Kubelet); got != `map[kubeReserved:{"cpu":"1","memory":"1Gi"} podPidsLimit:9007199254740993]` {
		t.Errorf("the overlay is %s", got)
	}
}

// These have the form in which other projects' guides and tools give them.
func TestUsualTemplatesAreTaken(t *testing.T) {
	for _, text := range []string{
		dropInTemplate(`version = 2
			[plugins."io.containerd.runtime.v1.linux"]
			shim_debug = true
			[CRI.containerd.runtimes.runc]
			runtime_type = "io.containerd.runc.v2"
			[CRI.containerd.runtimes.runsc]
			runtime_type = "io.containerd.runsc.v1"`),
		dropInTemplate(`[plugins]
			[CRI]
			enable_cdi = true
			[CRI.containerd]
			default_runtime_name = "nvidia"
			[CRI.containerd.runtimes.nvidia]
			runtime_type = "io.containerd.runc.v2"
			[CRI.containerd.runtimes.nvidia.options]
			BinaryName = "/usr/bin/nvidia-container-runtime"`),
		`kubernetes: {kubelet: {apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, syncFrequency: 0s, memorySwap: {},
			logging: {flushFrequency: 0}, featureGates: {AllBeta: false, RotateKubeletServerCertificate: true}, ofALaterKubelet: 1}}`,
		podTemplate(`{apiVersion: v1, kind: Pod, metadata: {name: vip, namespace: kube-system, creationTimestamp: null}, status: {},
			spec: {hostNetwork: true, priorityClassName: system-node-critical, containers: [{name: c, image: i, resources: {}}],
			volumes: [{name: v, hostPath: {path: /etc/vip}}, {name: w, projected: {sources: [{downwardAPI: {}}]}}]}}`),
	} {
		in := withTemplate(t, text)
		if faults := CheckTemplate(in.Version.Template); len(faults) > 0 {
			t.Errorf("%s: %v", text, faults)
		}
	}
}

// Each of these templates has one mistake.
func TestMistakesInATemplate(t *testing.T) {
	templates := []string{
		"agent: {image: Not An Image}",
		"kubernetes: {version: latest}",
		"kubernetes: {nodeLabels: {a: b c}}",
		"kubernetes: {registerWithTaints: [{key: a, effect: Never}]}",
		"kubernetes: {registerWithTaints: [{key: a, effect: NoSchedule}, {key: a, value: b, effect: NoSchedule}]}",
		"agent: {localDNS: {enabled: true, nodeListenerIP: nowhere}}",
		`agent: {downloads: {runc: {url: "https://me:hunter2@mirror/%s"}}}`,
		`agent: {downloads: {runc: {url: "https://mirror/%s", baseURL: "https://hunter2@mirror"}}}`,
		`agent: {registries: {mirrors: [{registry: a, url: "https://me:hunter2@mirror"}]}}`,
		`agent: {registries: {plainHTTP: ["http://registry"]}}`,
		`agent: {proxy: {https: "me:hunter2@proxy:3128"}}`,
		`agent: {proxy: {http: "socks5://proxy"}}`,
		`agent: {proxy: {noProxy: [a]}}`,
		caTemplate("no PEM"),
		caTemplate("-----BEGIN EC PRIVATE KEY-----"),
		podTemplate("# Nothing."),
		podTemplate("a: ["),
		podTemplate("apiVersion: apps/v1\nkind: Deployment"),
		podTemplate(somePod + "---\n" + somePod),
		podTemplate(somePod + "  hostnetwork: true"),
		podTemplate(somePod + "  hostNetwork: sure"),
		podTemplate(somePod + "  volumes: [{name: v, secret: {secretName: s}}]"),
		podTemplate(somePod + "  volumes: [{name: v, projected: {sources: [{serviceAccountToken: {path: t}}]}}]"),
		podTemplate(strings.Replace(somePod, "{name: p}", "{}", 1)),
		podTemplate(strings.Replace(somePod, ", image: i", "", 1)),
		"kubernetes: {staticPods: [{name: a, manifest: " + quote(somePod) + "}, {name: b, manifest: " + quote(somePod) + "}]}",
		"kubernetes: {staticPods: [{name: ../a, manifest: " + quote(somePod) + "}]}",
	}
	for _, kubelet := range []string{
		"[]", "{authentication: {anonymous: {enabled: true}}}", "{authorization: null}", "{HealthzPort: 0}", "{clusterDNS: []}",
		"{maxpods: 5}", `{maxPods: "5"}`, "{syncFrequency: 5}", "{kubeReserved: {cpu: 1}}", "{logging: 2}", "{kind: Pod}",
		"{featureGates: {RotateKubeletServerCertificate: false}}", "{featureGates: {AllBeta: false}}",
		"{max-pods: 5}", "{--node-ip: a}", "{authorization.mode: AlwaysAllow}",
	} {
		templates = append(templates, "kubernetes: {kubelet: "+kubelet+"}")
	}
	for _, dropIn := range []string{
		"\na = ", "version = 3", "Version = 3", "root = '/a'", "ROOT = '/a'", "imports = ['/etc/a']", "grpc = {address = '/a'}", "plugins = 1",
		"[[plugins]]", "[Plugins.cri]", "[plugins.cri]", `[plugins."io.containerd.cri.v1.images"]`, "[plugins.io.containerd.grpc.v1.cri]",
		"[CRI.registry.mirrors.a]", "CRI.Sandbox_Image = 'a'", "CRI.containerd.runtimes.runc.options.SystemdCgroup = false",
		"CRI.containerd.runtimes.runc.options.systemdcgroup = [1]", "CRI.containerd.runtimes.runc.options = 1",
		"CRI.containerd.runtimes.b = {runtime_type = 'io.containerd.runc.v2', options.SystemdCgroup = false}",
		"CRI.containerd.default_runtime_name = 'nvidia'", "[[CRI.containerd.runtimes.runc]]",
		"CRI.containerd.runtimes.runc.runtime_type = 'io.containerd.runsc.v1'",
	} {
		templates = append(templates, dropInTemplate(dropIn))
	}
	for _, files := range []string{
		"{path: etc/a}", "{path: /etc/../var/a}", `{path: "/etc/a\nb"}`, "{path: /etc/a/}", "{path: /etc}", "{path: /bin/a}", "{path: /etcetera/a}",
		"{path: /etc/cni/net.d/a}", "{path: /etc/hosts/a}", "{path: /etc/kubernetes}", "{path: /etc/kubernetes/manifests/a}",
		"{path: /etc/containerd/conf.d/a.toml}", "{path: /usr/lib/systemd/system/kubelet.service.d/a.conf}",
		"{path: /etc/systemd/system/systemd-udevd.service}", "{path: /etc/a}, {path: /etc/a/b}", `{path: /etc/a, mode: "000"}`, `{path: /etc/a, mode: "4755"}`,
	} {
		templates = append(templates, "agent: {files: ["+files+"]}")
	}
	for _, mounts := range []string{
		"{hostPath: data}", "{hostPath: /, path: /host}", "{hostPath: /var/lib/berth/data, path: /a}", "{hostPath: /var/run/berth, path: /a}",
		"{hostPath: /a, path: /}", "{hostPath: /a, path: /var/lib/kubelet/pods}", "{hostPath: /a, path: /var/run/containerd}",
		"{hostPath: /a, path: /bin}", "{hostPath: /etc/resolv.conf}", "{hostPath: /a}, {hostPath: /b, path: /a}",
	} {
		templates = append(templates, "agent: {hostMounts: ["+mounts+"]}")
	}
	templates = append(templates, "agent: {hostMounts: [{hostPath: /etc/a}], files: [{path: /etc/a/b}]}",
		"agent: {hostMounts: [{hostPath: /etc/a/b}], files: [{path: /etc/a}]}")

	var report strings.Builder
	for _, text := range templates {
		in := withTemplate(t, text)
		faults := CheckTemplate(in.Version.Template)
		if _, err := Spec(in); err == nil || len(faults) != 1 || strings.Contains(faults.Error(), "hunter2") {
			t.Errorf("%s: %v", text, faults)
		}
		fmt.Fprintf(&report, "%s\n\t%v\n", text, faults)
	}
	golden.Check(t, "mistakes.txt", report.String())
}

func TestATemplateHasASizeLimit(t *testing.T) {
	faults := CheckTemplate(v1alpha3.MachineConfigurationTemplate{Agent: &v1alpha3.MachineConfigurationAgent{
		Files: []v1alpha3.File{{Path: "/etc/a", Content: strings.Repeat("a", maxTemplate)}},
	}})
	if !strings.HasPrefix(faults.Error(), "spec.template: has 513 KiB, and the limit is 512") {
		t.Error(faults)
	}
}
