// Package hostimage builds an example of the image that HostReplace writes to a bare-metal host, and wraps any other
// disk in the same way. docs/netboot.md describes both.
package hostimage

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/berth-project/berth/internal/parts"
)

// Tag is the example's tag.
const Tag = "debian-13"

var debian = parts.Tree{
	Name:  "hostimage",
	Suite: "trixie",
	Packages: []string{
		"linux-image-" + runtime.GOARCH, "initramfs-tools", "zstd", "shim-signed", "grub-efi-" + runtime.GOARCH + "-signed",
		"systemd", "systemd-sysv", "systemd-resolved", "systemd-timesyncd", "udev", "kmod", "dbus", "libpam-systemd",
		"cloud-init", "cloud-guest-utils", "e2fsprogs", "fdisk", "openssh-server", "sudo", "apt",
		"systemd-container", "curl", "ca-certificates", "openssl", "nftables", "iproute2", "procps",
		// A network card that works in the installer must work afterwards too.
		"firmware-bnx2", "firmware-bnx2x", "firmware-qlogic", "firmware-misc-nonfree", "firmware-intel-misc", "firmware-realtek",
	},
	Firmware: true,
	// Unless it is told the root's type, the initramfs gets no fsck.
	Hooks: []string{`echo FSTYPE=ext4 >"$1/etc/initramfs-tools/conf.d/fsck" && chroot "$1" update-initramfs -u`},
}

var (
	//go:embed files/cloud.cfg
	cloudConfig string
	//go:embed files/grub.cfg
	grubConfig string
	//go:embed files/mkdisk.sh
	mkdisk string
)

// platform has UEFI's name for this machine's architecture, and its usual serial console.
var platform = map[string]struct{ efi, serial string }{
	"amd64": {"x64", "ttyS0,115200"},
	"arm64": {"aa64", "ttyAMA0,115200"},
}[runtime.GOARCH]

func settings() parts.Files {
	return parts.Files{
		"etc/cloud/cloud.cfg.d/90-berth.cfg": {Mode: 0o644, Content: cloudConfig},
		"etc/hosts":                          {Mode: 0o644, Content: "127.0.0.1 localhost\n::1 localhost\n"},
		// An empty one is filled at the first boot. A missing one would make systemd ask questions on the console.
		"etc/machine-id":  {Mode: 0o444},
		"etc/resolv.conf": {Link: "../run/systemd/resolve/stub-resolv.conf"},
		// sshd listens where its own config says, and nowhere else.
		"etc/systemd/system-generators/systemd-ssh-generator": {Link: "/dev/null"},

		"etc/systemd/system/multi-user.target.wants/systemd-networkd.service":                 {Link: "/usr/lib/systemd/system/systemd-networkd.service"},
		"etc/systemd/system/network-online.target.wants/systemd-networkd-wait-online.service": {Link: "/usr/lib/systemd/system/systemd-networkd-wait-online.service"},
	}
}

// Variant is how an image differs from the example, which is the zero value.
type Variant struct {
	Files           parts.Files
	KernelArguments []string
	// Omit holds shell patterns, relative to the root, of what to leave out.
	Omit []string
	// RootLabel replaces "root" as the label of the root file system.
	RootLabel string
}

// Build returns the example for this machine's architecture. The first call for a variant takes root.
func Build(ctx context.Context, variant Variant) (v1.Image, error) {
	tree, err := debian.Dir(ctx)
	if err != nil {
		return nil, err
	}
	files := settings()
	maps.Copy(files, variant.Files)
	var archive bytes.Buffer
	if err := files.WriteTar(&archive); err != nil {
		return nil, err
	}
	arguments := append([]string{"console=tty0", "console=" + platform.serial}, variant.KernelArguments...)
	grub := strings.Replace(grubConfig, "@ARGUMENTS@", strings.Join(arguments, " "), 1)
	label, omit := cmp.Or(variant.RootLabel, "root"), strings.Join(variant.Omit, " ")

	dir, err := parts.Cached("hostdisk", fmt.Sprint(tree, mkdisk, grub, label, omit, archive.String()), func(dir string) (err error) {
		work := filepath.Join(dir, "work")
		defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
		err = errors.Join(os.Mkdir(work, 0o755),
			os.WriteFile(filepath.Join(work, "files.tar"), archive.Bytes(), 0o644),
			os.WriteFile(filepath.Join(work, "grub.cfg"), []byte(grub), 0o644))
		if err != nil {
			return err
		}
		if err := parts.Run(ctx, "unshare", "--mount", "sh", "-c", mkdisk, "mkdisk", work, tree, platform.efi, label, omit); err != nil {
			return err
		}
		return pack(filepath.Join(work, "disk.img"), dir)
	})
	if err != nil {
		return nil, err
	}
	return image(dir, runtime.GOARCH)
}
