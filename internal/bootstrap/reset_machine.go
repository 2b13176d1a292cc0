package bootstrap

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/systemd"
)

// inMachine matches a line of /proc/PID/cgroup that is in the machine's unit, in whichever slice.
var inMachine = regexp.MustCompile(`(?m)^\d+:(name=systemd)?:(/[^/\n]+\.slice)*/` + regexp.QuoteMeta(hostpath.MachineUnit) + `(/|$)`)

// checkMachineGone does not rely on the unit's state alone: systemd gives up on a process that SIGKILL does not end.
func checkMachineGone(ctx context.Context) error {
	state, err := systemd.Unit(hostpath.MachineUnit).State(ctx)
	if err != nil {
		return err
	}
	if !state.Stopped() {
		return fmt.Errorf("%s is %s, so nothing was deleted", hostpath.MachineUnit, state.Active)
	}
	processes, err := filepath.Glob("/proc/[0-9]*")
	if err != nil {
		return err
	}
	for _, dir := range processes {
		if groups, _ := os.ReadFile(dir + "/cgroup"); inMachine.Match(groups) {
			name, _ := os.ReadFile(dir + "/comm")
			return fmt.Errorf("the machine's process %s (%s) has not ended, so nothing was deleted; it may be waiting "+
				"for a dead disk or file server. Reboot the host, and the reset goes on", filepath.Base(dir), strings.TrimSpace(string(name)))
		}
	}
	return nil
}
