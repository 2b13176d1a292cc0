package ledger

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/erase"
	"github.com/berth-project/berth/internal/network"
	"github.com/berth-project/berth/internal/sysctl"
)

// Undo makes the thing as it was. If that is not Berth's to do, it returns a sentence that says why. It can be
// repeated, and does nothing for a change that was never made. Undo a ledger's entries newest first.
func (e Entry) Undo(ctx context.Context) (left string, err error) {
	if !e.Pending() {
		return "", nil
	}
	switch e.Kind {
	case KindFile:
		return e.undoFile(ctx)
	case KindFolder:
		return "", erase.IfEmpty(e.Name)
	case KindLink:
		return "", network.DeleteLink(e.Name)
	case KindTable:
		return "", network.DeleteTable(e.Name)
	case KindRoutes:
		return "", network.SetRoutes(nil)
	case KindSysctl:
		return e.undoSysctl(), nil
	case KindModule:
		if unix.DeleteModule(e.Name, unix.O_NONBLOCK) != nil {
			return fmt.Sprintf("The kernel module %s is in use, and stays loaded until the host reboots.", e.Name), nil
		}
		return "", nil
	}
	return fmt.Sprintf("The %s %s was changed by a later version of Berth, and this one cannot undo that.", e.Kind, e.Name), nil
}

// Pending is false for a setting or a module that is known to be as it was, or that a reboot has seen to.
func (e Entry) Pending() bool {
	switch e.Kind {
	case KindSysctl:
		now, err := sysctl.Get(e.Name)
		return e.Boot == bootID() && err == nil && now != e.WasValue
	case KindModule:
		_, err := os.Stat(filepath.Join("/sys/module", e.Name, "initstate"))
		return e.Boot == bootID() && err == nil
	default:
		return true
	}
}

func (e Entry) undoSysctl() (left string) {
	now, _ := sysctl.Get(e.Name)
	if file := askedFor(e.Name, now); file != "" {
		return fmt.Sprintf("The setting %s stays %s, because %s asks for that.", e.Name, now, file)
	}
	if len(e.Made) > 0 && !slices.Contains(e.Made, now) {
		return fmt.Sprintf("The setting %s stays %s, because someone else has changed it; it was %s.", e.Name, now, e.WasValue)
	}
	if err := sysctl.Set(e.Name, e.WasValue); err != nil {
		return fmt.Sprintf("The setting %s could not be put back to %s: %v.", e.Name, e.WasValue, err)
	}
	return ""
}

// askedFor names a file in which the owner gives a setting this value. That shows a wish that the value alone cannot,
// when it is the same as Berth's.
func askedFor(key, value string) (file string) {
	files, _ := filepath.Glob("/etc/sysctl.d/*.conf")
	volatile, _ := filepath.Glob("/run/sysctl.d/*.conf")
	for _, file := range slices.Concat(files, volatile, []string{"/etc/sysctl.conf", "/etc/ufw/sysctl.conf"}) {
		text, _ := os.ReadFile(file)
		for line := range strings.Lines(string(text)) {
			name, wish, _ := strings.Cut(line, "=")
			name = strings.ReplaceAll(strings.Trim(name, " \t-"), ".", "/")
			if name == strings.ReplaceAll(key, ".", "/") && strings.TrimSpace(wish) == value {
				return file
			}
		}
	}
	return ""
}

func (e Entry) undoFile(ctx context.Context) (left string, err error) {
	now, err := fingerprint(e.Name)
	switch {
	case err != nil:
		return "", err
	case e.WasFile != nil && now == ofData(e.WasFile.Data) && !slices.Contains(e.Made, now),
		e.WasValue != "" && now == ofLink(e.WasValue):
		return "", nil
	case now != "" && !slices.Contains(e.Made, now):
		return e.Name + " has been changed since Berth wrote it.", nil
	case now != "" && e.WasFile != nil:
		return "", durable.WriteFile(e.Name, e.WasFile.Data, e.WasFile.Mode)
	case now != "" && e.WasValue != "":
		return "", durable.Symlink(e.WasValue, e.Name)
	}
	spared, err := erase.Paths(ctx, e.Name)
	if len(spared) > 0 {
		return spared[0], err
	}
	if err == nil && now != "" {
		err = durable.SyncDir(filepath.Dir(e.Name))
	}
	return "", err
}

// fingerprint says what is at path, in the form of Entry.Made. It is empty if nothing is.
func fingerprint(path string) (string, error) {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR):
		return "", nil
	case err != nil:
		return "", err
	case info.Mode().IsRegular():
		data, err := os.ReadFile(path)
		return ofData(data), err
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(path)
		return ofLink(target), err
	}
	return info.Mode().Type().String(), nil
}

// FileEntry stands in for the lost record of a file that Berth made with this content.
func FileEntry(path string, data []byte) Entry {
	return Entry{Kind: KindFile, Name: path, Made: []string{ofData(data)}}
}

// LinkEntry stands in for the lost record of a symbolic link that Berth made.
func LinkEntry(target, path string) Entry {
	return Entry{Kind: KindFile, Name: path, Made: []string{ofLink(target)}}
}
