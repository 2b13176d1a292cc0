// Package systemd asks the host's systemd about units, and starts and stops them.
//
// Each call has its own connection to systemd's private socket, so nothing depends on the D-Bus daemon, and nothing
// goes stale when systemd is upgraded.
package systemd

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"syscall"

	"github.com/coreos/go-systemd/v22/dbus"
)

func call(ctx context.Context, do func(*dbus.Conn) error) error {
	conn, err := dbus.NewSystemdConnectionContext(ctx)
	if err != nil {
		return fmt.Errorf("reaching systemd: %w", err)
	}
	defer conn.Close()
	return do(conn)
}

// Version returns systemd's major version.
func Version(ctx context.Context) (version int, err error) {
	err = call(ctx, func(c *dbus.Conn) error {
		text, err := c.GetManagerProperty("Version")
		if err != nil {
			return err
		}
		numbers := strings.FieldsFunc(text, func(r rune) bool { return r < '0' || r > '9' })
		if len(numbers) == 0 {
			return fmt.Errorf("systemd gives its version as %s", text)
		}
		version, err = strconv.Atoi(numbers[0])
		return err
	})
	return version, err
}

// Unit is the name of a service.
type Unit string

// State is a unit's state.
type State struct {
	// Active is systemd's ActiveState: active, inactive, failed, activating or deactivating.
	Active  string
	MainPID int
	// Looping says that it has ended more than once, and that systemd is about to start it yet again.
	Looping bool
	// Restarting says that it has ended by itself and is about to be started again. Restarts counts the earlier times.
	Restarting bool
	Restarts   int
}

// Stopped reports whether the unit neither runs nor is about to.
func (s State) Stopped() bool { return s.Active == "inactive" || s.Active == "failed" }

// State reads the unit's state. A unit that does not exist is inactive.
func (u Unit) State(ctx context.Context) (state State, err error) {
	err = call(ctx, func(c *dbus.Conn) error {
		all, err := c.GetAllPropertiesContext(ctx, string(u))
		if err != nil {
			return fmt.Errorf("reading the state of %s: %w", u, err)
		}
		pid, _ := all["MainPID"].(uint32)
		restarts, _ := all["NRestarts"].(uint32)
		state.Active, _ = all["ActiveState"].(string)
		sub, _ := all["SubState"].(string)
		state.MainPID, state.Restarts, state.Restarting = int(pid), int(restarts), strings.HasPrefix(sub, "auto-restart")
		state.Looping = state.Restarting && restarts > 0
		return nil
	})
	return state, err
}

// Start queues a start and does not wait for it, which could deadlock inside a unit that this one is ordered after.
// It first makes systemd read the unit's file, if that has changed.
func (u Unit) Start(ctx context.Context) error {
	return call(ctx, func(c *dbus.Conn) error {
		unit, err := c.GetUnitPropertiesContext(ctx, string(u))
		if err != nil {
			return fmt.Errorf("reading the state of %s: %w", u, err)
		}
		if stale, _ := unit["NeedDaemonReload"].(bool); stale || unit["LoadState"] != "loaded" {
			if err := c.ReloadContext(ctx); err != nil {
				return fmt.Errorf("reloading systemd: %w", err)
			}
		}
		// This mode never cancels a stop that is under way, as during the host's shutdown.
		if _, err := c.StartUnitContext(ctx, string(u), "fail", nil); err != nil {
			return fmt.Errorf("starting %s: %w", u, err)
		}
		return nil
	})
}

// Stop returns once the unit has stopped.
func (u Unit) Stop(ctx context.Context) error {
	if state, err := u.State(ctx); err != nil || state.Stopped() {
		return err
	}
	return call(ctx, func(c *dbus.Conn) error {
		done := make(chan string, 1)
		if _, err := c.StopUnitContext(ctx, string(u), "replace", done); err != nil {
			return fmt.Errorf("stopping %s: %w", u, err)
		}
		select {
		case result := <-done:
			if result != "done" {
				return fmt.Errorf("stopping %s: systemd answered %q", u, result)
			}
			return nil
		case <-ctx.Done():
			return fmt.Errorf("stopping %s: %w", u, context.Cause(ctx))
		}
	})
}

// Forget is for units whose files were removed. It makes systemd read its files again and drop their failures, and
// queues a stop of any that still runs. It does not wait for that, so a unit may forget itself.
func Forget(ctx context.Context, units ...Unit) error {
	return call(ctx, func(c *dbus.Conn) error {
		if err := c.ReloadContext(ctx); err != nil {
			return fmt.Errorf("reloading systemd: %w", err)
		}
		for _, u := range units {
			// Both fail for a unit that systemd has already dropped.
			_ = c.ResetFailedUnitContext(ctx, string(u))
			_, _ = c.StopUnitContext(ctx, string(u), "replace", nil)
		}
		return nil
	})
}

// Signal sends a signal to the unit's main process.
func (u Unit) Signal(ctx context.Context, sig syscall.Signal) error {
	return call(ctx, func(c *dbus.Conn) error {
		return c.KillUnitWithTarget(ctx, string(u), dbus.Main, int32(sig))
	})
}
