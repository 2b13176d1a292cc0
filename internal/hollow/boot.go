package hollow

import (
	"context"
	"path/filepath"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/platform"
	"github.com/berth-project/berth/internal/status"
	"github.com/berth-project/berth/nspawn"
)

// boot is one start of a simulated machine. Of its services, only the kubelet does anything.
type boot struct {
	host  *host
	id    string
	began time.Time
	run   platform.Run
	// kubelet is nil while it is held, or crashes.
	kubelet *kubelet
}

func (b *boot) crashes() bool { return b.host.broken[b.run.Slot] }

func (b *boot) startKubelet(run platform.Run) (err error) {
	b.stopKubelet()
	if b.run = run; !b.crashes() {
		b.kubelet, err = startKubelet(b.host.power, b.host.Fleet, run, b.id, filepath.Join(b.host.state.Root(), node.KubeletPKI))
	}
	return err
}

func (b *boot) stopKubelet() {
	if b.kubelet != nil {
		b.kubelet.stop()
		b.kubelet = nil
	}
}

func (b *boot) ID() string  { return b.id }
func (b *boot) Alive() bool { return b.host.running == b }

func (b *boot) Follow(_ context.Context, run platform.Run) error {
	if b.kubelet == nil || run.Kubelet != b.run.Kubelet || v1alpha3.Disruption(b.run.Spec.Diff(run.Spec, b.run.Kubelet).Disruption()) == v1alpha3.DisruptionRestart {
		return b.startKubelet(run)
	}
	b.run = run
	return nil
}

func (b *boot) Silent(context.Context, node.Spec) string {
	if b.kubelet == nil || !b.kubelet.up.Load() {
		return node.KubeletUnit
	}
	return ""
}

func (*boot) Lacks(node.Spec) *status.Problem                       { return nil }
func (*boot) TrySandbox(context.Context, node.Spec) error           { return nil }
func (*boot) AskDNS(context.Context, node.Spec) error               { return nil }
func (*boot) TryDNS(context.Context, platform.Run, node.Spec) error { return nil }

func (b *boot) Started(unit string) time.Time {
	switch {
	case unit != node.KubeletUnit:
		return b.began
	case b.kubelet == nil:
		return time.Time{}
	}
	return b.kubelet.started
}

func (b *boot) Units(_ context.Context, names ...string) (units []nspawn.Unit, err error) {
	for _, name := range names {
		units = append(units, nspawn.Unit{Name: name, Crashed: name == node.KubeletUnit && b.crashes()})
	}
	return units, nil
}

func (b *boot) RestartUnit(context.Context, string) error { return b.startKubelet(b.run) }

func (b *boot) HoldUnit(context.Context, string) error {
	b.stopKubelet()
	return nil
}
