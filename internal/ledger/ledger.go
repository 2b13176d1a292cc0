// Package ledger changes the host outside Berth's own folders, and first records how it was.
//
// Only the first record of a thing is kept, so that a repeated change never makes Berth's own value look like the
// owner's. A record may describe a change that was then never made.
package ledger

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/sysctl"
)

// Kind is what an Entry is about.
type Kind string

// The kinds of change.
const (
	KindFile   Kind = "file"
	KindFolder Kind = "folder"
	KindSysctl Kind = "sysctl"
	KindLink   Kind = "link"
	KindModule Kind = "module"
	// KindTable is an nftables table of the family inet.
	KindTable Kind = "table"
	// KindRoutes stands for all routes of network.RouteProtocol.
	KindRoutes Kind = "routes"
)

// Entry records one thing as it was before Berth changed it. With no Was field set, it did not exist.
type Entry struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
	// WasValue is a sysctl's value, or a symbolic link's target.
	WasValue string `json:"wasValue,omitempty"`
	WasFile  *File  `json:"wasFile,omitempty"`
	// Made lists all that Berth has put there, or expects the machine to. Anything else is the owner's doing.
	Made []string `json:"made,omitempty"`
	// Boot is set for what lasts only until the host reboots. A record from an earlier boot says nothing.
	Boot string `json:"boot,omitempty"`
}

func ofData(data []byte) string   { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }
func ofLink(target string) string { return "link:" + target }

func bootID() string {
	id, _ := sysctl.Get("kernel/random/boot_id")
	return id
}

// File is a regular file that Berth replaced.
type File struct {
	Data []byte      `json:"data"`
	Mode fs.FileMode `json:"mode"`
}

// Ledger is safe to use from several processes.
type Ledger struct {
	file durable.State[[]Entry]
}

// Open returns the ledger of a state folder.
func Open(state hostpath.State) Ledger {
	return Ledger{file: durable.State[[]Entry]{Path: state.Ledger(), Format: 1}}
}

// Entries lists the records, oldest first.
func (l Ledger) Entries() ([]Entry, error) {
	entries, err := l.file.Load()
	if entries == nil {
		return nil, err
	}
	return *entries, nil
}

// Record enters changes that the caller is about to make, or to let another program make.
func (l Ledger) Record(more ...Entry) error {
	dir, err := os.Open(filepath.Dir(l.file.Path))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	entries, err := l.Entries()
	if err != nil {
		return err
	}
	boot := bootID()
	entries = slices.DeleteFunc(entries, func(e Entry) bool { return e.Boot != "" && e.Boot != boot })
	for _, e := range more {
		if e.Kind == KindSysctl || e.Kind == KindModule {
			e.Boot = boot
		}
		i := slices.IndexFunc(entries, func(old Entry) bool { return old.Kind == e.Kind && old.Name == e.Name })
		if i < 0 {
			entries = append(entries, e)
			continue
		}
		for _, made := range e.Made {
			if !slices.Contains(entries[i].Made, made) {
				entries[i].Made = append(entries[i].Made, made)
			}
		}
	}
	return l.file.Save(&entries)
}

// WriteFile writes a file.
func (l Ledger) WriteFile(path string, data []byte, perm fs.FileMode) error {
	if durable.Holds(path, data, perm) {
		return nil
	}
	if err := l.recordPath(FileEntry(path, data)); err != nil {
		return err
	}
	return durable.WriteFile(path, data, perm)
}

// Symlink makes a symbolic link.
func (l Ledger) Symlink(target, path string) error {
	if old, _ := os.Readlink(path); old == target {
		return nil
	}
	if err := l.recordPath(LinkEntry(target, path)); err != nil {
		return err
	}
	return durable.Symlink(target, path)
}

// recordPath enters a path, after those of its parents that are missing.
func (l Ledger) recordPath(entry Entry) error {
	path := entry.Name
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = nil
	case err != nil:
	case info.Mode()&fs.ModeSymlink != 0:
		entry.WasValue, err = os.Readlink(path)
	default:
		entry.WasFile = &File{Mode: info.Mode().Perm()}
		entry.WasFile.Data, err = os.ReadFile(path)
	}
	if err != nil {
		return err
	}
	entries := []Entry{entry}
	for dir := filepath.Dir(path); ; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
			return l.Record(entries...)
		}
		entries = slices.Insert(entries, 0, Entry{Kind: KindFolder, Name: dir})
	}
}

// RecordSysctls enters the present values of those of these settings that can be changed on this host.
func (l Ledger) RecordSysctls(keys ...string) error {
	var entries []Entry
	for _, key := range keys {
		if !sysctl.Writable(key) {
			continue
		}
		value, err := sysctl.Get(key)
		if err != nil {
			return err
		}
		entries = append(entries, Entry{Kind: KindSysctl, Name: key, WasValue: value})
	}
	return l.Record(entries...)
}

// ExpectSysctls enters the present values of settings, and those that they are about to be given.
func (l Ledger) ExpectSysctls(values map[string]string) error {
	var entries []Entry
	for _, key := range slices.Sorted(maps.Keys(values)) {
		// What nothing here can change will not have to be undone.
		if was, err := sysctl.Get(key); err == nil && sysctl.Writable(key) {
			entries = append(entries, Entry{Kind: KindSysctl, Name: key, WasValue: was, Made: []string{values[key]}})
		}
	}
	return l.Record(entries...)
}

// SetSysctl changes a kernel setting.
func (l Ledger) SetSysctl(key, value string) error {
	if err := l.ExpectSysctls(map[string]string{key: value}); err != nil {
		return err
	}
	return sysctl.Set(key, value)
}
