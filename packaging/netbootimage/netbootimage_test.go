package netbootimage

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"debug/pe"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/cavaliergopher/cpio"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/klauspost/compress/zstd"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// program writes the header of a static program, and a text to tell it by.
func program(t *testing.T, machine elf.Machine, text string) string {
	t.Helper()
	header := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(machine), Version: 1}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	content, err := binary.Append(nil, binary.LittleEndian, header)
	must(t, err)
	path := filepath.Join(t.TempDir(), "berth-installer")
	must(t, os.WriteFile(path, append(content, text...), 0o600))
	return path
}

func native(t *testing.T, text string) Options {
	t.Helper()
	return Options{Architecture: runtime.GOARCH, Installer: program(t, platforms[runtime.GOARCH].machine, text)}
}

func TestImage(t *testing.T) {
	o := native(t, "one")
	o.Arguments = []string{"nomodeset"}
	image, err := Build(t.Context(), o)
	must(t, err)
	files := map[string][]byte{}
	flat := mutate.Extract(image)
	defer flat.Close()
	for archive := tar.NewReader(flat); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		files[header.Name], err = io.ReadAll(archive)
		must(t, err)
	}

	for _, name := range []string{"shim.efi", "grub-net.efi", "grub-cd.efi", "vmlinuz"} {
		loader, err := pe.NewFile(bytes.NewReader(files["netboot/"+name]))
		if err != nil || loader.OptionalHeader.(*pe.OptionalHeader64).DataDirectory[pe.IMAGE_DIRECTORY_ENTRY_SECURITY].Size == 0 {
			t.Errorf("%s is not a signed EFI program: %v", name, err)
		}
	}
	if text := string(files["netboot/cmdline"]); !strings.HasPrefix(text, "console=tty0 console=tty") || !strings.HasSuffix(text, " nomodeset\n") {
		t.Errorf("the kernel's arguments are %q", text)
	}
	for _, name := range []string{"common-licenses/GPL-2", "common-licenses/GPL-3", "doc/grub-common/copyright", "doc/firmware-bnx2x/copyright"} {
		if len(files["usr/share/"+name]) == 0 {
			t.Errorf("the image lacks /usr/share/%s", name)
		}
	}
	checkInitramfs(t, unpack(t, files["netboot/initrd.img"]))
}

// unpack reads archives one after another, as the kernel does.
func unpack(t *testing.T, initramfs []byte) map[string][]byte {
	t.Helper()
	decoder, err := zstd.NewReader(nil)
	must(t, err)
	defer decoder.Close()
	plain := len(devices())
	rest, err := decoder.DecodeAll(initramfs[plain:], slices.Clone(initramfs[:plain]))
	must(t, err)
	files := map[string][]byte{}
	for len(rest) > 0 {
		stream := bytes.NewBuffer(rest)
		for archive := cpio.NewReader(stream); ; {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) {
				break
			}
			must(t, err)
			if _, ok := files[filepath.Dir(header.Name)]; !ok && strings.Contains(header.Name, "/") {
				t.Fatalf("%s comes before its folder", header.Name)
			}
			files[header.Name], err = io.ReadAll(archive)
			must(t, err)
		}
		rest = bytes.TrimLeft(stream.Bytes(), "\x00")
	}
	return files
}

func checkInitramfs(t *testing.T, files map[string][]byte) {
	t.Helper()
	if !bytes.HasSuffix(files["init"], []byte("one")) {
		t.Error("/init is not the installer")
	}
	if _, ok := files["dev/null"]; !ok {
		t.Error("/dev/null is missing")
	}
	debian, err := platforms[runtime.GOARCH].tree(t.Context())
	must(t, err)
	dir := "lib/modules/" + debian.release + "/"
	modules := map[string]string{}
	for line := range strings.Lines(string(files[dir+"modules.dep"])) {
		paths := strings.Fields(strings.Replace(line, ":", "", 1))
		modules[moduleName(paths[0])] = paths[0]
		if i := slices.IndexFunc(paths, func(path string) bool { return len(files[dir+path]) == 0 }); i >= 0 {
			t.Errorf("%s needs %s, which is missing", paths[0], paths[i])
		}
	}
	for name := range strings.FieldsSeq(`ahci nvme sd_mod megaraid_sas mpt3sas mpi3mr smartpqi hpsa aacraid xhci_pci uas sdhci_pci
		igb igc ixgbe i40e ice e1000e tg3 bnx2x bnxt_en mlx4_en mlx5_core qede sfc r8169 realtek virtio_net virtio_blk virtio_scsi
		tpm_tis_spi efivarfs loop ext4 crc32c_generic xfs btrfs vfat nls_cp437 nls_ascii`) {
		if modules[name] == "" && !bytes.Contains(files[dir+"modules.builtin"], []byte("/"+name+".ko")) {
			t.Errorf("the module %s is missing", name)
		}
	}
	for _, name := range []string{"lpfc", "qla2xxx", "be2iscsi", "nvme_fc", "cfg80211"} {
		if modules[name] != "" {
			t.Errorf("the module %s is there", name)
		}
	}
	for _, folder := range firmwareFolders {
		if _, ok := files["lib/firmware/"+folder]; !ok {
			t.Errorf("the firmware of %s is missing", folder)
		}
	}
	if !bytes.Contains(files[dir+"modules.alias"], []byte("alias pci:v*d*sv*sd*bc01sc08i02* nvme\n")) {
		t.Error("modules.alias does not lead from an NVMe disk to its driver")
	}
	module := filepath.Join(t.TempDir(), filepath.Base(modules["nvme"]))
	must(t, os.WriteFile(module, files[dir+modules["nvme"]], 0o600))
	if signer, err := kmod(t.Context(), "modinfo", "--field=signer", module); strings.TrimSpace(signer) == "" {
		t.Errorf("the module nvme has no signature: %v", err)
	}
}

func TestAnotherInstallerChangesOneLayer(t *testing.T) {
	layers := func(text string) (digests []string) {
		image, err := Build(t.Context(), native(t, text))
		must(t, err)
		manifest, err := image.Manifest()
		must(t, err)
		for _, layer := range manifest.Layers {
			digests = append(digests, layer.Digest.Hex)
		}
		return digests
	}
	if one, again, two := layers("one"), layers("one"), layers("two"); !slices.Equal(one, again) || one[0] != two[0] || one[1] == two[1] {
		t.Errorf("one installer gave the layers %v and %v, and another %v", one, again, two)
	}
}

func TestRefusals(t *testing.T) {
	for want, o := range map[string]Options{
		"use amd64 or arm64":                    {Architecture: "x86_64"},
		"read the installer":                    {Architecture: "amd64", Installer: filepath.Join(t.TempDir(), "none")},
		"CGO_ENABLED=0 GOOS=linux GOARCH=arm64": {Architecture: "arm64", Installer: program(t, elf.EM_X86_64, "")},
		"/bin/sh is not a static program for":   {Architecture: runtime.GOARCH, Installer: "/bin/sh"},
	} {
		if _, err := Build(t.Context(), o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want one with %q", err, want)
		}
	}
}
