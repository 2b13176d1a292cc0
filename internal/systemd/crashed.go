package systemd

import (
	"context"
	"fmt"
	"strings"

	"github.com/coreos/go-systemd/v22/dbus"
)

// Crashed reports whether the unit waits to be started again after a failure, rather than after an exit that it chose.
func (u Unit) Crashed(ctx context.Context) (crashed bool, err error) {
	err = call(ctx, func(c *dbus.Conn) error {
		all, err := c.GetAllPropertiesContext(ctx, string(u))
		if err != nil {
			return fmt.Errorf("reading the state of %s: %w", u, err)
		}
		sub, _ := all["SubState"].(string)
		crashed = strings.HasPrefix(sub, "auto-restart") && all["Result"] != "success"
		return nil
	})
	return crashed, err
}
