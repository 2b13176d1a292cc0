package nspawn

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// powerOffSignal is SIGRTMIN+4, at which systemd starts poweroff.target.
const powerOffSignal = syscall.Signal(38)

// StopUnit stops one of the machine's units, and waits for it. The stop goes on if ctx ends first.
func (m *Machine) StopUnit(ctx context.Context, unit string) error {
	_, err := m.systemctl(ctx, "stop", unit)
	return err
}

// KillUnits kills every process of the machine's units that match a pattern.
func (m *Machine) KillUnits(ctx context.Context, pattern string) error {
	_, err := m.systemctl(ctx, "kill", "--signal=KILL", pattern)
	return err
}

// ReviveUnit replaces the main process of a service that is dead or hung. It does not wait for the new one.
func (m *Machine) ReviveUnit(ctx context.Context, unit string) error {
	// This fails if there is no such process. The option's newer spelling, --kill-whom, needs systemd 252.
	_, _ = m.systemctl(ctx, "kill", "--signal=KILL", "--kill-who=main", unit)
	return m.RestartUnit(ctx, unit)
}

// PowerOff has the machine's systemd shut down, and waits until the machine is gone.
func (m *Machine) PowerOff(ctx context.Context) error { return m.end(ctx, powerOffSignal) }

// Kill ends every process in the machine, and waits until they are gone.
func (m *Machine) Kill(ctx context.Context) error { return m.end(ctx, syscall.SIGKILL) }

func (m *Machine) end(ctx context.Context, signal syscall.Signal) error {
	// The handle is taken before the check, so that it cannot be that of a later process with the same number.
	process, err := os.FindProcess(m.init)
	if err != nil {
		return err
	}
	defer func() { _ = process.Release() }()
	if !m.Alive() {
		return nil
	}
	return signalAndWait(ctx, signal, func(s syscall.Signal) error { return process.Signal(s) })
}

// Terminate sends SIGTERM to a process, by its number in the machine, and waits until it is gone. A process outside
// the unit has only inherited the number, and is left alone.
func (m *Machine) Terminate(ctx context.Context, unit string, pid int) error {
	// An open folder of /proc is a handle on the process, in whichever PID namespace.
	dir, err := os.Open(m.Path("/proc/" + strconv.Itoa(pid)))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	if groups, _ := os.ReadFile(dir.Name() + "/cgroup"); !strings.Contains(string(groups), "/"+unit) {
		return nil
	}
	return signalAndWait(ctx, syscall.SIGTERM, func(s syscall.Signal) error { return unix.PidfdSendSignal(int(dir.Fd()), s, nil, 0) })
}

func signalAndWait(ctx context.Context, signal syscall.Signal, send func(syscall.Signal) error) error {
	err := send(signal)
	for ; err == nil; err = send(0) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(20 * time.Millisecond):
		}
	}
	if errors.Is(err, os.ErrProcessDone) || errors.Is(err, unix.ESRCH) {
		return nil
	}
	return fmt.Errorf("sending signal %d: %w", signal, err)
}

// RunSelf runs this program in the machine, with its log going where ours does. The copy that the machine was booted
// with may be of another version. Nothing but that process waits for whatever it gets stuck on.
func (m *Machine) RunSelf(ctx context.Context, args ...string) error {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	cmd := m.Command(ctx, append([]string{"/proc/self/fd/3"}, args...)...)
	cmd.ExtraFiles, cmd.Stderr = []*os.File{self}, os.Stderr
	return cmd.Run()
}
