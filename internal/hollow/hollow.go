// Package hollow runs real agents on simulated hosts, thousands in one process. Each enrols with a key file of its own,
// and has its own credentials, watches and journal. Only the host and the kubelet are made up.
package hollow

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/berth-project/berth/internal/agent"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/platform"
)

// Key is both a label and a taint of each hollow Node. The taint keeps real workloads away.
const Key = "berth.unbounded-cloud.io/hollow"

// Fleet says how many machines there are, and how they behave.
type Fleet struct {
	Controller config.Controller
	Token      string
	Count      int
	// Prefix and a number from First on make a machine's name.
	Prefix string
	First  int
	// StateDir gets a folder for each machine.
	StateDir string
	// PerSecond is how many are switched on each second, or 0 for all at once.
	PerSecond float64

	Capacity corev1.ResourceList
	// Heartbeat is the time between two renewals of a Node's lease.
	Heartbeat time.Duration
	// Pods makes the kubelets call their pods running, and end those that are deleted.
	Pods bool

	// Each delay varies by a quarter either way.
	PullDelay, StartDelay, RebootDelay time.Duration
	// PullFailures is the share of pulls that break off, and UpdateFailures that of updates whose kubelet keeps crashing.
	PullFailures, UpdateFailures float64
	// BadImage picks the images with which that always happens. It may be nil.
	BadImage *regexp.Regexp
}

// Run runs the machines until ctx ends, or all have been reset.
func (f *Fleet) Run(ctx context.Context) error {
	limit := rate.NewLimiter(rate.Inf, 1)
	if f.PerSecond > 0 {
		limit.SetLimit(rate.Limit(f.PerSecond))
	}
	machines, ctx := errgroup.WithContext(ctx)
	for i := 0; i < f.Count && limit.Wait(ctx) == nil; i++ {
		b := &box{name: fmt.Sprintf("%s%04d", f.Prefix, f.First+i), number: f.First + i, broken: map[string]bool{}}
		machines.Go(func() error {
			if err := f.runMachine(ctx, b); err != nil {
				return fmt.Errorf("%s: %w", b.name, err)
			}
			return nil
		})
	}
	return machines.Wait()
}

// box is what outlasts a host's reboots.
type box struct {
	name   string
	number int
	// broken holds the slots whose kubelet crashes.
	broken map[string]bool
	// starts counts those of its machine.
	starts int
}

// runMachine is a host's power supply.
func (f *Fleet) runMachine(ctx context.Context, b *box) error {
	cfg := config.New()
	cfg.Name, cfg.StateDir, cfg.Controller, cfg.Identity.KeyFile = b.name, filepath.Join(f.StateDir, b.name), f.Controller, true
	state := cfg.State()
	if err := f.prepare(state); err != nil {
		return err
	}
	for ctx.Err() == nil {
		power, cut := context.WithCancel(ctx)
		h := &host{Fleet: f, box: b, bootID: string(uuid.NewUUID()), state: state, power: power, cut: cut}
		reset, err := agent.Simulate(power, cfg, platform.Host{OS: h, Builder: h, Unit: h})
		cut()
		if err = errors.Join(err, h.Stop(ctx)); reset {
			return errors.Join(err, os.RemoveAll(cfg.StateDir))
		} else if err != nil {
			return err
		}
		_ = pause(ctx, f.RebootDelay) // The loop ends with ctx.
	}
	return nil
}

func (f *Fleet) prepare(state hostpath.State) error {
	if err := os.MkdirAll(state.Root(), 0o700); err != nil {
		return err
	}
	if _, err := os.Stat(state.Credential()); !errors.Is(err, fs.ErrNotExist) || f.Token == "" {
		return nil //nolint:nilerr // It has joined before, or waits for approval.
	}
	return durable.WriteFile(state.JoinToken(), []byte(f.Token), 0o600)
}
