// Package kmod loads kernel modules out of images, and unloads them. Each change to the kernel is first recorded in a
// file that, like the change, lasts until the host reboots.
package kmod

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/lockfile"
	"github.com/berth-project/berth/internal/node"
)

// Module is a build whose image is in the store.
type Module struct {
	node.ModuleBuild
	Digest string
	// Open calls use with the image mounted at root.
	Open func(use func(root string) error) error
}

// Key changes with all that takes a reload.
func (m Module) Key() string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q", [][]string{{m.Name, m.Kernel, m.Digest, m.Dir, m.Firmware}, m.Load, m.Parameters, m.Remove})))
}

// Record is what has been done for a Module in this boot.
type Record struct {
	Name string `json:"name"`
	Key  string `json:"key"`
	// Inserted are the image's modules, and Removed the host's, each in order.
	Inserted []string `json:"inserted,omitempty"`
	Removed  []string `json:"removed,omitempty"`
	Firmware []string `json:"firmware,omitempty"`
	// Done says that all was loaded. Failure says why not, or why it could not be unloaded.
	Done    bool   `json:"done,omitempty"`
	Failure string `json:"failure,omitempty"`
}

func (r *Record) intact() bool {
	return !slices.ContainsFunc(r.Inserted, func(name string) bool { return !present(name) })
}

var recordFile = durable.State[[]*Record]{Path: hostpath.Modules, Format: 1}

// Records lists them in the order of loading.
func Records() ([]*Record, error) {
	records, err := recordFile.Load()
	if records == nil {
		return nil, err
	}
	return *records, nil
}

type loader struct {
	state   hostpath.State
	records []*Record
}

func (l *loader) save() error { return recordFile.Save(&l.records) }

func change(ctx context.Context, state hostpath.State, do func(*loader)) error {
	lock, err := lockfile.Acquire(ctx, hostpath.ModulesLock)
	if err != nil {
		return err
	}
	defer lock.Close()
	l := &loader{state: state}
	if l.records, err = Records(); err != nil {
		return err
	}
	do(l)
	return errors.Join(l.save(), l.withdrawFirmware())
}

// Replace makes these the loaded modules, and is for a stopped machine. What became of each is in the Records.
func Replace(ctx context.Context, state hostpath.State, wanted []Module) error {
	if _, err := os.Stat(hostpath.Modules); err != nil && len(wanted) == 0 {
		return nil //nolint:nilerr // Nothing has been loaded, and nothing is to be.
	}
	return change(ctx, state, func(l *loader) {
		// Later modules may depend on the first that has to go.
		first := slices.IndexFunc(l.records, func(r *Record) bool {
			return (len(r.Inserted) > 0 || len(r.Removed) > 0) && !slices.ContainsFunc(wanted, func(m Module) bool { return m.Key() == r.Key })
		})
		for i := len(l.records) - 1; i >= 0; i-- {
			if r := l.records[i]; (first >= 0 && i >= first) || !r.Done || !r.intact() {
				l.drop(ctx, r)
			}
		}
		l.loadAll(ctx, wanted)
	})
}

// Add loads those of these modules that have no record yet, unless that would take a driver from under running pods.
func Add(ctx context.Context, state hostpath.State, wanted []Module) error {
	wanted = slices.DeleteFunc(slices.Clone(wanted), func(m Module) bool { return slices.ContainsFunc(m.Remove, present) })
	return change(ctx, state, func(l *loader) { l.loadAll(ctx, wanted) })
}

// UnloadAll returns a sentence for each module that stays.
func UnloadAll(ctx context.Context, state hostpath.State) (left []string, err error) {
	if err := Replace(ctx, state, nil); err != nil {
		return nil, err
	}
	records, err := Records()
	for _, r := range records {
		left = append(left, fmt.Sprintf("The kernel module %s is not undone until the host reboots: %s.", r.Name, r.Failure))
	}
	return left, err
}

// drop undoes a record, and forgets it if that works.
func (l *loader) drop(ctx context.Context, r *Record) {
	if err := undo(ctx, r); err != nil {
		slog.Warn("a kernel module was not unloaded", "module", r.Name, "error", err)
		r.Failure = err.Error()
		return
	}
	l.records = slices.DeleteFunc(l.records, func(other *Record) bool { return other == r })
}

func undo(ctx context.Context, r *Record) error {
	for _, name := range slices.Backward(r.Inserted) {
		if err := remove(name); err != nil {
			return err
		}
		r.Inserted, r.Done = r.Inserted[:len(r.Inserted)-1], false
	}
	for _, name := range slices.Backward(r.Removed) {
		// It may be the driver of the host's only network card.
		if err := probe(context.WithoutCancel(ctx), name); err != nil {
			return fmt.Errorf("the host's own %s did not come back: %w", name, err)
		}
		r.Removed = r.Removed[:len(r.Removed)-1]
	}
	r.Firmware = nil
	return nil
}

func (l *loader) loadAll(ctx context.Context, wanted []Module) {
	for _, m := range wanted {
		i := slices.IndexFunc(l.records, func(r *Record) bool { return r.Name == m.Name })
		if i < 0 {
			i, l.records = len(l.records), append(l.records, &Record{Name: m.Name, Key: m.Key()})
		}
		r := l.records[i]
		// Another build that could not be unloaded stays, and a failure stands until the machine's next start.
		if r.Key != m.Key() && len(r.Inserted) == 0 {
			r.Key, r.Failure = m.Key(), ""
		}
		if r.Key != m.Key() || (r.Failure != "" && !r.Done && len(r.Inserted) == 0) {
			continue
		}
		if r.Failure = ""; r.Done {
			continue
		}
		err := l.guard(m, func() error { return m.Open(func(root string) error { return l.load(ctx, r, m.ModuleBuild, root) }) })
		if r.Done = err == nil; r.Done {
			slog.Info("loaded a kernel module", "module", m.Name, "image", m.Image)
			continue
		}
		slog.Warn("a kernel module was not loaded", "module", m.Name, "error", err)
		r.Failure = errors.Join(err, undo(ctx, r)).Error()
	}
}

func (l *loader) load(ctx context.Context, r *Record, b node.ModuleBuild, root string) error {
	objects, err := plan(ctx, b, root)
	if err != nil {
		return err
	}
	if err := l.offerFirmware(r, b, root); err != nil {
		return err
	}
	for _, name := range b.Remove {
		if _, loaded := Loaded(name); !loaded || slices.Contains(r.Inserted, name) {
			continue
		}
		r.Removed = append(r.Removed, name)
		if err := l.save(); err != nil {
			return err
		}
		if err := remove(name); err != nil {
			return fmt.Errorf("the host's own module %w", err)
		}
	}
	for _, o := range objects {
		switch ours := slices.ContainsFunc(l.records, func(r *Record) bool { return slices.Contains(r.Inserted, o.name) }); {
		case o.file == "":
			if !present(o.name) {
				err = probe(ctx, o.name)
			}
		case present(o.name) && !ours:
			err = fmt.Errorf("the host has its own %s loaded or built in; list it in inTreeModulesToRemove", o.name)
		case present(o.name):
			if _, started := Loaded(o.name); !started {
				err = fmt.Errorf("%s is stuck in its start; reboot the host", o.name)
			}
		default:
			var parameters []string
			if o.name == b.Load[len(b.Load)-1] {
				parameters = b.Parameters
			}
			r.Inserted = append(r.Inserted, o.name)
			if err = l.save(); err == nil {
				err = insert(ctx, o, b.Kernel, parameters)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
