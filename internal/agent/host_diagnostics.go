package agent

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/support"
	"github.com/berth-project/berth/nspawn"
)

// lookTimeout bounds each command, since a sick host may hang on any.
const lookTimeout = 15 * time.Second

// Diagnostics leaves out the logs of pods, and the arguments and environment of processes, which are the workloads' own.
func (h *realHost) Diagnostics(ctx context.Context) []support.File {
	journal := func(args ...string) []string {
		return append([]string{"journalctl", "--no-pager", "--quiet", "--no-hostname", "--output=short-iso-precise", "--lines=3000"}, args...)
	}
	inMachine := func(args ...string) []string {
		return journal(append(args, "--directory="+onHost(h.state, node.Journal))...)
	}
	looks := []struct {
		name   string
		inside bool
		args   []string
	}{
		{"status.json", false, []string{"cat", hostpath.Status}},
		{"logs/agent.txt", false, journal("--unit=" + hostpath.AgentUnit)},
		{"logs/machine.txt", false, journal("--unit=" + hostpath.MachineUnit)},
		{"logs/kernel.txt", false, journal("_TRANSPORT=kernel")},
		{"logs/host-errors.txt", false, journal("--priority=err", "--lines=300")},
		{"logs/kubelet.txt", false, inMachine("--unit=" + node.KubeletUnit)},
		{"logs/containerd.txt", false, inMachine("--unit=" + node.ContainerdUnit)},
		{"logs/coredns.txt", false, inMachine("--unit=" + node.CoreDNSUnit)},
		{"logs/machine-systemd.txt", false, inMachine("--lines=500", "_PID=1", "+", "_SYSTEMD_UNIT="+node.SetupUnit)},
		{"host/boots.txt", false, []string{"journalctl", "--no-pager", "--list-boots"}},
		{"host/units.txt", false, []string{"systemctl", "--no-pager", "list-units", "--all", "berth*"}},
		{"host/failed-units.txt", false, []string{"systemctl", "--no-pager", "--failed"}},
		{"host/load.txt", false, []string{"head", "--lines=60", "/proc/uptime", "/proc/loadavg", "/proc/meminfo", "/proc/pressure/cpu", "/proc/pressure/io", "/proc/pressure/memory"}},
		{"host/processes.txt", false, []string{"ps", "-eo", "pid,ppid,stat,rss,time,comm"}},
		{"host/disks.txt", false, []string{"df", "--local", "--output"}},
		{"host/addresses.txt", false, []string{"ip", "-details", "address"}},
		{"host/routes.txt", false, []string{"ip", "route", "show", "table", "all"}},
		{"host/resolv.conf", false, []string{"cat", "/etc/resolv.conf"}},
		{"machine/failed-units.txt", true, []string{"systemctl", "--no-pager", "--failed"}},
		{"machine/containers.txt", true, []string{"ctr", "--namespace=k8s.io", "tasks", "list"}},
		{"machine/cni.txt", true, []string{"ls", "-l", node.CNIConfigDir}},
		{"machine/nftables.txt", true, []string{"nft", "list", "tables"}},
	}
	machine, findErr := nspawn.Find(ctx, hostpath.MachineUnit)
	files := make([]support.File, len(looks))
	var all errgroup.Group
	all.SetLimit(4)
	for i, look := range looks {
		files[i].Name = look.name
		if look.inside && findErr != nil {
			files[i].Text = findErr.Error() + "\n"
			continue
		}
		all.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, lookTimeout)
			defer cancel()
			cmd := exec.CommandContext(ctx, look.args[0], look.args[1:]...)
			if look.inside {
				cmd = machine.Command(ctx, look.args...)
			}
			files[i].Text = outputOf(ctx, cmd, look.args)
			return nil
		})
	}
	_ = all.Wait() // A failure is part of a file's text.
	return files
}

// outputOf does not wait for a process that the kernel will not let end.
func outputOf(ctx context.Context, cmd *exec.Cmd, args []string) string {
	done := make(chan string, 1)
	go func() {
		out := tail{keep: support.MaxFile}
		cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &out, &out, time.Second
		if err := cmd.Run(); err != nil {
			fmt.Fprintf(&out, "[%s: %v]\n", strings.Join(args, " "), err)
		}
		done <- out.String()
	}()
	select {
	case text := <-done:
		return text
	case <-ctx.Done():
		return fmt.Sprintf("[%s: no answer in %s]\n", strings.Join(args, " "), lookTimeout)
	}
}
