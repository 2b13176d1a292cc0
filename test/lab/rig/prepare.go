package rig

import (
	"context"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/berth-project/berth/internal/parts"
	"github.com/berth-project/berth/packaging/nodeimage"
)

var (
	serversTree = parts.Tree{
		Name:        "servers",
		Suite:       "trixie",
		Packages:    []string{"etcd-server", "docker-registry", "busybox-static"},
		ExtractOnly: true,
	}

	promtoolTree = parts.Tree{Name: "promtool", Suite: "trixie", Packages: []string{"promtool"}, ExtractOnly: true}

	// hostTree is an old host on purpose, with the few packages that Berth asks for and some for looking around.
	hostTree = parts.Tree{
		Name:     "host",
		Suite:    "bookworm",
		Packages: []string{"systemd", "systemd-sysv", "systemd-container", "dbus", "nftables", "iproute2", "procps", "curl", "ca-certificates"},
	}

	vmTree = parts.Tree{
		Name:     "vm",
		Suite:    hostTree.Suite,
		Packages: append([]string{"udev", "kmod", "initramfs-tools", "zstd", "linux-image-cloud-amd64", "cloud-init", "ignition"}, hostTree.Packages...),
	}

	selinuxPackages = []string{"selinux-policy-default", "auditd"}

	// StoragePackages make a virtual machine a server of NFS and iSCSI, and give it an iscsid and iptables of its own.
	StoragePackages = []string{"nfs-kernel-server", "tgt", "open-iscsi", "iptables"}

	// FirewallPackages are those of a host with firewalld and ufw.
	FirewallPackages = []string{"firewalld", "ufw"}
)

func with(tree parts.Tree, packages []string) parts.Tree {
	tree.Packages = slices.Concat(tree.Packages, packages)
	return tree
}

// Prepare fills the cache, so that no test has to wait for a download.
func Prepare(ctx context.Context) error {
	var all errgroup.Group
	all.Go(func() error {
		return buildTrees(ctx, serversTree, promtoolTree, hostTree, vmTree, with(hostTree, SSHPackages))
	})
	all.Go(func() error {
		for _, version := range []string{parts.KubernetesVersion, OlderKubernetes} {
			if _, err := nodeimage.Build(ctx, version); err != nil {
				return err
			}
			if _, err := podImages(ctx, version); err != nil {
				return err
			}
		}
		return nil
	})
	all.Go(func() error {
		_, _, err := releaseFiles(ctx)
		return err
	})
	if err := all.Wait(); err != nil {
		return err
	}
	_, err := labProgram(ctx, "guest")
	return err
}

func buildTrees(ctx context.Context, trees ...parts.Tree) error {
	var all errgroup.Group
	for _, tree := range trees {
		all.Go(func() error {
			_, err := tree.Dir(ctx)
			return err
		})
	}
	return all.Wait()
}

// Promtool returns the path of that program.
func Promtool(ctx context.Context) (string, error) {
	root, err := promtoolTree.Dir(ctx)
	return filepath.Join(root, "usr/bin/promtool"), err
}

// PrepareLong adds to the cache the hosts that only the long journeys need.
func PrepareLong(ctx context.Context) error {
	return buildTrees(ctx, with(hostTree, FirewallPackages), with(hostTree, PackageManagers), with(hostTree, []string{"rpm"}))
}

// PrepareVM adds to the cache what only the longer tests in virtual machines need.
func PrepareVM(ctx context.Context) error {
	if err := buildTrees(ctx, with(vmTree, selinuxPackages), with(vmTree, StoragePackages)); err != nil {
		return err
	}
	if _, err := headersTree(ctx); err != nil {
		return err
	}
	if _, err := HostImage(ctx); err != nil {
		return err
	}
	_, err := IgnitionHostImage(ctx)
	return err
}
