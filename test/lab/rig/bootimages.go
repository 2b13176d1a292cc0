package rig

import (
	"context"
	"maps"
	"path/filepath"
	"runtime"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/berth-project/berth/internal/parts"
	"github.com/berth-project/berth/packaging/hostimage"
	"github.com/berth-project/berth/packaging/netbootimage"
)

// emulationArgs turn off what is slow under emulation, and the checks that misjudge an emulator that is starved of CPU.
const emulationArgs = "loglevel=4 mitigations=off no_timer_check nowatchdog cryptomgr.notests"

// NetbootImage is the netboot image with the built installer.
func (r *Run) NetbootImage(ctx context.Context) (v1.Image, error) {
	installer, err := r.Program("berth-installer")
	if err != nil {
		return nil, err
	}
	return netbootimage.Build(ctx, netbootimage.Options{
		Architecture: runtime.GOARCH, Installer: installer, Version: "lab",
		// With efi=debug, even a quiet kernel says whether Secure Boot is on.
		Arguments: strings.Fields(emulationArgs + " efi=debug"),
	})
}

// HostImage is the example host image, with the guest program.
func HostImage(ctx context.Context) (v1.Image, error) {
	variant, err := withGuest(ctx)
	if err != nil {
		return nil, err
	}
	return hostimage.Build(ctx, variant)
}

// IgnitionHostImage is HostImage with Ignition in place of cloud-init. It takes its config where Fedora CoreOS does.
func IgnitionHostImage(ctx context.Context) (v1.Image, error) {
	variant, err := withGuest(ctx)
	if err != nil {
		return nil, err
	}
	tree, err := vmTree.Dir(ctx)
	if err != nil {
		return nil, err
	}
	script, err := files.ReadFile("files/ignite.sh")
	if err != nil {
		return nil, err
	}
	grow, err := files.ReadFile("files/grow.service")
	if err != nil {
		return nil, err
	}
	const ignition = "usr/lib/dracut/modules.d/30ignition/ignition"
	variant.RootLabel = "boot"
	variant.KernelArguments = append(variant.KernelArguments, "init="+ignitePath, "cloud-init=disabled", "systemd.firstboot=off")
	maps.Copy(variant.Files, parts.Files{
		ignition:                  {From: filepath.Join(tree, ignition)},
		ignitePath[1:]:            {Mode: 0o755, Content: string(script)},
		"boot/config.ign":         {Link: "../ignition/config.ign"},
		"usr/local/sbin/setfiles": {Link: "/bin/true"},

		"etc/systemd/system/grow.service":                         {Mode: 0o644, Content: string(grow)},
		"etc/systemd/system/multi-user.target.wants/grow.service": {Link: "../grow.service"},
	})
	for path, content := range ignitionNeeds {
		variant.Files[path] = parts.Entry{Mode: 0o644, Content: string(content)}
	}
	return hostimage.Build(ctx, variant)
}

func withGuest(ctx context.Context) (hostimage.Variant, error) {
	guest, err := labProgram(ctx, "guest")
	if err != nil {
		return hostimage.Variant{}, err
	}
	const modules = "usr/lib/modules/*/kernel/"
	var unit strings.Builder
	err = templates.ExecuteTemplate(&unit, "guest.service", struct{ Address string }{":" + guestPort})
	return hostimage.Variant{
		KernelArguments: strings.Fields(emulationArgs),
		// An emulated installer writes slowly, so what no lab server has is left out.
		Omit: []string{
			"usr/lib/firmware", "usr/share/i18n", modules + "sound", modules + "drivers/gpu", modules + "drivers/media",
			modules + "drivers/infiniband", modules + "drivers/net/ethernet", modules + "drivers/net/wireless",
		},
		Files: parts.Files{
			"usr/local/sbin/lab-guest":                                 {From: guest},
			"etc/systemd/system/guest.service":                         {Mode: 0o644, Content: unit.String()},
			"etc/systemd/system/multi-user.target.wants/guest.service": {Link: "../guest.service"},
			// The lab has no time server.
			"etc/systemd/system/systemd-timesyncd.service": {Link: "/dev/null"},
		},
	}, err
}
