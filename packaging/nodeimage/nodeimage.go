// Package nodeimage builds the image from which a Berth machine boots. docs/images.md describes it.
package nodeimage

import (
	"context"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/parts"
)

var debian = parts.Tree{
	Name:  "node",
	Suite: "trixie",
	Packages: []string{
		"systemd", "systemd-sysv", "dbus", "containerd", "runc", "containernetworking-plugins",
		"iptables", "nftables", "iproute2", "conntrack", "kmod", "util-linux", "mount", "ca-certificates",
		// The kubelet and volume drivers run these.
		"open-iscsi", "nfs-common", "e2fsprogs", "xfsprogs",
	},
}

var cniPlugins = []string{"bandwidth", "bridge", "host-local", "loopback", "portmap", "ptp"}

// The patterns are those of path.Match, and take in all that lies below a match.
var (
	dropped = []string{
		// What tells one installation, or one build, from another.
		"etc/machine-id", "var/lib/dbus/machine-id", "etc/hostname", "etc/resolv.conf", "etc/*-", "etc/iscsi/initiatorname.iscsi",
		"var/lib/dpkg/*-old",
		"dev/*", "run/*", "tmp/*", "var/cache/*", "var/log/*", "etc/apt", "var/lib/apt",
		// The agent decides what runs, and how.
		"etc/systemd/system/*", "etc/init.d", "etc/rc?.d", "etc/containerd", "usr/lib/systemd/system/containerd.service",
		// This service would flush the firewall of the host, whose network the machine shares.
		"usr/lib/systemd/system/nftables.service", "etc/nftables.conf",
		"usr/lib/cni", "usr/libexec/cni", "usr/bin/containerd-shim", "usr/bin/containerd-shim-runc-v1",
		// Only the host runs udev, and no client needs what the storage packages have for servers and for statistics.
		"usr/lib/udev/hwdb.*", "usr/lib/systemd/system/*/*hwdb*",
		"usr/lib/systemd/system-generators/rpc-pipefs-generator",
		"usr/*/python3*", "usr/bin/py3*", "usr/bin/pydoc3*", "usr/bin/pygettext3*", "etc/python3*", "usr/lib/*-linux-gnu/libicu*",
		// Nothing on a node runs Perl, converts character sets, or manages the host's network from inside.
		"usr/bin/perl*", "usr/lib/*-linux-gnu/perl*", "usr/share/perl*", "usr/lib/*-linux-gnu/gconv", "usr/lib/systemd/systemd-networkd*",
		"usr/sbin/mountstats", "usr/sbin/nfsiostat", "usr/sbin/rpcctl", "usr/sbin/*_scrub*", "usr/sbin/xfs_protofile",
	}
	runtimePaths = []string{"usr/bin/containerd*", "usr/bin/ctr", "usr/*bin/runc"}
	libraryPaths = []string{"usr/lib/*-linux-gnu"}
)

// BaseTag is the tag of the base image, beside the versions of the node image.
const BaseTag = "base"

// DebianTree returns the root of the Debian system from which the image is cut.
func DebianTree(ctx context.Context) (string, error) { return debian.Dir(ctx) }

// Build returns the node image with the kubelet of a Kubernetes version such as 1.34.3. Only its last layer depends on
// that version.
func Build(ctx context.Context, kubernetesVersion string) (v1.Image, error) {
	kubernetes, err := parts.Kubernetes(ctx, kubernetesVersion)
	if err != nil {
		return nil, err
	}
	coreDNS, err := parts.CoreDNS(ctx)
	if err != nil {
		return nil, err
	}
	root, err := debian.Dir(ctx)
	if err != nil {
		return nil, err
	}
	system, libraries, runtime, err := split(root)
	if err != nil {
		return nil, err
	}
	cni := parts.Files{}
	for _, plugin := range cniPlugins {
		from, err := filepath.EvalSymlinks(filepath.Join(root, "usr/lib/cni", plugin))
		if err != nil {
			return nil, err
		}
		// The agent copies /opt out of the image, and tells a new version by its time and size.
		cni["opt/cni/bin/"+plugin] = parts.Entry{From: from, KeepTime: true}
	}

	version := "v" + kubernetesVersion
	return assemble(map[string]string{titleLabel: "Berth node", versionLabel: version, clusterconfig.KubernetesImageLabel: version},
		content{"system", system},
		content{"libraries", libraries},
		content{"containerd", runtime},
		content{"cni", cni},
		content{"coredns", parts.Files{"usr/local/bin/coredns": {From: coreDNS}}},
		content{"kubelet", parts.Files{"usr/local/bin/kubelet": {From: filepath.Join(kubernetes, "kubelet")}}})
}

// Base returns the lowest layers of the node image, which hold none of the programs that an agent can download.
func Base(ctx context.Context) (v1.Image, error) {
	root, err := debian.Dir(ctx)
	if err != nil {
		return nil, err
	}
	system, libraries, _, err := split(root)
	if err != nil {
		return nil, err
	}
	return assemble(map[string]string{titleLabel: "Berth node base"}, content{"system", system}, content{"libraries", libraries})
}

const (
	titleLabel   = "org.opencontainers.image.title"
	versionLabel = "org.opencontainers.image.version"
)

// content is one layer to be.
type content struct {
	name  string
	files parts.Files
}

func assemble(labels map[string]string, contents ...content) (v1.Image, error) {
	layers := make([]v1.Layer, len(contents))
	var all errgroup.Group
	for i, c := range contents {
		all.Go(func() (err error) {
			layers[i], err = c.files.Layer(c.name)
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return nil, err
	}
	return parts.Image(v1.Config{Entrypoint: []string{"/sbin/init"}, Labels: labels}, layers...)
}

// split cuts the Debian tree into layers of like size. None needs another to unpack, so all can unpack at once.
func split(root string) (system, libraries, runtime parts.Files, err error) {
	system, libraries, runtime = parts.Files{}, parts.Files{}, parts.Files{}
	err = fs.WalkDir(os.DirFS(root), ".", func(name string, _ fs.DirEntry, err error) error {
		entry := parts.Entry{From: filepath.Join(root, name)}
		switch {
		case err != nil || name == "." || within(name, dropped):
		case within(name, runtimePaths):
			runtime[name] = entry
		case within(name, libraryPaths):
			libraries[name] = entry
		default:
			system[name] = entry
		}
		return err
	})
	return system, libraries, runtime, err
}

func within(name string, patterns []string) bool {
	return name != "." && (within(path.Dir(name), patterns) || slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	}))
}
