package agent

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path"
	"path/filepath"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/image"
	"github.com/berth-project/berth/internal/operation"
)

// slotImage records what a slot was filled with, also once no commit names it.
func slotImage(state hostpath.State, slot string) durable.State[image.Image] {
	return durable.State[image.Image]{Path: filepath.Join(state.Slots(), slot, "image.json"), Format: 1}
}

// collectWhenDue runs once for each agent and after each NodeRepave. It spares what an update that will be tried again
// has fetched so far, or a slow link would never get to the end.
func (d *daemon) collectWhenDue(ctx context.Context) {
	known, j := d.drift.report, d.operations.journal
	if d.collected || known == nil || j.Current != nil || d.trial != nil || d.machine.updating() || !d.machine.served() {
		return
	}
	last, _ := j.lastRepave()
	if known.Pending == nil || last.Reason == operation.ReasonRejected || last.Reason == operation.ReasonRolledBack {
		d.collected = d.collect(ctx)
	}
}

// collect deletes what neither slot needs. No update may be on probation. It is not done if a pull was in the way.
func (d *daemon) collect(ctx context.Context) (done bool) {
	freed, err := collectLayers(ctx, d.state, d.machine.committed)
	if errors.Is(err, image.ErrBusy) {
		return false
	}
	kubelets, _ := os.ReadDir(d.state.Kubelets())
	for _, k := range kubelets {
		if k.Name() != path.Base(d.machine.committed.Spec.KubeletDir) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(d.state.Kubelets(), k.Name())))
		}
	}
	if err = errors.Join(err, os.RemoveAll(d.state.Checkpoint())); err != nil {
		slog.Warn("not all that is unused was deleted", "error", err)
	}
	if freed > 0 {
		slog.Info("deleted unused layers", "MB", freed/1e6)
	}
	return true
}

func collectLayers(ctx context.Context, state hostpath.State, c *commit) (freed int64, err error) {
	keep := []image.Image{c.Image}
	idle, err := slotImage(state, idleSlot(c)).Load()
	if err != nil {
		return 0, err
	}
	if idle != nil {
		keep = append(keep, *idle)
	}
	store, err := image.Open(state.Store())
	if err != nil {
		return 0, err
	}
	return store.Collect(ctx, keep)
}
