package agent

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/bootstrap"
	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/fetch"
	"github.com/berth-project/berth/internal/hostpath"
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
	// file is the program as it was when it had this sum.
	file  fs.FileInfo
	sum   string
	fault string
	// retryAt spaces the attempts after an error, such as a full disk.
	retryAt time.Time
}

func (p *packaged) conditions() []metav1.Condition {
	if p.fault == "" {
		return nil
	}
	return []metav1.Condition{{
		Type: v1alpha3.MachineConditionPackageAccepted, Status: metav1.ConditionFalse, Reason: reasonRolledBack, Message: p.fault,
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
	file, err := os.Stat(hostpath.PackagedBinary)
	if errors.Is(err, fs.ErrNotExist) {
		*p = packaged{}
		return durable.Remove(d.state.Package())
	}
	if err != nil {
		return err
	}
	if p.file == nil || !os.SameFile(p.file, file) || !p.file.ModTime().Equal(file.ModTime()) || p.file.Size() != file.Size() {
		if p.sum, err = fetch.Sum(hostpath.PackagedBinary); err != nil {
			return err
		}
		p.file = file
	}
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
		if o.Switches > 0 {
			slog.Info("the agent is now the package's", "version", version.Version)
			if err := bootstrap.UpdateUnits(ctx, d.state); err != nil {
				slog.Warn("the units are still the old agent's", "error", err)
			}
		}
		return settle("")
	}
	if o.Version == "" {
		if o.Version, err = bootstrap.VersionOf(ctx, hostpath.PackagedBinary); ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded) {
			return err
		} else if err != nil {
			return settle("does not run: " + err.Error())
		}
	}
	switch passed := o.Verdict != nil && o.Verdict.Passed; {
	case !version.Newer(o.Version, version.Version):
		return settle("")
	case passed && o.Switches >= maxTrials:
		return settle("is installed, but " + hostpath.AgentUnit + " runs another program")
	case passed:
		return d.switchToPackage(o)
	}

	if _, err := d.link.GetMachine(ctx); err != nil {
		if o.Verdict != nil && o.Verdict.CutOff {
			// Nobody can reach the cluster, so that says nothing about the new agent.
			o.Verdict, o.Trials = nil, 0
			err = errors.Join(err, offerFile(d.state).Save(o))
		}
		return fmt.Errorf("it cannot be judged without the cluster: %w", err)
	}
	switch {
	case o.Verdict != nil:
		return settle("(" + o.Version + ") " + o.Verdict.Fault)
	case o.Trials >= maxTrials:
		return settle(fmt.Sprintf("(%s) had its trial cut short %d times", o.Version, o.Trials))
	}
	return d.tryPackage(ctx, o)
}

// copyPackage puts the offered build at a path in the state folder.
func copyPackage(o *offer, to string) error {
	program, err := os.ReadFile(hostpath.PackagedBinary)
	if err != nil {
		return err
	}
	if fmt.Sprintf("%x", sha256.Sum256(program)) != o.SHA256 {
		return errors.New("the package has changed again")
	}
	durable.Sweep(to)
	return durable.WriteFile(to, program, 0o755)
}

func (d *daemon) tryPackage(ctx context.Context, o *offer) error {
	if err := copyPackage(o, d.state.Candidate()); err != nil {
		return err
	}
	o.Trials++
	if err := offerFile(d.state).Save(o); err != nil {
		return err
	}
	mode := trialPlain
	if d.link.Renew(ctx) == nil {
		mode = trialRenew
	}
	d.handover = func(ctx context.Context) error {
		slog.Info("handing the host to the package's agent, for a trial", "version", o.Version)
		v := runTrial(ctx, d.state, mode)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		o.Verdict = &v
		return offerFile(d.state).Save(o)
	}
	return nil
}

func (d *daemon) switchToPackage(o *offer) error {
	// The candidate is the same already, unless an AgentUpgrade has come between.
	if err := copyPackage(o, d.state.Candidate()); err != nil {
		return err
	}
	o.Switches++
	if err := offerFile(d.state).Save(o); err != nil {
		return err
	}
	if err := durable.Rename(d.state.Candidate(), d.state.Binary()); err != nil {
		return err
	}
	d.handover = func(context.Context) error { return errExit }
	return nil
}
