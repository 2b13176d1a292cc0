package controllerlink

import (
	"cmp"
	"context"
	"log/slog"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
)

const (
	// rewordAfter is how long a failure keeps its first wording. A crashing program says something new each time.
	rewordAfter = 30 * time.Second
	// passesWithin is how long mere progress stays unreported. Most steps are over by then, and cost the cluster no write.
	passesWithin = 5 * time.Second
)

// GetMachine reads the Machine from the API server.
func (l *Link) GetMachine(ctx context.Context) (*v1alpha3.Machine, error) {
	return l.api.machines.get(ctx, l.opts.Name)
}

// GetVersion reads a version of a MachineConfiguration from the API server.
func (l *Link) GetVersion(ctx context.Context, name string) (*v1alpha3.MachineConfigurationVersion, error) {
	return l.api.versions.get(ctx, name)
}

// Machine returns the Machine as last watched, or nil. It must not be changed.
func (l *Link) Machine() *v1alpha3.Machine {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.machine
}

// watch follows the Machine, its operations, its Site's nodes and the cluster's defaults.
func (l *Link) watch(ctx context.Context, credential *Credential) (stop func()) {
	return stopAll(l.watchMachine(ctx, credential), l.watchOperations(ctx), l.watchSettings(ctx), l.watchSite(ctx))
}

func (l *Link) watchMachine(ctx context.Context, credential *Credential) (stop func()) {
	return l.api.machines.follow(ctx, named(l.opts.Name), func(found []*v1alpha3.Machine) {
		m := only(found)
		if m != nil && string(m.UID) != credential.Grant.MachineUID {
			m = nil
		}
		l.mu.Lock()
		old := l.machine
		l.machine = m
		l.mu.Unlock()
		// The token outlives its Machine by seconds, and a watch that began within them is never refused.
		if m == nil && ((old != nil && string(old.UID) == credential.Grant.MachineUID) || l.machineGone(ctx, credential)) {
			l.reject(credential.Grant.Token)
		}
		if m == nil || old == nil || m.Generation != old.Generation || !sameAssignment(m.Status, old.Status) {
			l.moved.send()
			l.opts.Changed()
		}
		l.unreported.send()
	})
}

// machineGone asks, since a watch may begin with a list that is older than the Machine.
func (l *Link) machineGone(ctx context.Context, credential *Credential) bool {
	m, err := l.GetMachine(ctx)
	return apierrors.IsNotFound(err) || (err == nil && string(m.UID) != credential.Grant.MachineUID)
}

func sameAssignment(a, b v1alpha3.MachineStatus) bool {
	same := func(kind string) bool {
		return reflect.DeepEqual(meta.FindStatusCondition(a.Conditions, kind), meta.FindStatusCondition(b.Conditions, kind))
	}
	return reflect.DeepEqual(a.DesiredConfiguration, b.DesiredConfiguration) && reflect.DeepEqual(a.Site, b.Site) &&
		same(v1alpha3.MachineConditionConfigurationPending) && same(v1alpha3.MachineConditionSiteJoined)
}

// Observation is the agent's part of the Machine's status.
type Observation struct {
	Agent              v1alpha3.AgentStatus
	Inventory          *v1alpha3.Inventory
	ProvisioningFormat v1alpha3.ProvisioningFormat
	Configuration      *v1alpha3.MachineConfigurationRefStatus
	// Conditions need no times.
	Conditions []metav1.Condition
	// Drift is nil while it is not known, as just after a start. The status then keeps what it says of that.
	Drift *Drift
}

// Drift is how the host differs from what it should run.
type Drift struct {
	// Condition is RepavePending.
	Condition metav1.Condition
	Pending   *v1alpha3.PendingUpdate
}

// Report makes the Machine's status say this, as soon as it can and only if it says something else. A later report
// replaces one that is still waiting.
func (l *Link) Report(o Observation) {
	l.mu.Lock()
	l.observation = &o
	l.mu.Unlock()
	l.unreported.send()
}

func (l *Link) deliverReports(ctx context.Context) {
	var (
		again     <-chan time.Time
		lastWrite time.Time
		// behind is since when the status has lacked some progress.
		behind  time.Time
		failing bool
		// written is the status as the last write left it, until the watch has caught up.
		written, writtenOver *v1alpha3.Machine
	)
	for backoff := renewalBackoff(); ; {
		wake := l.unreported
		if failing {
			wake = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-again:
		}
		l.mu.Lock()
		watched, observation := l.machine, l.observation
		l.mu.Unlock()
		current := watched
		if watched == writtenOver {
			current = written
		}
		if failing = false; current == nil || observation == nil {
			continue
		}
		status, change := observation.against(current.Status, metav1.Now())
		var wait time.Duration
		if change == progressed {
			behind = cmp.Or(behind, time.Now())
			wait = passesWithin - time.Since(behind)
		} else if behind = (time.Time{}); change == reworded {
			wait = rewordAfter - time.Since(lastWrite)
		}
		if wait > 0 {
			again = time.After(wait)
		}
		if wait > 0 || change == unchanged {
			continue
		}
		result, err := l.writeStatus(ctx, status, false)
		if err != nil {
			if ctx.Err() == nil && l.api.unreachable() == nil {
				slog.Warn("the Machine's status was not written", "error", err)
			}
			failing, again = true, time.After(backoff.Step())
			continue
		}
		written, writtenOver, lastWrite, behind, backoff = result, watched, time.Now(), time.Time{}, renewalBackoff()
	}
}

// ReportReset tells the cluster that the agent is leaving its host. After it, no other report is delivered.
func (l *Link) ReportReset(ctx context.Context) error {
	_, err := l.writeStatus(ctx, v1alpha3.MachineStatus{Conditions: []metav1.Condition{{
		Type: v1alpha3.MachineConditionAgentBootstrapped, Status: metav1.ConditionFalse, Reason: v1alpha3.ReasonReset,
		Message: "the host was reset", LastTransitionTime: metav1.Now(),
	}}}, true)
	return err
}

func (l *Link) writeStatus(ctx context.Context, status v1alpha3.MachineStatus, last bool) (*v1alpha3.Machine, error) {
	l.reporting.Lock()
	defer l.reporting.Unlock()
	if l.left && !last {
		return nil, nil
	}
	l.left = last
	return applyStatus(ctx, l.api.machines, "Machine", metav1.ObjectMeta{Name: l.opts.Name}, status)
}

type change int

const (
	unchanged change = iota
	// reworded says that only the message of a failure differs.
	reworded
	// progressed says that a join is at another step, or that a healthy machine is being restarted.
	progressed
	changed
)

// against returns the status to apply, and how it differs from the present one.
func (o *Observation) against(present v1alpha3.MachineStatus, now metav1.Time) (v1alpha3.MachineStatus, change) {
	agent, conditions := o.Agent, o.Conditions
	if o.Drift != nil {
		agent.Pending, conditions = o.Drift.Pending, append(slices.Clone(conditions), o.Drift.Condition)
	} else if c := meta.FindStatusCondition(present.Conditions, v1alpha3.MachineConditionRepavePending); c != nil && present.Agent != nil {
		agent.Pending, conditions = present.Agent.Pending, append(slices.Clone(conditions), *c)
	}
	status := v1alpha3.MachineStatus{Agent: &agent, Inventory: o.Inventory, Configuration: o.Configuration, ObservedProvisioningFormat: o.ProvisioningFormat}
	result := unchanged
	if !equality.Semantic.DeepEqual(present.Agent, status.Agent) || !reflect.DeepEqual(present.Configuration, status.Configuration) ||
		!equality.Semantic.DeepEqual(present.Inventory, status.Inventory) || (o.ProvisioningFormat != "" && present.ObservedProvisioningFormat != o.ProvisioningFormat) {
		result = changed
	}
	for _, c := range conditions {
		c.LastTransitionTime = now
		old := meta.FindStatusCondition(present.Conditions, c.Type)
		if old != nil && old.Status == c.Status {
			c.LastTransitionTime = old.LastTransitionTime
		}
		switch {
		case old != nil && old.Status == metav1.ConditionTrue && c.Status == metav1.ConditionUnknown && c.Type == v1alpha3.MachineConditionNodeHealthy,
			old != nil && old.Reason == c.Reason && c.Reason == v1alpha3.ReasonRunning && old.Message != c.Message:
			result = max(result, progressed)
		case old == nil || old.Status != c.Status || old.Reason != c.Reason || old.ObservedGeneration != c.ObservedGeneration:
			result = changed
		case old.Message != c.Message && c.Status == metav1.ConditionFalse:
			result = max(result, reworded)
		case old.Message != c.Message:
			result = changed
		}
		status.Conditions = append(status.Conditions, c)
	}
	return status, result
}
