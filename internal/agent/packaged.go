package agent

import (
	"context"
	"errors"
	"log/slog"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/bootstrap"
	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/fetch"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/internal/version"
)

// The agent looks once at each build that a deb or an rpm brings. If that is newer, it gets the trial of an AgentUpgrade,
// between operations. Looking only once lets a later AgentUpgrade stand, whichever way it goes. Leaving it to the agent
// serves also where no package script can reach it: in a chroot, or when /usr is updated as an image.

// offer is the record of the package's build.
type offer struct {
	upgrade
	Version string `json:"version,omitempty"`
	// Settled says that nothing is left to do. Fault then says why a newer build was not taken.
	Settled bool   `json:"settled,omitempty"`
	Fault   string `json:"fault,omitempty"`
}

func offerFile(state hostpath.State) durable.State[offer] {
	return durable.State[offer]{Path: state.Package(), Format: 1}
}

// PackageFault says why the package's build failed to become the agent, if it did.
func PackageFault(state hostpath.State) string {
	if o, _ := offerFile(state).Load(); o != nil {
		return o.Fault
	}
	return ""
}

// ReconsiderPackage makes the agent look again at a build that it has done with.
func ReconsiderPackage(state hostpath.State) error {
	if o, _ := offerFile(state).Load(); o != nil && !o.Settled {
		return nil
	}
	return durable.Remove(state.Package())
}

// packaged is what the daemon knows of the package.
type packaged struct {
	// file is the program as it was when it had this sum, which is empty if the host has no package.
	file  syscall.Stat_t
	sum   string
	fault string
	// retryAt spaces the attempts after an error, such as a full disk.
	retryAt time.Time
}

// refresh reads the program only if it has changed.
func (p *packaged) refresh() error {
	var file syscall.Stat_t
	_ = syscall.Lstat(hostpath.PackagedBinary, &file) // A missing file is all zeros.
	if file.Ino == p.file.Ino && file.Ctim == p.file.Ctim {
		return nil
	}
	_, sum, err := bootstrap.ReadPackaged(hostpath.PackagedBinary)
	if err == nil {
		p.file, p.sum = file, sum
	}
	return err
}

func (p *packaged) conditions() []metav1.Condition {
	if p.fault == "" {
		return nil
	}
	return []metav1.Condition{{
		Type: v1alpha3.MachineConditionPackageAccepted, Status: metav1.ConditionFalse, Reason: operation.ReasonRolledBack, Message: p.fault,
	}}
}

// followPackage is for a daemon that has no operation to run. It returns whether there is more to do soon.
func (d *daemon) followPackage(ctx context.Context, asked bool) bool {
	if !asked && time.Now().Before(d.packaged.retryAt) {
		return false
	}
	if err := d.considerPackage(ctx); err != nil && ctx.Err() == nil {
		slog.Warn("the package's agent has to wait", "error", err)
		d.packaged.retryAt = time.Now().Add(time.Minute)
	}
	return d.handover != nil
}

func (d *daemon) considerPackage(ctx context.Context) error {
	p := &d.packaged
	if err := p.refresh(); err != nil {
		return err
	}
	if p.sum == "" {
		p.fault = ""
		return errors.Join(durable.Remove(d.state.Candidate()), durable.Remove(d.state.Package()))
	}
	var err error
	o, _ := offerFile(d.state).Load() // One that cannot be read costs at most another trial.
	if o == nil || o.SHA256 != p.sum {
		o = &offer{upgrade: upgrade{SHA256: p.sum}}
	}
	if !o.Settled {
		err = d.advanceOffer(ctx, o)
	}
	// An AgentUpgrade may have made the failure moot.
	if err == nil && o.Fault != "" && o.Version != "" && !version.Newer(o.Version, version.Version) {
		o.Fault = ""
		err = offerFile(d.state).Save(o)
	}
	p.fault = o.Fault
	return err
}

// advanceOffer takes one step, which is safe to repeat.
func (d *daemon) advanceOffer(ctx context.Context, o *offer) error {
	settle := func(fault string) error {
		if o.Settled = true; fault != "" {
			o.Fault = clip("the agent in " + hostpath.PackagedBinary + " " + fault)
			slog.Warn("the package was not accepted", "cause", o.Fault)
		}
		return errors.Join(durable.Remove(d.state.Candidate()), offerFile(d.state).Save(o))
	}
	running, err := fetch.Sum("/proc/self/exe")
	if err != nil {
		return err
	}
	if running == o.SHA256 {
		if o.passed() {
			slog.Info("the agent is now the package's", "version", version.Version)
			if err := bootstrap.UpdateUnits(ctx, d.state); err != nil {
				slog.Warn("the units are still the old agent's", "error", err)
			}
		}
		return settle("")
	}
	if o.Version == "" {
		if o.Version, err = bootstrap.VersionOf(ctx, hostpath.PackagedBinary); ctx.Err() != nil {
			return err
		} else if err != nil {
			return settle("does not run: " + err.Error())
		}
	}
	if !version.Newer(o.Version, version.Version) {
		return settle("")
	}
	if err := d.makeCandidate(o); err != nil {
		return err
	}
	save := func(u upgrade) error {
		o.upgrade = u
		return offerFile(d.state).Save(o)
	}
	if o.passed() {
		err = d.switchToCandidate(o.upgrade, save)
	} else {
		err = d.tryCandidate(ctx, o.upgrade, save)
	}
	if no, ok := errors.AsType[*rejection](err); ok {
		return settle("(" + o.Version + ") " + no.fault)
	}
	return err
}

// makeCandidate is asked before each step, because an AgentUpgrade may have come between.
func (d *daemon) makeCandidate(o *offer) error {
	if have, _ := fetch.Sum(d.state.Candidate()); have == o.SHA256 {
		return nil
	}
	program, sum, err := bootstrap.ReadPackaged(hostpath.PackagedBinary)
	if err != nil {
		return err
	}
	if sum != o.SHA256 {
		return errors.New("the package has changed again")
	}
	slog.Info("the package has a newer agent", "version", o.Version)
	durable.Sweep(d.state.Candidate())
	return durable.WriteFile(d.state.Candidate(), program, 0o755)
}
