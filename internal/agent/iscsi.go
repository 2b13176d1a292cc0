package agent

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/systemd"
	"github.com/berth-project/berth/nspawn"
)

// shareISCSI leaves iscsid to a host that runs it. There can be only one, since its socket is the network namespace's.
// The machine's iscsiadm then talks to that one, and must see its name, its records and its lock.
func shareISCSI(ctx context.Context, state hostpath.State) (binds []nspawn.Bind, err error) {
	hostRuns := false
	for _, unit := range []systemd.Unit{"iscsid.socket", "iscsid.service"} {
		now, err := unit.State(ctx)
		if err != nil {
			return nil, err
		}
		hostRuns = hostRuns || !now.Stopped()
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
	client, err := hostISCSIClient(ctx, state)
	if err != nil {
		slog.Warn("the machine keeps its own iscsiadm, with which a login may fail", "error", err)
	}
	return append(binds, client...), writeRuntimeFile(node.RuntimeFile{Name: node.HostISCSIFile})
}

// hostISCSIClient puts the host's iscsiadm in the place of the image's. It sends iscsid bare C structures, which differ
// between versions.
func hostISCSIClient(ctx context.Context, state hostpath.State) ([]nspawn.Bind, error) {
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
	files := loadedFiles(string(out))
	if files[loader] == "" {
		return nil, fmt.Errorf("%s names no loader", program)
	}
	files["iscsiadm"] = program
	binds := []nspawn.Bind{{Host: state.ISCSIClient(), Machine: "/usr/sbin/iscsiadm"}}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		// One that is missing would keep the machine from starting.
		if _, err := os.Stat(files[name]); err != nil {
			return nil, err
		}
		binds = append(binds, nspawn.Bind{Host: files[name], Machine: path.Join(node.HostISCSI, name)})
	}
	script := fmt.Appendf(nil, "#!/bin/sh\nexec %s/%s --library-path %[1]s %[1]s/iscsiadm \"$@\"\n", node.HostISCSI, loader)
	if err := durable.WriteFile(state.ISCSIClient(), script, 0o755); err != nil {
		return nil, err
	}
	return binds, nil
}

const loader = "loader"

// loadedFiles reads the loader's list, and returns the files by the names under which a program asks for them. It leaves out
// those of /etc/ld.so.preload, which are listed by their paths, as the loader is.
func loadedFiles(list string) map[string]string {
	files := map[string]string{}
	for line := range strings.Lines(list) {
		switch words := strings.Fields(line); {
		case len(words) > 1 && path.IsAbs(words[0]) && strings.HasPrefix(path.Base(words[0]), "ld-"):
			files[loader] = words[0]
		case len(words) == 4 && !strings.Contains(words[0], "/"): // name => file (address)
			files[words[0]] = words[2]
		}
	}
	return files
}
