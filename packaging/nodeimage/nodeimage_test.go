package nodeimage

import (
	"archive/tar"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/berth-project/berth/internal/parts"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func TestAnotherKubernetesVersionChangesOneLayer(t *testing.T) {
	layers := func(version string) []v1.Descriptor {
		return must(must(Build(t.Context(), version))(t).Manifest())(t).Layers
	}
	newer, older := layers(parts.KubernetesVersion), layers("1.33.4")
	var changed []int
	for i := range newer {
		if newer[i].Digest != older[i].Digest {
			changed = append(changed, i)
		}
	}
	if want := []int{len(older) - 1}; !slices.Equal(changed, want) {
		t.Errorf("layers %v changed, want %v", changed, want)
	}
}

func TestBaseSharesItsLayersAndHoldsNoKubernetes(t *testing.T) {
	full := must(must(Build(t.Context(), parts.KubernetesVersion))(t).Layers())(t)
	for i, layer := range must(must(Base(t.Context()))(t).Layers())(t) {
		if must(layer.Digest())(t) != must(full[i].Digest())(t) {
			t.Errorf("layer %d is not the node image's", i)
		}
		for name, header := range standaloneEntries(t, layer) {
			program := header.Typeflag != tar.TypeDir && path.Base(path.Dir(name)) != "completions"
			if program && slices.Contains([]string{"kubelet", "containerd", "runc", "loopback", "coredns"}, path.Base(name)) {
				t.Errorf("the base holds %s", name)
			}
		}
	}
}

func TestContent(t *testing.T) {
	image := map[string]*tar.Header{}
	for _, layer := range must(must(Build(t.Context(), parts.KubernetesVersion))(t).Layers())(t) {
		for name, header := range standaloneEntries(t, layer) {
			if lower, ok := image[name]; ok && (header.Typeflag != tar.TypeDir || header.Mode != lower.Mode) {
				t.Errorf("two layers disagree about %s", name)
			}
			image[name] = header
		}
	}

	for _, program := range []string{
		"usr/lib/systemd/systemd", "usr/bin/containerd", "usr/bin/containerd-shim-runc-v2", "usr/sbin/runc",
		"usr/local/bin/kubelet", "usr/local/bin/coredns", "opt/cni/bin/loopback", "opt/cni/bin/portmap",
		"usr/sbin/nft", "usr/sbin/xtables-nft-multi", "usr/bin/ip", "usr/sbin/conntrack", "usr/bin/kmod", "usr/bin/mount",
		"usr/sbin/iscsiadm", "usr/sbin/mount.nfs", "usr/sbin/mkfs.ext4", "usr/sbin/mkfs.xfs",
	} {
		if header, ok := image[program]; !ok || header.Mode&0o111 == 0 {
			t.Errorf("no program %s", program)
		}
	}
	for name, header := range image {
		unwanted := slices.ContainsFunc([]string{"etc/machine-id", "etc/hostname", "etc/iscsi/initiatorname", "usr/bin/python", "etc/resolv.conf", "etc/apt", "var/lib/apt"},
			func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		manual := header.Typeflag == tar.TypeReg && strings.HasPrefix(name, "usr/share/doc/") && !strings.HasSuffix(name, "/copyright")
		if unwanted || manual {
			t.Errorf("the image holds %s", name)
		}
	}
}

// standaloneEntries also checks that the layer leans on no other.
func standaloneEntries(t *testing.T, layer v1.Layer) map[string]*tar.Header {
	stream := must(layer.Uncompressed())(t)
	defer stream.Close()
	entries := map[string]*tar.Header{}
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return entries
		}
		must(header, err)(t)
		if i := strings.LastIndex(header.Name, "/"); i >= 0 && entries[header.Name[:i]] == nil {
			t.Errorf("%s comes without its folder", header.Name)
		}
		if header.Typeflag == tar.TypeLink && entries[header.Linkname] == nil {
			t.Errorf("%s links to a file in another layer", header.Name)
		}
		entries[header.Name] = header
	}
}
