package kmod

import (
	"fmt"
	"path/filepath"

	"github.com/berth-project/berth/internal/durable"
)

// maxCrashes allows for one power cut.
const maxCrashes = 2

// guard keeps a module that brings the kernel down from doing so at every boot, before the agent could go back or
// report. It counts the loads that have begun and not ended, and after two of them skips one.
func (l *loader) guard(m Module, load func() error) error {
	file := durable.State[int]{Path: filepath.Join(l.state.ModuleLoads(), m.Key()), Format: 1}
	defer durable.Remove(file.Path) //nolint:errcheck // A count that stays costs one load at most.
	count := 0
	if earlier, _ := file.Load(); earlier != nil {
		count = *earlier
	}
	if count >= maxCrashes {
		return fmt.Errorf("the host went down %d times while it was being loaded", count)
	}
	_ = file.Save(new(count + 1)) // A full disk must not keep a driver from loading.
	return load()
}
