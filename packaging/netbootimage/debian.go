package netbootimage

import (
	"context"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth-project/berth/internal/parts"
)

// platform is what differs between the architectures.
type platform struct {
	name    string
	machine elf.Machine
	// efi is in the names of the boot loaders, and grub in that of GRUB's folder.
	efi, grub string
	// consoles are the screen, and the ports that BMCs use for serial-over-LAN.
	consoles []string
	// modules are wanted beside the common ones.
	modules []string
}

var platforms = map[string]platform{
	"amd64": {
		name: "amd64", machine: elf.EM_X86_64, efi: "x64", grub: "x86_64",
		consoles: []string{"console=tty0", "console=ttyS0,115200n8", "console=ttyS1,115200n8"},
	},
	"arm64": {
		name: "arm64", machine: elf.EM_AARCH64, efi: "aa64", grub: "arm64",
		consoles: []string{"console=tty0", "console=ttyAMA0,115200n8", "console=ttyS0,115200n8"},
		// Here the TPM, and the ports that are part of the processor, lie behind these.
		modules: []string{"drivers/gpio", "drivers/i2c/busses", "drivers/phy", "drivers/regulator", "drivers/reset", "drivers/spi"},
	},
}

// firmwarePackages hold firmwareFolders.
var firmwarePackages = []string{
	"firmware-bnx2", "firmware-bnx2x", "firmware-qlogic", "firmware-misc-nonfree", "firmware-intel-misc", "firmware-realtek",
}

// tree is Debian's packages for a platform, extracted.
type tree struct {
	platform
	root string
	// release is the kernel's, as `uname -r` gives it.
	release string
}

func (p platform) packages() []string {
	return slices.Concat([]string{"shim-signed", "grub-efi-" + p.name + "-signed"}, firmwarePackages)
}

func (p platform) tree(ctx context.Context) (tree, error) {
	root, err := parts.Tree{
		Name: "netboot-" + p.name, Suite: "trixie", Architecture: p.name, ExtractOnly: true, Firmware: true,
		// base-files has the licences to which the copyright files point.
		Packages: append(p.packages(), "linux-image-"+p.name, "base-files"),
	}.Dir(ctx)
	if err != nil {
		return tree{}, err
	}
	kernels, err := os.ReadDir(filepath.Join(root, "usr/lib/modules"))
	if err != nil {
		return tree{}, err
	}
	if len(kernels) != 1 {
		return tree{}, fmt.Errorf("%s has %d kernels instead of one", root, len(kernels))
	}
	return tree{platform: p, root: root, release: kernels[0].Name()}, nil
}

// files are those that go into the image as they are, and so keep their signatures.
func (t tree) files() (parts.Files, error) {
	grub := "usr/lib/grub/" + t.grub + "-efi-signed/"
	from := map[string]string{
		"netboot/shim.efi":     "usr/lib/shim/shim" + t.efi + ".efi.signed",
		"netboot/grub-net.efi": grub + "grubnet" + t.efi + ".efi.signed",
		"netboot/grub-cd.efi":  grub + "gcd" + t.efi + ".efi.signed",
		"netboot/vmlinuz":      "boot/vmlinuz-" + t.release,
	}
	// The copyright files of the signed packages cover only the signing.
	for _, name := range append(t.packages(), "linux-image-"+t.release, "shim-unsigned", "grub-common") {
		path := "usr/share/doc/" + name + "/copyright"
		from[path] = path
	}
	const licences = "usr/share/common-licenses/"
	texts, err := os.ReadDir(filepath.Join(t.root, licences))
	if err != nil {
		return nil, err
	}
	for _, text := range texts {
		from[licences+text.Name()] = licences + text.Name()
	}
	files := parts.Files{}
	for name, path := range from {
		files[name] = parts.Entry{From: filepath.Join(t.root, path)}
	}
	files["usr/share/doc/berth-installer/copyright"] = parts.Entry{Link: "../../common-licenses/Apache-2.0"}
	return files, nil
}
