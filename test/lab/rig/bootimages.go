package rig

import (
	"context"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/berth-project/berth/internal/parts"
	"github.com/berth-project/berth/packaging/hostimage"
)

// emulationArgs turn off what is slow under emulation, and the checks that misjudge an emulator that is starved of CPU.
const emulationArgs = "loglevel=4 mitigations=off no_timer_check nowatchdog cryptomgr.notests"

// hostImage is the example host image, with the guest program.
func hostImage(ctx context.Context) (v1.Image, error) {
	guest, err := labProgram(ctx, "guest")
	if err != nil {
		return nil, err
	}
	var unit strings.Builder
	if err := templates.ExecuteTemplate(&unit, "guest.service", struct{ Address string }{":" + guestPort}); err != nil {
		return nil, err
	}
	return hostimage.Build(ctx, hostimage.Variant{
		KernelArguments: strings.Fields(emulationArgs),
		Files: parts.Files{
			"usr/local/sbin/lab-guest":                                 {From: guest},
			"etc/systemd/system/guest.service":                         {Mode: 0o644, Content: unit.String()},
			"etc/systemd/system/multi-user.target.wants/guest.service": {Link: "../guest.service"},
			// The lab has no time server.
			"etc/systemd/system/systemd-timesyncd.service": {Link: "/dev/null"},
		},
	})
}
