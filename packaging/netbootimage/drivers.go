package netbootimage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// The patterns are those of path.Match, for paths below a release's kernel/ or below firmware/, and take in all below a match.
var (
	commonModules = []string{
		// Disks, and their controllers.
		"drivers/ata", "drivers/scsi", "drivers/message/fusion", "drivers/nvme/host/nvme.ko*", "drivers/mmc", "drivers/pci/controller",
		"drivers/block/mtip32xx", "drivers/usb/host", "drivers/usb/storage",
		// Network cards.
		"drivers/net/ethernet", "drivers/net/mdio", "drivers/net/pcs", "drivers/net/phy", "drivers/net/usb",
		// Virtual machines.
		"drivers/virtio", "drivers/block/virtio_blk.ko*", "drivers/net/virtio_net.ko*", "drivers/char/hw_random/virtio-rng.ko*",
		"drivers/net/hyperv", "drivers/net/vmxnet3", "drivers/*/xen-*front.ko*",
		// The TPM, the firmware's boot entries, and the file systems that take a seed, with their checksums.
		"drivers/char/tpm", "fs/efivarfs", "drivers/block/loop.ko*", "fs/ext4", "fs/xfs", "fs/btrfs", "fs/fat/vfat.ko*",
		"fs/nls/nls_ascii.ko*", "fs/nls/nls_cp437.ko*", "fs/nls/nls_iso8859-1.ko*", "fs/nls/nls_utf8.ko*",
		"crypto/crc32c*", "crypto/xxhash*", "crypto/blake2b*",
	}
	// unwantedModules come only as another's dependency.
	unwantedModules = []string{
		// Fibre Channel and iSCSI. A disk that the installer cannot see is one that it cannot take from another host.
		"drivers/scsi/*iscsi*", "drivers/scsi/*fc*", "drivers/scsi/bfa", "drivers/scsi/bnx2i", "drivers/scsi/csiostor", "drivers/scsi/cxgbi",
		"drivers/scsi/elx", "drivers/scsi/fnic", "drivers/scsi/qed?", "drivers/scsi/qla?xxx", "drivers/message/fusion/mptfc.ko*",
		// Tapes, changers, CDs, PC Cards, switch chips and test devices.
		"drivers/scsi/st.ko*", "drivers/scsi/ch.ko*", "drivers/scsi/sr_mod.ko*", "drivers/scsi/pcmcia", "drivers/scsi/scsi_debug.ko*",
		"drivers/net/ethernet/mellanox/mlxsw", "drivers/net/ethernet/marvell/prestera", "drivers/net/ethernet/mscc",
	}
	// firmwareFolders are for the cards that get their firmware at each start. Others have it in flash, which their
	// drivers might rewrite.
	firmwareFolders = []string{"bnx2", "bnx2x", "intel/ice", "qed", "rtl_nic", "tigon"}
)

func (p platform) wanted() []string { return slices.Concat(commonModules, p.modules) }

// drivers returns the modules, still compressed and signed, with their indexes and the firmware that they ask for.
func (t tree) drivers(ctx context.Context) (map[string][]byte, error) {
	all, err := t.depmod(ctx)
	if err != nil {
		return nil, err
	}
	chosen := map[string]bool{}
	for name, file := range all.files {
		if matches(file, t.wanted()) && !matches(file, unwantedModules) {
			all.choose(name, chosen)
		}
	}
	dir := "lib/modules/" + t.release + "/"
	files := map[string][]byte{}
	for name, lines := range all.indexes {
		for _, l := range lines {
			if chosen[l.module] {
				files[dir+name] = append(files[dir+name], l.text...)
			}
		}
	}
	paths, networking := []string{dir + "modules.builtin"}, []string{"--field=firmware"}
	for name := range chosen {
		file := dir + all.files[name]
		if paths = append(paths, file); strings.Contains(file, "/drivers/net/") {
			networking = append(networking, filepath.Join(t.root, "usr", file))
		}
	}
	firmware, err := kmod(ctx, "modinfo", networking...)
	if err != nil {
		return nil, err
	}
	for name := range strings.FieldsSeq(firmware) {
		// A driver may name several versions, of which Debian has only some.
		if _, err := os.Stat(filepath.Join(t.root, "usr/lib/firmware", name)); matches(name, firmwareFolders) && !errors.Is(err, fs.ErrNotExist) {
			paths = append(paths, "lib/firmware/"+name)
		}
	}
	for _, name := range paths {
		if files[name], err = os.ReadFile(filepath.Join(t.root, "usr", name)); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func matches(file string, patterns []string) bool {
	steps := strings.Split(strings.TrimPrefix(file, "kernel/"), "/")
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		depth := min(len(steps), strings.Count(pattern, "/")+1)
		ok, _ := path.Match(pattern, path.Join(steps[:depth]...))
		return ok
	})
}

// catalog is what depmod says of a kernel's modules.
type catalog struct {
	// files has each module's path, and needs the names or aliases that are loaded with it.
	files map[string]string
	needs map[string][]string
	// providers has the modules that answer to an alias.
	providers map[string][]string
	indexes   map[string][]line
}

// line is one of an index, and is about one module.
type line struct{ module, text string }

func (c catalog) choose(name string, chosen map[string]bool) {
	for _, module := range append([]string{name}, c.providers[name]...) {
		if c.files[module] != "" && !chosen[module] {
			chosen[module] = true
			for _, needed := range c.needs[module] {
				c.choose(moduleName(needed), chosen)
			}
		}
	}
}

// moduleName takes a path, a name or an alias, in which the kernel does not tell - from _.
func moduleName(s string) string {
	name, _, _ := strings.Cut(path.Base(s), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

// depmod makes the indexes that installing the kernel's package would have. It writes beside links to the tree.
func (t tree) depmod(ctx context.Context) (c catalog, err error) {
	work, err := os.MkdirTemp("", "berth-depmod-")
	if err != nil {
		return c, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	dir := filepath.Join(work, "lib/modules", t.release)
	// Some builds of depmod look below usr.
	err = errors.Join(os.MkdirAll(dir, 0o755), os.Symlink(".", filepath.Join(work, "usr")))
	for _, name := range []string{"kernel", "modules.order", "modules.builtin", "modules.builtin.modinfo"} {
		err = errors.Join(err, os.Symlink(filepath.Join(t.root, "usr/lib/modules", t.release, name), filepath.Join(dir, name)))
	}
	if err != nil {
		return c, err
	}
	if _, err := kmod(ctx, "depmod", "--config", os.DevNull, "--basedir", work, t.release); err != nil {
		return c, err
	}
	c = catalog{files: map[string]string{}, needs: map[string][]string{}, providers: map[string][]string{}, indexes: map[string][]line{}}
	for _, index := range []string{"modules.dep", "modules.alias", "modules.softdep"} {
		content, err := os.ReadFile(filepath.Join(dir, index))
		if err != nil {
			return c, err
		}
		for text := range strings.Lines(string(content)) {
			c.indexes[index] = append(c.indexes[index], line{c.learn(strings.Fields(text)), text})
		}
	}
	if len(c.files) == 0 {
		return c, errors.New("this machine's depmod found no modules; it must be able to read xz")
	}
	return c, nil
}

// learn takes the words of a line of any index, and returns the module that it is about.
func (c catalog) learn(words []string) (module string) {
	switch {
	case len(words) > 2 && words[0] == "alias":
		module = moduleName(words[len(words)-1])
		c.providers[moduleName(words[1])] = append(c.providers[moduleName(words[1])], module)
	case len(words) > 2 && words[0] == "softdep":
		module = moduleName(words[1])
		c.needs[module] = append(c.needs[module], words[2:]...)
	case len(words) > 0 && strings.HasSuffix(words[0], ":"):
		module = moduleName(words[0])
		c.files[module] = strings.TrimSuffix(words[0], ":")
		c.needs[module] = append(c.needs[module], words[1:]...)
	}
	return module
}

func kmod(ctx context.Context, tool string, args ...string) (string, error) {
	var complaints strings.Builder
	cmd := exec.CommandContext(ctx, tool, args...)
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if errors.Is(err, exec.ErrNotFound) {
		return "", fmt.Errorf("it takes %s, which `sudo go run ./test/lab/prepare -images` installs", tool)
	} else if err != nil {
		return "", fmt.Errorf("%s: %w\n%.3000s", tool, err, complaints.String())
	}
	return string(out), nil
}
