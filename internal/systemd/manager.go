package systemd

import (
	"context"
	"fmt"

	"github.com/coreos/go-systemd/v22/dbus"
)

// Reboot queues an orderly reboot of the host, as `systemctl reboot` does.
func Reboot(ctx context.Context) error {
	return call(ctx, func(c *dbus.Conn) error {
		if _, err := c.StartUnitContext(ctx, "reboot.target", "replace-irreversibly", nil); err != nil {
			return fmt.Errorf("asking systemd to reboot: %w", err)
		}
		return nil
	})
}

// Reload makes systemd read its unit files again. It restarts nothing.
func Reload(ctx context.Context) error {
	return call(ctx, func(c *dbus.Conn) error { return c.ReloadContext(ctx) })
}
