package sshinstall

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/berth-project/berth/api/v1alpha3"
)

// failureGrace is how long a Machine may be Failed before the wait for it ends. The agent retries, and often succeeds.
const failureGrace = time.Minute

// ErrNoMachines means that no Machine with spec.ssh was chosen.
var ErrNoMachines = errors.New("no Machine has spec.ssh")

// State is how one host ended.
type State string

// The ends of a host.
const (
	Ready State = "Ready"
	// Enrolled is as far as a host gets when nobody waits for its Node.
	Enrolled State = "Enrolled"
	Skipped  State = "Skipped"
	Failed   State = "Failed"
)

// Result is the report on one Machine.
type Result struct {
	Machine string `json:"machine"`
	Host    string `json:"host,omitempty"`
	State   State  `json:"state"`
	// Reason is set for a failure.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message"`
}

// Observer follows a Run. Its methods are called from many goroutines.
type Observer interface {
	Begin(machines int)
	Progress(machine, doing string)
	End(Result)
}

// Run installs the chosen Machines once, and returns their results in the order of their names. It waits this long for
// each Node to be Ready, or with zero only until the host has enrolled.
func (in *Installer) Run(ctx context.Context, readyTimeout time.Duration, o Observer) ([]Result, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if err := in.view.start(ctx, in.Warn); err != nil {
		return nil, err
	}
	names := slices.Clone(in.Names)
	if len(names) == 0 {
		names = slices.DeleteFunc(in.view.informer.GetStore().ListKeys(), func(name string) bool {
			m := in.view.get(name)
			return m == nil || m.Spec.SSH == nil
		})
	}
	if len(names) == 0 {
		return nil, ErrNoMachines
	}
	slices.Sort(names)
	names = slices.Compact(names)

	o.Begin(len(names))
	b := batch{Installer: in, slots: make(chan struct{}, in.Parallel), readyTimeout: readyTimeout, observer: o}
	results := make([]Result, len(names))
	var hosts sync.WaitGroup
	for i, name := range names {
		hosts.Go(func() {
			results[i] = b.see(ctx, name)
			o.End(results[i])
		})
	}
	hosts.Wait()
	return results, nil
}

type batch struct {
	*Installer
	slots        chan struct{}
	readyTimeout time.Duration
	observer     Observer
}

// see sees one Machine through to its result.
func (b batch) see(ctx context.Context, name string) Result {
	r, m := Result{Machine: name}, b.view.get(name)
	if m == nil {
		return r.failed(outcome{"NotFound", "there is no such Machine; see `" + b.Kubectl("get", "machines") + "`"})
	}
	if m.Spec.SSH != nil {
		r.Host = oneLine(m.Spec.SSH.Host)
	}
	progress := func(doing string) { b.observer.Progress(name, oneLine(doing)) }
	err := b.due(m)
	if err == nil {
		err = b.installInTurn(ctx, m, progress)
	}
	switch why, passed := errors.AsType[passedOver](err); {
	case why == noSSH:
		return r.failed(outcome{reasonInvalidSpec, why.Error()})
	case why == joined && b.readyTimeout > 0 && !settled(m):
		// An earlier run was interrupted, or failed, while it waited.
	case passed:
		r.State, r.Message = Skipped, why.Error()
		return r
	case err != nil:
		return r.failed(err)
	case b.readyTimeout == 0:
		r.State, r.Message = Enrolled, "the agent goes on by itself"
		return r
	}
	if m, err = b.awaitReady(ctx, m, progress); err != nil {
		return r.failed(err)
	}
	r.State, r.Message = Ready, oneLine(m.Status.Message)
	return r
}

func (r Result) failed(err error) Result {
	o := outcome{"Stopped", err.Error()}
	errors.As(err, &o)
	r.State, r.Reason, r.Message = Failed, o.reason, oneLine(o.message)
	return r
}

func (b batch) installInTurn(ctx context.Context, m *v1alpha3.Machine, progress func(string)) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case b.slots <- struct{}{}:
		defer func() { <-b.slots }()
		return b.install(ctx, m, progress)
	}
}

// settled reports whether a Machine's join is over, whatever has become of its Node since.
func settled(m *v1alpha3.Machine) bool {
	return meta.IsStatusConditionTrue(m.Status.Conditions, v1alpha3.MachineConditionAgentBootstrapped) &&
		m.Status.Phase != v1alpha3.MachinePhaseJoining
}

func (b batch) awaitReady(ctx context.Context, m *v1alpha3.Machine, progress func(string)) (*v1alpha3.Machine, error) {
	limited, cancel := context.WithTimeout(ctx, b.readyTimeout)
	defer cancel()
	var said string
	var failedAt time.Time
	m, err := b.view.await(limited, m, func(now *v1alpha3.Machine) bool {
		s := now.Status
		if s.Message != said && s.Phase != v1alpha3.MachinePhasePending && s.Phase != v1alpha3.MachinePhaseReady {
			said = s.Message
			progress(said)
		}
		if s.Phase == v1alpha3.MachinePhaseFailed && failedAt.IsZero() {
			failedAt = time.Now()
		}
		return isReady(now) || s.Phase == v1alpha3.MachinePhaseFailed && time.Since(failedAt) > failureGrace
	})
	switch {
	case errors.Is(err, errGone):
		return m, err
	case isReady(m):
		return m, nil
	case ctx.Err() != nil:
		return m, fmt.Errorf("%w; the agent goes on by itself", err)
	case err != nil:
		return m, outcome{v1alpha3.ReasonNodeNotReady, fmt.Sprintf("not Ready after %s (--timeout), though the agent keeps trying: %s", b.readyTimeout, m.Status.Message)}
	}
	return m, outcome{v1alpha3.ReasonNodeNotReady, "the agent keeps trying, but: " + m.Status.Message}
}

func isReady(m *v1alpha3.Machine) bool {
	return meta.IsStatusConditionTrue(m.Status.Conditions, v1alpha3.MachineConditionReady)
}
