// Prepare installs the Debian or Ubuntu packages that the lab needs and lacks, and fills the cache.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/berth-project/berth/test/lab/rig"
)

var (
	imagePackages = []string{
		"ca-certificates", "debian-archive-keyring", "dosfstools", "e2fsprogs", "fdisk", "kmod", "mmdebstrap", "mtools", "util-linux",
	}
	labPackages = []string{
		"busybox-static", "curl", "dash", "dnsmasq-base", "gdisk", "git", "iproute2", "iptables", "lintian", "make", "nftables",
		"openssh-client", "openssl", "qemu-system-x86", "redfishtool", "rpm", "shellcheck", "swtpm", "swtpm-tools",
		"systemd-container", "tinyproxy-bin", "umoci", "xorriso",
	}
	vmPackages    = []string{"ovmf"}
	benchPackages = []string{"skopeo", "time"}

	imagesOnly = flag.Bool("images", false, "install only what building the images needs")
	long       = flag.Bool("long", false, "also fetch what only make test-long needs")
	cri        = flag.Bool("cri", false, "also fetch what only make test-cri needs")
	bench      = flag.Bool("bench", false, "also fetch what only make bench needs")
	vm         = flag.Bool("vm", false, "also fetch what only make test-vm needs")
)

func main() {
	flag.Parse()
	if err := prepare(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "prepare:", err)
		os.Exit(1)
	}
}

func prepare(ctx context.Context) error {
	if *imagesOnly {
		return install(imagePackages)
	}
	packages := slices.Concat(imagePackages, labPackages)
	if *vm {
		packages = append(packages, vmPackages...)
	}
	if *bench {
		packages = append(packages, benchPackages...)
	}
	if err := install(packages); err != nil {
		return err
	}
	err := rig.Prepare(ctx)
	if err == nil && *long {
		err = rig.PrepareLong(ctx)
	}
	if err == nil && *cri {
		err = rig.PrepareCRI(ctx)
	}
	if err == nil && *vm {
		err = rig.PrepareVM(ctx)
	}
	return err
}

func install(packages []string) error {
	if _, err := exec.LookPath("apt-get"); err != nil {
		return errors.New("the lab needs Debian or Ubuntu, and this machine has no apt-get")
	}
	missing := slices.DeleteFunc(slices.Clone(packages), func(name string) bool {
		status, _ := exec.Command("dpkg-query", "--show", "--showformat=${db:Status-Status}", name).Output()
		return string(status) == "installed"
	})
	if len(missing) == 0 {
		return nil
	}
	if os.Geteuid() != 0 {
		return fmt.Errorf("installing %s takes root; run this with sudo", strings.Join(missing, ", "))
	}
	fmt.Fprintln(os.Stderr, "Installing", strings.Join(missing, ", "))
	// One broken third-party source fails the update, though the install may well work.
	updateErr := aptGet("update")
	if err := aptGet(append([]string{"install", "--yes", "--no-install-recommends"}, missing...)...); err != nil {
		return errors.Join(updateErr, err)
	}
	return nil
}

func aptGet(args ...string) error {
	cmd := exec.Command("apt-get", append([]string{"-o", "DPkg::Lock::Timeout=600"}, args...)...)
	cmd.Env = append(cmd.Environ(), "DEBIAN_FRONTEND=noninteractive")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("apt-get %s: %w\n%s", args[0], err, rig.Tail(string(out), 20))
	}
	return nil
}
