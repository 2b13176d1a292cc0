package agent

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path"
	"strings"

	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/systemd"
	"github.com/berth-project/berth/nspawn"
)

// shareISCSI leaves iscsid to a host that runs it. There can be only one, since its socket is the network namespace's.
// The machine's iscsiadm then talks to that one, and must see its name, its records and its lock.
func shareISCSI(ctx context.Context) (binds []nspawn.Bind, err error) {
	hostRuns := false
	for _, unit := range []systemd.Unit{"iscsid.socket", "iscsid.service"} {
		state, err := unit.State(ctx)
		if err != nil {
			return nil, err
		}
		hostRuns = hostRuns || !state.Stopped()
	}
	if !hostRuns {
		return nil, nil
	}
	const lock = "/run/lock/iscsi"
	if err := os.MkdirAll(lock, 0o700); err != nil {
		return nil, err
	}
	const settings, records = "/etc/iscsi", "/var/lib/iscsi"
	hostsRecords := records
	// Older versions keep their records beside their settings.
	if _, err := os.Stat(records); err != nil {
		hostsRecords = settings
	}
	for _, bind := range []nspawn.Bind{{Host: settings, Machine: settings}, {Host: hostsRecords, Machine: records}, {Host: lock, Machine: lock}} {
		if _, err := os.Stat(bind.Host); err == nil {
			bind.Writable = true
			binds = append(binds, bind)
		}
	}
	client, err := hostISCSIClient(ctx)
	if err != nil {
		slog.Warn("the machine keeps its own iscsiadm, with which a login may fail", "error", err)
	}
	return append(binds, client...), writeRuntimeFile(node.RuntimeFile{Name: node.HostISCSIFile})
}

// hostISCSIClient shows the machine the host's iscsiadm. It sends iscsid bare C structures, which differ between versions.
func hostISCSIClient(ctx context.Context) ([]nspawn.Bind, error) {
	program, err := exec.LookPath("iscsiadm")
	if err != nil {
		return nil, err
	}
	// With this, the loader lists the libraries and runs nothing.
	list := exec.CommandContext(ctx, program)
	list.Env = []string{"LD_TRACE_LOADED_OBJECTS=1"}
	out, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("listing the libraries of %s: %w", program, err)
	}
	binds := []nspawn.Bind{{Host: program, Machine: path.Join(node.HostISCSI, "iscsiadm")}}
	hasLoader := false
	for line := range strings.Lines(string(out)) {
		switch words := strings.Fields(line); {
		case len(words) == 4 && path.IsAbs(words[2]) && !path.IsAbs(words[0]): // name => file (address)
			binds = append(binds, nspawn.Bind{Host: words[2], Machine: path.Join(node.HostISCSI, words[0])})
		case len(words) > 1 && path.IsAbs(words[0]):
			binds, hasLoader = append(binds, nspawn.Bind{Host: words[0], Machine: path.Join(node.HostISCSI, "loader")}), true
		}
	}
	if !hasLoader {
		return nil, fmt.Errorf("%s names no loader", program)
	}
	return binds, nil
}
