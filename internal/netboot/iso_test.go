package netboot

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/isolated"
)

func TestServedISOAsOtherToolsReadIt(t *testing.T) {
	for architecture, loaders := range map[string]map[string]string{
		"amd64": {"BOOTX64.EFI": shimFile, "grubx64.efi": cdGRUBFile},
		"arm64": {"BOOTAA64.EFI": cdGRUBFile},
	} {
		h := testHost()
		b := h.Boot
		b.Architecture, b.Server, b.Dir, b.ISO = architecture, addr("127.0.0.1"), image(t), filepath.Join(t.TempDir(), "base.iso")
		if len(loaders) == 1 {
			must(t, os.Remove(filepath.Join(b.Dir, shimFile)))
		}
		must(t, BuildISO(b.Dir, architecture, b.ISO))
		t.Chdir(t.TempDir())
		write(t, "served.iso", curl(serve(t, Config{DHCP: Off}, h).ISOURL(*b)))

		report := isolated.Shell(t, "xorriso -osirrox on -indev served.iso -report_el_torito plain -extract / tree")
		contains(t, strings.Join(strings.Fields(report), " "), "boot img : 1 UEFI y none", "img path : 1 /efi.img")
		contains(t, isolated.Shell(t, "fsck.vfat -nv tree/efi.img"), "16 bit entries")
		for as, name := range loaders {
			if isolated.Shell(t, "mtype -i tree/efi.img ::/EFI/BOOT/"+as) != read(t, b.Dir, name) {
				t.Errorf("%s is not %s", as, name)
			}
		}
		for _, name := range []string{kernelFile, initrdFile} {
			if read(t, "tree", name) != read(t, b.Dir, name) {
				t.Errorf("%s differs", name)
			}
		}
		contains(t, read(t, "tree/.disk/info"), "Berth")
		contains(t, strings.TrimSpace(read(t, "tree/boot/grub/grub.cfg")), "linux /vmlinuz '"+testTicket+"'", "initrd /initrd.img")
		if strings.Contains(read(t, b.ISO), testTicket) {
			t.Error("the ticket is in the base ISO")
		}
	}
}

func TestUnfitImagesLeaveNoISO(t *testing.T) {
	for want, spoil := range map[string]func(dir string) error{
		"initrd.img: no such file":  func(dir string) error { return os.Remove(filepath.Join(dir, initrdFile)) },
		"grub-cd.efi: no such file": func(dir string) error { return os.Remove(filepath.Join(dir, cdGRUBFile)) },
		"more than 30 MiB":          func(dir string) error { return os.Truncate(filepath.Join(dir, cdGRUBFile), 32<<20) },
		"cmdline is longer": func(dir string) error {
			return os.WriteFile(filepath.Join(dir, cmdlineFile), []byte(strings.Repeat("quiet ", 400)), 0o644)
		},
	} {
		dir, out := image(t), t.TempDir()
		must(t, spoil(dir))
		contains(t, fmt.Sprint(BuildISO(dir, "amd64", filepath.Join(out, "base.iso"))), want)
		if left, _ := os.ReadDir(out); len(left) > 0 {
			t.Errorf("%s: left behind: %v", want, left)
		}
	}
	contains(t, fmt.Sprint(BuildISO(image(t), "riscv64", "base.iso")), "use amd64 or arm64")
	dir := image(t)
	_, err := openISO(Boot{Dir: dir, ISO: filepath.Join(dir, kernelFile)})
	contains(t, fmt.Sprint(err), "is damaged")
}
