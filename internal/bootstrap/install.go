// Package bootstrap makes a host fit to be a node: it checks the host, installs the agent, and makes the kernel
// settings that Kubernetes needs. Every change outside Berth's own folders goes through the ledger.
package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/controllerlink"
	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/ledger"
	"github.com/berth-project/berth/internal/lockfile"
	"github.com/berth-project/berth/internal/selinux"
	"github.com/berth-project/berth/internal/systemd"
	"github.com/berth-project/berth/packaging/units"
)

// Install puts the agent, its configuration and its unit on the host, ready to be started. base is what goes into the
// configuration file, and effective is that with the drop-ins and the join token.
//
// It changes only what differs, and stops a running agent only then. So it can be run again at any time, and finishes
// an Install that was cut short.
func Install(ctx context.Context, base, effective config.Config) error {
	state := effective.State()
	if leaving, err := PendingReset(state); err != nil {
		return err
	} else if leaving {
		return errors.New("this host is being reset; run join again")
	}
	changes, err := pendingChanges(base, effective)
	if err != nil {
		return err
	}
	if len(changes) > 0 {
		release, err := TakeOver(ctx)
		if err != nil {
			return err
		}
		defer release()
		if err := durable.WriteFile(state.Stamp(), nil, 0o644); err != nil {
			return err
		}
		durable.Sweep(state.Binary())
	}
	// The token comes first, because the configuration that is about to be replaced may hold its only copy.
	if token := effective.Join.Token; token != "" {
		durable.Sweep(state.JoinToken())
		if err := durable.WriteFile(state.JoinToken(), []byte(token), 0o600); err != nil {
			return err
		}
	}
	for _, change := range changes {
		if err := change(); err != nil {
			return err
		}
	}
	selinux.LabelPrograms(filepath.Dir(state.Binary()))
	if err := linkCommand(state); err != nil {
		return err
	}
	return installUnit(state, hostpath.AgentUnit)
}

// pendingChanges lists the changes that the agent must be stopped for.
func pendingChanges(base, effective config.Config) (changes []func() error, err error) {
	state := effective.State()
	credential, err := controllerlink.StoredCredential(string(state))
	if err != nil {
		return nil, err
	}
	// Once the host has joined, an old copy of berth that a boot script runs again must not replace a newer agent.
	if _, err := os.Stat(state.Binary()); err != nil || credential == nil {
		self, err := os.ReadFile("/proc/self/exe")
		if err != nil {
			return nil, err
		}
		if !durable.Holds(state.Binary(), self, 0o755) {
			changes = append(changes, func() error { return durable.WriteFile(state.Binary(), self, 0o755) })
		}
	}

	// A file that already says the same keeps its comments.
	if !(config.Source{File: hostpath.ConfigFile}).Says(base) {
		text, err := base.YAML()
		if err != nil {
			return nil, err
		}
		changes = append(changes, func() error {
			// The file is Berth's own, and what it replaces may hold a token. So it stays out of the ledger.
			// The proxy's address and the providers' settings may hold passwords.
			return durable.WriteFile(hostpath.ConfigFile, text, 0o600)
		})
	}

	// The agent reads its configuration when it starts, so an edited file or drop-in calls for a restart.
	effective.Join = config.Join{}
	if running, _ := config.LastGood(state).Load(); running == nil || !running.Equal(effective) {
		changes = append(changes, func() error { return config.LastGood(state).Save(&effective) })
	}
	return changes, nil
}

// TakeOver stops the agent and takes its lock.
func TakeOver(ctx context.Context) (release func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	if err := systemd.Unit(hostpath.AgentUnit).Stop(ctx); err != nil {
		return nil, err
	}
	lock, err := lockfile.Acquire(ctx, hostpath.HostLock)
	if err != nil {
		return nil, err
	}
	return func() { lock.Close() }, nil
}

const commandLink, otherCommandLink = "/usr/local/bin/berth", "/opt/bin/berth"

// linkCommand puts berth on the PATH, unless someone else has.
func linkCommand(state hostpath.State) error {
	for _, dir := range []string{"/usr/local/bin", "/usr/local/sbin", "/usr/bin", "/usr/sbin", "/opt/bin"} {
		if _, err := os.Lstat(filepath.Join(dir, "berth")); !errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	}
	switch {
	case unix.Access("/usr/local/bin", unix.W_OK) == nil:
		return ledger.Open(state).Symlink(state.Binary(), commandLink)
	case unix.Access("/opt", unix.W_OK) == nil:
		return ledger.Open(state).Symlink(state.Binary(), otherCommandLink)
	}
	return nil
}

// UpdateUnits gives a host the units of this version, for their next start.
func UpdateUnits(ctx context.Context, state hostpath.State) error {
	for _, name := range []string{hostpath.AgentUnit, hostpath.MachineUnit} {
		if exists(enablingLink(name)) {
			if err := installUnit(state, name); err != nil {
				return err
			}
		}
	}
	return systemd.Reload(ctx)
}

// installUnit writes a unit and enables it. It makes the link itself, because systemd would not sync it.
func installUnit(state hostpath.State, name string) error {
	text, err := units.Render(name, state)
	if err != nil {
		return err
	}
	book, path := ledger.Open(state), filepath.Join(hostpath.UnitDir, name)
	if err := book.WriteFile(path, text, 0o644); err != nil {
		return fmt.Errorf("installing %s: %w", name, err)
	}
	return book.Symlink(path, enablingLink(name))
}

func enablingLink(unit string) string {
	return filepath.Join(hostpath.UnitDir, "multi-user.target.wants", unit)
}
