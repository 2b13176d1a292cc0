package agent

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/platform"
	"github.com/berth-project/berth/internal/sysctl"
	"github.com/berth-project/berth/nspawn"
)

// measureMemory takes a machine that may be nil. What else runs on the kernel of a container is not that host's use.
func measureMemory(running *nspawn.Machine) node.Memory {
	var cgroups string
	if running.Alive() {
		cgroups = strings.TrimPrefix(running.Path("/sys/fs/cgroup"), "/")
	}
	m := thisHost.Memory(cgroups)
	if !sysctl.OwnsKernel() {
		m.Available = m.Total
	}
	return m
}

// reserve works out what a new slot's kubelet keeps from pods.
func reserve(ctx context.Context) node.Reserved {
	running, _ := nspawn.Find(ctx, hostpath.MachineUnit)
	return node.Reserve(int64(thisHost.CPU().Threads), measureMemory(running))
}

// recountPause is the least time that a kubelet runs before it is restarted for the host's memory.
const recountPause = time.Minute

// allowedForFile holds the bytes of hidden memory that the kubelet has been told of since the machine started.
const allowedForFile = "host-memory"

// allowForHost has the kubelet evict by the memory that the whole host has left. It sees only the machine's cgroup.
func (b *realBoot) allowForHost(run platform.Run) error {
	started := b.Started(node.KubeletUnit)
	if run.Updating || started.IsZero() || time.Since(started) < recountPause {
		return nil
	}
	raw, _ := os.ReadFile(filepath.Join(hostpath.MachineRuntime, allowedForFile))
	allowedFor, _ := strconv.ParseInt(string(raw), 10, 64)
	now := measureMemory(b.Machine)
	if !now.Misleads(allowedFor) {
		return nil
	}
	file, wanted := run.Spec.EvictionFile(now.Hidden())
	if !wanted {
		return nil
	}
	slog.Info("telling the kubelet how much memory the host itself uses", "MiB", now.Hidden()>>20, "availableMiB", now.Available>>20)
	if err := errors.Join(writeRuntimeFile(file), stale(node.KubeletUnit).set()); err != nil {
		return err
	}
	return writeRuntimeFile(node.RuntimeFile{Name: allowedForFile, Data: strconv.AppendInt(nil, now.Hidden(), 10)})
}
