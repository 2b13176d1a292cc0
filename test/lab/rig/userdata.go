package rig

import (
	"context"
	"os/exec"
	"strings"
)

// PackageManagers are the packages of a host that can install from, and make, repositories for apt and dnf.
var PackageManagers = []string{"apt", "dnf", "rpm", "createrepo-c"}

// CheckUserData runs a shell command among the programs of a virtual machine, which has cloud-init and Ignition,
// with the user data in /tmp/user-data. It has no network, and changes nothing.
func CheckUserData(ctx context.Context, command, userData string) ([]byte, error) {
	tree, err := vmTree.Dir(ctx)
	if err != nil {
		return nil, err
	}
	const script = `mount -o bind,ro "$1" "$1" && mount -t tmpfs tmpfs "$1/tmp" && cat >"$1/tmp/user-data" && exec chroot "$1" sh -c "$2"`
	cmd := exec.CommandContext(ctx, "unshare", "--mount", "--net", "sh", "-c", script, "sh", tree, command)
	cmd.Stdin = strings.NewReader(userData)
	return cmd.CombinedOutput()
}
