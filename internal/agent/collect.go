package agent

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path"
	"path/filepath"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/image"
	"github.com/berth-project/berth/internal/operation"
)

// slotImage records what a slot was filled with, also once no commit names it.
func slotImage(state hostpath.State, slot string) durable.State[image.Image] {
	return durable.State[image.Image]{Path: filepath.Join(state.Slots(), slot, "image.json"), Format: 1}
}

// collectWhenDue runs once for each agent and after each NodeRepave.
func (d *daemon) collectWhenDue(ctx context.Context) {
	known, j := d.drift.report, d.operations.journal
	if d.collected || known == nil || j.Current != nil || d.trial != nil || d.machine.stock.pull != nil || d.machine.updating() || !d.machine.served() {
		return
	}
	d.dropLeftovers()
	// What an update that will be tried again has fetched so far is spared, or a slow link would never get to the end.
	last, _ := j.lastRepave()
	if known.Condition.Status == metav1.ConditionFalse || last.Reason == operation.ReasonRejected || last.Reason == operation.ReasonRolledBack {
		d.collected = d.collectLayers(ctx)
	}
}

// dropLeftovers deletes the checkpoint, and the kubelets that do not run. No update may be staged or on probation.
func (d *daemon) dropLeftovers() {
	err := os.RemoveAll(d.state.Checkpoint())
	kubelets, _ := os.ReadDir(d.state.Kubelets())
	for _, k := range kubelets {
		if k.Name() != path.Base(d.machine.committed.Spec.KubeletDir) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(d.state.Kubelets(), k.Name())))
		}
	}
	if err != nil {
		slog.Warn("not all that an update has left was deleted", "error", err)
	}
}

// collectLayers deletes those that neither slot needs. It is not done if a pull was in the way.
func (d *daemon) collectLayers(ctx context.Context) (done bool) {
	switch freed, err := collectAround(ctx, d.state, d.machine.committed); {
	case errors.Is(err, image.ErrBusy):
		return false
	case err != nil:
		slog.Warn("not all unused layers were deleted", "error", err)
	case freed > 0:
		slog.Info("deleted unused layers", "MB", freed/1e6)
	}
	return true
}

func collectAround(ctx context.Context, state hostpath.State, c *commit) (freed int64, err error) {
	keep := append([]image.Image{c.Image}, c.Modules...)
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
