package agent

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/berth-project/berth/internal/image"
	"github.com/berth-project/berth/internal/kmod"
	"github.com/berth-project/berth/internal/node"
)

// restockPause is how long a pull that has failed is left alone. For the running kernel the first pauses are shorter.
const restockPause = 15 * time.Minute

// moduleStock keeps in the store the modules for the kernels that the host runs or may boot next, so that it needs no
// registry after an update of its OS.
type moduleStock struct {
	// pull is nil unless one is under way.
	pull *modulePull
	// retryAt holds the references that have failed.
	retryAt map[string]time.Time
	// err is why the running kernel lacks an image.
	err      error
	failures int
}

// modulePull runs beside the loop. Its image and err may be read once done is closed.
type modulePull struct {
	ref    string
	cancel func()
	done   chan struct{}
	image  image.Image
	err    error
}

func (s *moduleStock) stop() {
	if s.pull != nil {
		s.pull.cancel()
		<-s.pull.done
		s.pull = nil
	}
}

// stockModules does what is due, one image at a time.
func (d *daemon) stockModules(ctx context.Context) {
	c, s := d.machine.committed, &d.machine.stock
	if !d.machine.served() || len(c.Spec.KernelModules) == 0 || d.operations.journal.Current != nil || d.trial != nil {
		s.stop()
		return
	}
	if s.pull != nil {
		select {
		case <-s.pull.done:
			d.takePulledModule(ctx)
		default:
		}
		return
	}
	for _, kernel := range append([]string{thisHost.Kernel()}, thisHost.NewKernels()...) {
		for _, m := range c.Spec.KernelModules {
			b := m.For(kernel)
			if _, stored := storedModule(d.state, b, c.Modules); stored || b.Image == "" || time.Now().Before(s.retryAt[b.Image]) || d.link.Credential() == nil {
				continue
			}
			ctx, cancel := context.WithCancel(ctx)
			p := &modulePull{ref: b.Image, cancel: cancel, done: make(chan struct{})}
			go func() {
				p.image, p.err = pullModule(ctx, d.state, d.link, c.Spec, m, p.ref, func(string) {})
				close(p.done)
				d.changed()
			}()
			s.pull = p
			return
		}
	}
}

func (d *daemon) takePulledModule(ctx context.Context) {
	c, s, p := *d.machine.committed, &d.machine.stock, d.machine.stock.pull
	s.stop()
	defer d.changed()
	needs := func(ref string, kernels ...string) bool {
		return slices.ContainsFunc(c.Spec.KernelModules, func(m node.KernelModule) bool {
			return slices.ContainsFunc(kernels, func(kernel string) bool { return m.For(kernel).Image == ref })
		})
	}
	err, now := p.err, needs(p.ref, thisHost.Kernel())
	if err == nil {
		// Any installed kernel may be booted again.
		c.Modules = slices.DeleteFunc(slices.Clone(c.Modules), func(img image.Image) bool {
			return !needs(img.Ref, append(thisHost.Kernels(), thisHost.Kernel())...)
		})
		c.Modules = append(c.Modules, p.image)
		err = d.machine.save(c)
	}
	if err == nil && now {
		err = kmod.Add(ctx, d.state, c.loadableModules(d.state))
	}
	pause := restockPause
	if now {
		s.err, s.failures = err, s.failures+1
		pause = min(time.Duration(s.failures)*time.Minute, pause)
	}
	if err != nil {
		slog.Warn("a kernel module's image is not ready", "image", p.ref, "error", err)
		if s.retryAt == nil {
			s.retryAt = map[string]time.Time{}
		}
		s.retryAt[p.ref] = time.Now().Add(wait.Jitter(pause, 0.5))
	}
}
