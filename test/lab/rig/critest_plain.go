package rig

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/packaging/nodeimage"
)

// PlainRuntimePackages are those that a host needs before InstallPlainRuntime.
var PlainRuntimePackages = []string{"iptables"}

// plainRuntime names the packages that are copied from the node image's tree. Its runc needs a newer C library than
// the host's, and runs itself again through /proc, so no wrapper could give it one of its own.
var plainRuntime = []string{"containerd", "runc", "containernetworking-plugins", "libseccomp2", "libc6"}

// InstallPlainRuntime has the host's own systemd run the containerd, runc and CNI plugins of the node image, with
// Debian's unit and a pod network's configuration. It takes a power cycle.
func (h *Host) InstallPlainRuntime(ctx context.Context, network string) error {
	root, err := nodeimage.DebianTree(ctx)
	if err != nil {
		return err
	}
	if err := h.PowerOff(); err != nil {
		return err
	}
	if err := h.copyPackages(root, plainRuntime); err != nil {
		return err
	}
	keepsCapability, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_RESOURCE, 0, 0, 0)
	facts := struct {
		Sandbox             string
		CannotLowerOOMScore bool
	}{CritestSandbox, keepsCapability == 0}
	var config strings.Builder
	if err := templates.ExecuteTemplate(&config, "plain-containerd.toml", facts); err != nil {
		return err
	}
	if err := h.PowerCycle(); err != nil {
		return err
	}
	for path, content := range map[string]string{
		"/etc/containerd/config.toml":                 config.String(),
		"/etc/containerd/certs.d/_default/hosts.toml": fmt.Sprintf("[host.%q]\n", "http://"+Registry),
		"/etc/cni/net.d/10-lab.conflist":              network,
	} {
		if err := h.WriteFile(path, content, 0o644); err != nil {
			return err
		}
	}
	return h.Run("systemctl", "start", "containerd").Err()
}

// copyPackages copies what packages of a Debian tree have in /usr to the disk of a host that is off.
func (h *Host) copyPackages(root string, packages []string) error {
	listed := h.cluster.run.Do(exec.Command("dpkg-query", append([]string{"--admindir", filepath.Join(root, "var/lib/dpkg"), "--listfiles"}, packages...)...))
	if err := listed.Err(); err != nil {
		return err
	}
	cp := exec.Command("cp", "--archive", "--parents", "--remove-destination", "--target-directory", h.path("upper"))
	cp.Dir = root
	for path := range strings.SplitSeq(listed.Stdout, "\n") {
		// The tree leaves out documentation that the list still names.
		if info, err := os.Lstat(filepath.Join(root, path)); err == nil && !info.IsDir() && strings.HasPrefix(path, "/usr/") {
			cp.Args = append(cp.Args, path[1:])
		}
	}
	return h.cluster.run.Do(cp).Err()
}
