package programs

import (
	"strings"
	"testing"
)

func TestAddresses(t *testing.T) {
	const gh = "https://github.com/"
	for _, c := range []struct {
		name       Name
		source     Source
		file, sums string
	}{
		{Kubernetes, Source{}, "https://dl.k8s.io/v1.2.3/bin/linux/arm64/kubelet", "FILE.sha256"},
		{Containerd, Source{}, gh + "containerd/containerd/releases/download/v1.2.3/containerd-1.2.3-linux-arm64.tar.gz", "FILE.sha256sum"},
		{Runc, Source{}, gh + "opencontainers/runc/releases/download/v1.2.3/runc.arm64", gh + "opencontainers/runc/releases/download/v1.2.3/runc.sha256sum"},
		{CNI, Source{}, gh + "containernetworking/plugins/releases/download/v1.2.3/cni-plugins-linux-arm64-v1.2.3.tgz", "FILE.sha256"},
		{Crictl, Source{}, gh + "kubernetes-sigs/cri-tools/releases/download/v1.2.3/crictl-v1.2.3-linux-arm64.tar.gz", "FILE.sha256"},
		{CoreDNS, Source{}, gh + "coredns/coredns/releases/download/v1.2.3/coredns_1.2.3_linux_arm64.tgz", "FILE.sha256"},

		{Runc, Source{BaseURL: "https://u:p@m/a%2Fb/?k=1"}, "https://u:p@m/a%2Fb/v1.2.3/runc.arm64?k=1", "https://u:p@m/a%2Fb/v1.2.3/runc.sha256sum?k=1"},
		{Kubernetes, Source{URL: "https://m/%s/%s/%s?k=%2f"}, "https://m/1.2.3/arm64/kubelet?k=%2f", "https://m/1.2.3/arm64/kubelet.sha256?k=%2f"},
		{Containerd, Source{URL: "https://m/%s/%s/%s"}, "https://m/1.2.3/1.2.3/arm64", "FILE.sha256sum"},
		{CNI, Source{URL: "https://m/%s/%s/%s"}, "https://m/1.2.3/arm64/1.2.3", "FILE.sha256"},
		{Crictl, Source{URL: "https://m/%s/%s/%s/%s"}, "https://m/1.2.3/1.2.3/linux/arm64", "FILE.sha256"},
		{CoreDNS, Source{URL: "https://m/%[2]s/a%%2Fb%20/%[1]s-%s"}, "https://m/arm64/a%2Fb%20/1.2.3-arm64", "FILE.sha256"},
		{CoreDNS, Source{URL: "https://m/fixed.tgz", BaseURL: "https://other"}, "https://m/fixed.tgz", "FILE.sha256"},
	} {
		d := Download{Name: c.name, Version: "1.2.3", Arch: "arm64", Source: c.source}
		file, err := d.URL()
		if err != nil {
			t.Fatal(err)
		}
		if sums := d.ChecksumURL(file); file.String() != c.file || sums.String() != strings.Replace(c.sums, "FILE", c.file, 1) {
			t.Errorf("%s %+v: got %s and %s", c.name, c.source, file, sums)
		}
	}
}

func TestChecksumFormats(t *testing.T) {
	for _, c := range []struct {
		name       Name
		text, want string
	}{
		{Kubernetes, sumA, sumA},
		{Kubernetes, strings.ToUpper(sumA) + "  -\n", sumA},
		{CNI, sumB + "  other.tgz\n" + sumA + " *dist/renamed\n", sumA},
		{Runc, "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n" + sumB + "  runc.amd64\n" + sumA + "  runc.arm64\n", sumA},
		{Runc, sumB + "  runc.amd64\n", ""},
		{CNI, sumA + "  one\n" + sumB + "  two\n", ""},
		{CNI, "<html>Please log in</html>", ""},
		{CNI, sumA + sumA, ""},
		{CNI, "", ""},
	} {
		d := Download{Name: c.name, Version: "1.2.3", Arch: "arm64", Source: Source{URL: "https://m/renamed"}}
		file, _ := d.URL()
		if got, found := d.Checksum(file, c.text); got != c.want || found != (c.want != "") {
			t.Errorf("%s %q: got %q", c.name, c.text, got)
		}
	}
}
