package nspawn

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
)

// powerOffSignal is SIGRTMIN+4, at which systemd starts poweroff.target.
const powerOffSignal = syscall.Signal(38)

// StopUnits stops the machine's units that match a pattern, and waits for them. The stop goes on if ctx ends first.
func (m *Machine) StopUnits(ctx context.Context, pattern string) error {
	_, err := m.systemctl(ctx, "stop", pattern)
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
	for err = process.Signal(signal); err == nil; err = process.Signal(syscall.Signal(0)) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(20 * time.Millisecond):
		}
	}
	if errors.Is(err, os.ErrProcessDone) {
		return nil
	}
	return fmt.Errorf("signalling the machine's systemd: %w", err)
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
