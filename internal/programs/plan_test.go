package programs

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

var (
	sumA, sumB = strings.Repeat("a", 64), strings.Repeat("b", 64)

	base = Image{}
	full = Image{Versions: map[Name]string{Kubernetes: "1.34.3", Containerd: "1.7.24~ds1", Runc: "1.1.15+ds1", CNI: "", CoreDNS: "1.8.4"}}
)

type sources = map[Name]Source

func TestDecide(t *testing.T) {
	const others = "containerd 1.7.33 runc 1.4.4 cni 1.9.1"
	for name, c := range map[string]struct {
		image Image
		wish  Wish
		want  string
	}{
		"the default image":          {full, Wish{LocalDNS: true}, ""},
		"mirrors alone":              {full, Wish{Sources: sources{Kubernetes: {BaseURL: "http://m"}, CNI: {BaseURL: "https://m"}}}, ""},
		"the versions that it has":   {full, Wish{KubernetesVersion: "v1.34.3", Sources: sources{Containerd: {Version: "1.7.24"}}}, ""},
		"its series":                 {full, Wish{KubernetesVersion: "1.34"}, ""},
		"another patch":              {full, Wish{KubernetesVersion: "v1.34.2+k3s1"}, "kubelet 1.34.2"},
		"another series":             {full, Wish{KubernetesVersion: "1.33"}, "kubelet 1.33"},
		"the API server's series":    {full, Wish{KubernetesVersion: "1.35", APIServer: "v1.35.2"}, "kubelet 1.35.2"},
		"the source's version wins":  {full, Wish{KubernetesVersion: "1.34.3", Sources: sources{Kubernetes: {Version: "1.34.1-own"}}}, "kubelet 1.34.1-own"},
		"a program with no version":  {full, Wish{Sources: sources{CNI: {Version: "1.1.1"}}}, "cni 1.1.1"},
		"crictl follows the kubelet": {full, Wish{APIServer: "v1.36.0", Sources: sources{Crictl: {}}}, "crictl 1.34.0"},
		"CoreDNS without LocalDNS":   {full, Wish{Sources: sources{CoreDNS: {Version: "1.12.0"}}}, ""},
		"a vendor's API server":      {base, Wish{APIServer: "v1.33.5-eks-3025e55"}, "kubelet 1.33.5 " + others + " crictl 1.33.0"},
		"a pre-release":              {base, Wish{APIServer: "v1.35.0-rc.1.23+abc"}, "kubelet 1.35.0-rc.1 " + others + " crictl 1.35.0"},
		"LocalDNS":                   {base, Wish{LocalDNS: true}, "kubelet 1.34.1 " + others + " crictl 1.34.0 coreDNS 1.12.1"},
		"a Kubernetes past 1.7":      {base, Wish{APIServer: "v1.36.1-gke.100"}, "kubelet 1.36.1 containerd 2.3.7 runc 1.4.4 cni 1.9.1 crictl 1.36.0"},
	} {
		if c.wish.Arch = "amd64"; c.wish.APIServer == "" {
			c.wish.APIServer = "v1.34.1"
		}
		plan, err := Decide(c.wish, c.image)
		if got := strings.Trim(fmt.Sprint(plan.Downloads), "[]"); err != nil || got != c.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

func TestEachArchitectureTakesItsOwnPin(t *testing.T) {
	source := Source{BaseURL: "http://m", Version: "1.3.0", SHA256: Checksums{AMD64: sumA, ARM64: sumB}}
	for arch, want := range map[string]string{"amd64": sumA, "arm64": sumB} {
		plan, err := Decide(Wish{APIServer: "v1.34.1", Arch: arch, Sources: sources{Runc: source}}, full)
		if err != nil || plan.Downloads[0].SHA256 != want {
			t.Errorf("%s: %+v, %v", arch, plan, err)
		}
	}
}

func TestSettingsThatCannotWork(t *testing.T) {
	for want, source := range map[string]Source{
		"kubernetes: kubelet 1.33 cannot be downloaded: m:80 is plain HTTP":          {BaseURL: "http://me:secret@m:80/?secret"},
		"sha256: kubelet 1.33.4 cannot be downloaded: it pins no checksum for arm64": {Version: "1.33.4", SHA256: Checksums{AMD64: sumA}},
		"belongs to one release; give all three numbers in spec.kubernetes.version":  {SHA256: Checksums{ARM64: sumA}},
		"a url cannot tell the latest release":                                       {URL: "https://m/%s"},
	} {
		_, err := Decide(Wish{KubernetesVersion: "1.33", APIServer: "v1.34.1", Arch: "arm64", Sources: sources{Kubernetes: source}}, full)
		if !errors.Is(err, ErrSettings) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestDownloadsComeFirstOnTheSearchPath(t *testing.T) {
	image := Image{Paths: map[string]string{"containerd": "/usr/bin/containerd", "containerd-shim-runc-v2": "/usr/local/sbin/containerd-shim-runc-v2"}}
	got := fmt.Sprint(releases[Containerd].files(image))
	const want = "[{bin/containerd /usr/local/bin/containerd false} " +
		"{bin/containerd-shim-runc-v2 /usr/local/sbin/containerd-shim-runc-v2 false} {bin/ctr /usr/local/bin/ctr true}]"
	if got != want {
		t.Errorf("got %s", got)
	}
}
