package agent

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/berth-project/berth/internal/hostpath"
)

// mark is a file among the runtime files that says what a unit still needs because another has changed.
type mark string

// stale marks a unit that has yet to be restarted.
func stale(unit string) mark { return mark(filepath.Join(hostpath.MachineRuntime, unit+".stale")) }

// outdated marks a unit that has yet to be reloaded.
func outdated(unit string) mark {
	return mark(filepath.Join(hostpath.MachineRuntime, unit+".outdated"))
}

func (m mark) set() error {
	if err := os.WriteFile(string(m), nil, 0o644); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil // The machine has not started in this boot.
}

func (m mark) isSet() bool {
	_, err := os.Stat(string(m))
	return err == nil
}

func (m mark) clear() error { return os.Remove(string(m)) }
