package e2e_test

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/test/lab"
)

// trustMirror gives a host the mirror's CA, and more settings under `node` in YAML's flow style.
func trustMirror(h *lab.TestHost, mirror *lab.Releases, more string) {
	h.WriteFile(hostpath.DropInDir+"/mirror.yaml", fmt.Sprintf("node: {extraCA: %q, %s}", mirror.CA, more), 0o600)
}

func TestBaseImageGetsEveryProgramByDownload(t *testing.T) {
	t.Parallel()
	h := lab.Host(t)
	mirror, base := h.Cluster.StartReleases(t, lab.Kubernetes), h.Cluster.PushBaseImage(t)
	runc, err := os.ReadFile(filepath.Join(mirror.Dir, "runc", "v"+mirror.Versions["runc"], "runc."+runtime.GOARCH))
	if err != nil {
		t.Fatal(err)
	}
	// The kubelet's version comes from the API server, and crictl's from the kubelet's. The host has its own way to CoreDNS.
	spec := func(runcSum string) string {
		v := mirror.Versions
		return strings.NewReplacer("HTTPS", mirror.HTTPS, "PLAIN", strings.Replace(mirror.HTTP, "//", "//me:hunter2@", 1)).Replace(`{agent: {
   image: "` + base.Ref + `", localDNS: {enabled: true}, downloads: {
   kubernetes: {baseURL: "HTTPS/kubernetes"},
   containerd: {baseURL: "HTTPS/containerd/", version: v` + v["containerd"] + `},
   runc: {url: "PLAIN/runc/v%s/runc.%s?key=hunter2", version: ` + v["runc"] + `, sha256: {` + runtime.GOARCH + `: "` + runcSum + `"}},
   cni: {url: "HTTPS/cni/v%s/cni-plugins-linux-%s-v%s.tgz", version: ` + v["cni"] + `},
   crictl: {url: "HTTPS/crictl/v%s/crictl-v%s-%s-%s.tar.gz"},
   coreDNS: {baseURL: "HTTPS/elsewhere", version: ` + v["coreDNS"] + `}}}}`)
	}
	trustMirror(h, mirror, `downloads: {coreDNS: {baseURL: "`+mirror.HTTPS+`/coreDNS"}}`)

	wantFailedJoin(t, h, spec(strings.Repeat("0", 64)), "ChecksumMismatch",
		"spec.agent.downloads.runc.sha256", strings.TrimPrefix(mirror.HTTP, "http://"))
	applyMachine(t, h, spec(fmt.Sprintf("%X", sha256.Sum256(runc))))
	awaitWell(t, h)
	h.Cluster.RunPod(t, h.Name())

	info := h.Node().Status.NodeInfo
	wantText(t, "the Node's versions", info.KubeletVersion+" "+info.ContainerRuntimeVersion, lab.Kubernetes, mirror.Versions["containerd"])
	inside := h.Berth("shell", "sh", "-c", "crictl --version && ls /opt/cni/bin && systemctl is-active coredns")
	wantText(t, "the machine", wantSuccess(t, inside).Stdout, mirror.Versions["crictl"], "portmap")
	if strings.Contains(inside.Stdout, "README") {
		t.Errorf("more than the plugins was taken from their archive:\n%s", inside.Stdout)
	}
	if strings.Contains(h.MustRun("journalctl", "--no-pager", "-u", hostpath.AgentUnit), "hunter2") {
		t.Error("the agent's log holds the mirror's password")
	}
	var once []string
	for file, n := range mirror.Requests() {
		if n == 1 && !strings.Contains(file, ".sha256") && !strings.HasPrefix(file, "runc") {
			once = append(once, file)
		}
	}
	if len(once) != 5 {
		t.Errorf("the five good files were not fetched once each: %v", mirror.Requests())
	}
	if left := h.Run("find", hostpath.DefaultState.Downloads(), "-type", "f").Stdout; left != "" {
		t.Errorf("downloads are left:\n%s", left)
	}

	before := mirror.Requests()
	h.PowerCycle()
	awaitWell(t, h)
	if after := mirror.Requests(); !maps.Equal(before, after) {
		t.Errorf("a boot used the mirror: %v became %v", before, after)
	}
}

func TestKubernetesVersionReplacesTheKubeletOfTheImage(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.Pulled())
	mirror := h.Cluster.StartReleases(t, lab.OlderKubernetes)
	trustMirror(h, mirror, `downloads: {kubernetes: {baseURL: "`+mirror.HTTPS+`/kubernetes"}}`)

	wantFailedJoin(t, h, `{kubernetes: {version: v1.99.0}}`, "VersionSkew", "spec.kubernetes.version", "newer than the API server")
	if asked := mirror.Requests(); len(asked) > 0 {
		t.Errorf("a kubelet that cannot serve was looked for: %v", asked)
	}
	applyMachine(t, h, `{kubernetes: {version: v1.33.999}}`)
	wantCause(t, h, v1alpha3.MachineConditionAgentBootstrapped, "ChecksumMissing", "node.downloads.kubernetes.baseURL", "spec.kubernetes.version")

	applyMachine(t, h, `{kubernetes: {version: "1.33"}}`)
	awaitWell(t, h)
	wantText(t, "the kubelet's version", h.Node().Status.NodeInfo.KubeletVersion, lab.OlderKubernetes)
	if got := slices.Sorted(maps.Keys(mirror.Requests())); !slices.Equal(got, []string{"kubelet", "kubelet.sha256", "stable-1.33.txt"}) {
		t.Errorf("the mirror was asked for %v", got)
	}
}
