package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/berth-project/berth/internal/hostpath"
)

const ignitePath = "/usr/local/sbin/ignite.sh"

func (v *vm) install(ctx context.Context) (err error) {
	if v.StateDisk > 0 || runtime.GOARCH != "amd64" {
		return errors.New("a virtual machine runs only on amd64, and has no separate state disk")
	}
	if _, err := exec.LookPath(qemu); err != nil {
		return fmt.Errorf("%w; run `sudo go run ./test/lab/prepare`", err)
	}
	packages := v.Packages
	if v.SELinux {
		packages = slices.Concat(selinuxPackages, packages)
	}
	if v.tree, err = with(vmTree, packages).Dir(ctx); err != nil {
		return err
	}
	if v.guest, err = labProgram(ctx, "guest"); err != nil {
		return err
	}
	if err := errors.Join(v.addGuest(), v.addCloudInit(), v.addIgnition()); err != nil {
		return err
	}
	if v.Pulled {
		if err := v.linkStore(v.path("upper", string(hostpath.DefaultState))); err != nil {
			return err
		}
	}
	script, err := files.ReadFile("files/mkdisk.sh")
	if err != nil {
		return err
	}
	return v.cluster.run.Do(exec.Command("unshare", "--mount", "sh", "-c", string(script), "mkdisk", v.dir, v.tree)).Err()
}

func (v *vm) addGuest() error {
	if err := CopyProgram(v.guest, v.path("upper/usr/local/sbin/lab-guest")); err != nil {
		return err
	}
	etc := v.path("upper/etc/systemd")
	facts := struct{ Address, MAC, CIDR, Gateway string }{v.guestAddress(), hardwareAddress(v.number).String(), v.IP + prefix, Gateway}
	wants := filepath.Join(etc, "system/multi-user.target.wants")
	return errors.Join(
		render(filepath.Join(etc, "system"), "guest.service", facts),
		render(filepath.Join(etc, "network"), "eth.network", facts),
		os.MkdirAll(wants, 0o755),
		os.Symlink("../guest.service", filepath.Join(wants, "guest.service")),
		os.Symlink("/lib/systemd/system/systemd-networkd.service", filepath.Join(wants, "systemd-networkd.service")),
	)
}

// addCloudInit gives cloud-init its data as local files, or else turns it off.
func (v *vm) addCloudInit() error {
	if v.CloudInit == "" {
		return writeFiles(v.path("upper"), map[string][]byte{"etc/cloud/cloud-init.disabled": nil})
	}
	return errors.Join(
		render(v.path("upper/etc/cloud/cloud.cfg.d"), "99-lab.cfg", v.HostOptions),
		writeFiles(v.path("upper/var/lib/cloud/seed/nocloud"), map[string][]byte{
			"meta-data": fmt.Appendf(nil, "instance-id: lab-%d\n", v.number),
			"user-data": []byte(v.CloudInit),
		}))
}

func (v *vm) addIgnition() error {
	if v.Ignition == "" {
		return nil
	}
	script := v.path("upper", ignitePath)
	return errors.Join(
		render(filepath.Dir(script), filepath.Base(script), v.HostOptions),
		os.Chmod(script, 0o755),
		// Debian builds Ignition to label what it writes, even where there is no SELinux.
		os.Symlink("/bin/true", v.path("upper/usr/local/sbin/setfiles")),
		writeFiles(v.path("upper"), ignitionNeeds),
		writeFiles(v.path("upper"), map[string][]byte{"boot/config.ign": []byte(v.Ignition)}))
}

var ignitionNeeds = map[string][]byte{
	"etc/selinux/config": []byte("SELINUX=disabled\nSELINUXTYPE=none\n"),
	// Ignition enables units by a preset, which systemd applies only at what it takes for a first boot.
	"etc/machine-id": []byte("uninitialized\n"),
}
