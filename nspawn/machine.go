package nspawn

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/berth-project/berth/internal/systemd"
)

// ErrNotRunning says that there is no machine to enter.
var ErrNotRunning = errors.New("the machine is not running")

// Machine is one boot of the machine.
type Machine struct {
	// BootID is new at each start, and is what the kubelet reports on its Node.
	BootID string
	// init is the machine's PID 1, by its number on the host.
	init int
}

// Find returns the machine that a unit runs.
func Find(ctx context.Context, unit string) (*Machine, error) {
	state, err := systemd.Unit(unit).State(ctx)
	if err != nil {
		return nil, err
	}
	if state.MainPID == 0 {
		return nil, ErrNotRunning
	}
	processes, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	for _, p := range processes {
		if pid, err := strconv.Atoi(p.Name()); err == nil && isInit(pid, state.MainPID) {
			m := &Machine{init: pid}
			if m.BootID = m.readBootID(); m.BootID != "" {
				return m, nil
			}
		}
	}
	return nil, ErrNotRunning
}

// isInit reports whether a process is nspawn's child, and has become the systemd of a new PID namespace.
func isInit(pid, nspawn int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil || !bytes.Contains(status, fmt.Appendf(nil, "\nPPid:\t%d\n", nspawn)) {
		return false
	}
	_, err = os.Stat(fmt.Sprintf("/proc/%d/root/run/systemd/private", pid))
	return err == nil && bytes.Contains(status, []byte("\t1\nNSpgid:"))
}

func (m *Machine) readBootID() string {
	raw, _ := os.ReadFile(m.Path("/proc/sys/kernel/random/boot_id"))
	return strings.TrimSpace(string(raw))
}

// Alive reports whether this boot is still running. It costs one small read.
func (m *Machine) Alive() bool { return m != nil && m.readBootID() == m.BootID }

// Path is where the host finds a path of the machine that has no absolute links in it.
func (m *Machine) Path(path string) string {
	return filepath.Join("/proc", strconv.Itoa(m.init), "root", path)
}

// Command prepares a command that runs in the machine as root.
func (m *Machine) Command(ctx context.Context, args ...string) *exec.Cmd {
	return m.command(ctx, []string{"--all"}, args)
}

// Rehearsal prepares a command that has the machine's files, and a network of its own in which it can listen on any
// address and reach none. The end of ctx kills it.
func (m *Machine) Rehearsal(ctx context.Context, args ...string) *exec.Cmd {
	const anyAddress = `for v in 4 6; do (echo 1 >/proc/sys/net/ipv$v/ip_nonlocal_bind) 2>/dev/null; done; exec "$@"`
	cmd := m.command(ctx, []string{"--mount", "--pid", "--uts"}, append([]string{"/bin/sh", "-c", anyAddress, "berth"}, args...))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

func (m *Machine) command(ctx context.Context, namespaces, args []string) *exec.Cmd {
	enter := slices.Concat(namespaces, []string{"--target", strconv.Itoa(m.init), "--root", "--wd", "--no-fork", "--"})
	// A shutdown stops every process for a moment. nsenter would stop itself in turn and never reap its child, which keeps
	// the machine from ending. This shell is outside the machine's PID namespace, so it must not run a builtin.
	enter = append(enter, "/bin/sh", "-c", `(exec "$@"); exit`, "berth")
	cmd := exec.CommandContext(ctx, "nsenter", append(enter, args...)...)
	cmd.Env = []string{"PATH=" + searchPath, "HOME=/root", "LANG=C.UTF-8"}
	return cmd
}

// Output runs a program in the machine, and returns what it prints.
func (m *Machine) Output(ctx context.Context, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := m.Command(ctx, append([]string{program}, args...)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s in the machine: %w", strings.Join(append([]string{program}, args[:min(len(args), 1)]...), " "), withOutput(err, stderr.String()))
	}
	return string(out), nil
}

// systemctl runs inside, because the machine's systemd turns away a caller from another PID namespace.
func (m *Machine) systemctl(ctx context.Context, args ...string) (string, error) {
	return m.Output(ctx, "systemctl", args...)
}

// RestartUnit queues a restart of one of the machine's units.
func (m *Machine) RestartUnit(ctx context.Context, unit string) error {
	_, err := m.systemctl(ctx, "restart", "--no-block", unit)
	return err
}

// ReloadUnit has one of the machine's units read its configuration again.
func (m *Machine) ReloadUnit(ctx context.Context, unit string) error {
	_, err := m.systemctl(ctx, "reload-or-restart", unit)
	return err
}

// KillUnit kills a unit that would not heed a request to end. Its own settings say whether it starts again.
func (m *Machine) KillUnit(ctx context.Context, unit string) error {
	_, err := m.systemctl(ctx, "kill", "--signal=KILL", unit)
	return err
}

// Started returns when a unit last started, or zero if it is not running. It costs no process.
func (m *Machine) Started(unit string) time.Time {
	info, err := os.Lstat(m.Path("/run/systemd/units/invocation:" + unit))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// Unit is the state of one of the machine's services.
type Unit struct {
	Name string
	// Crashed says that it has failed, or keeps ending and being started again.
	Crashed bool
	// Stopped says that it neither runs nor is about to.
	Stopped bool
	// Changing says that a start, stop or restart is queued or under way.
	Changing bool
}

// Units reads the state of services, in the order given.
func (m *Machine) Units(ctx context.Context, names ...string) ([]Unit, error) {
	out, err := m.systemctl(ctx, append([]string{"show", "--property=Id,SubState,NRestarts,Job"}, names...)...)
	if err != nil {
		return nil, err
	}
	var units []Unit
	for block := range strings.SplitSeq(strings.TrimSpace(out), "\n\n") {
		property := func(name string) string {
			_, rest, _ := strings.Cut("\n"+block, "\n"+name+"=")
			value, _, _ := strings.Cut(rest, "\n")
			return value
		}
		state := property("SubState")
		units = append(units, Unit{
			Name:     property("Id"),
			Crashed:  state == "failed" || (strings.HasPrefix(state, "auto-restart") && property("NRestarts") != "0"),
			Stopped:  state == "dead" && property("Job") == "",
			Changing: property("Job") != "",
		})
	}
	return units, nil
}
