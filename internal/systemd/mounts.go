package systemd

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/dbus"
	"github.com/coreos/go-systemd/v22/unit"
)

// AbsentMounts lists the folders at which the host wants a file system, by its fstab or an enabled unit, and has none.
// One that is mounted at its first use does not count.
func AbsentMounts(ctx context.Context) (dirs []string, err error) {
	err = call(ctx, func(c *dbus.Conn) error {
		units, err := c.ListUnitsByPatternsContext(ctx, nil, []string{"*.mount", "*.automount"})
		if err != nil {
			return fmt.Errorf("listing the host's mounts: %w", err)
		}
		for _, u := range units {
			name, isMount := strings.CutSuffix(u.Name, ".mount")
			automatic := func(o dbus.UnitStatus) bool { return o.Name == name+".automount" && o.ActiveState == "active" }
			if !isMount || u.LoadState != "loaded" || u.ActiveState == "active" || u.ActiveState == "reloading" || slices.ContainsFunc(units, automatic) {
				continue
			}
			all, err := c.GetUnitPropertiesContext(ctx, u.Name)
			if err != nil {
				return fmt.Errorf("reading the state of %s: %w", u.Name, err)
			}
			wantedBy, _ := all["WantedBy"].([]string)
			requiredBy, _ := all["RequiredBy"].([]string)
			checked, _ := all["ConditionTimestamp"].(uint64)
			// Some distributions ship mounts that a condition turns off.
			if skipped := checked > 0 && all["ConditionResult"] == false; !skipped && len(wantedBy)+len(requiredBy) > 0 {
				dirs = append(dirs, unit.UnitNamePathUnescape(name))
			}
		}
		return nil
	})
	return dirs, err
}
