package agent

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/resolve"
)

// configuration is a version of a MachineConfiguration. A commit holds it whole, so that the machine keeps its settings
// whatever becomes of the object. It is zero for a Machine without one.
type configuration struct {
	Ref  v1alpha3.MachineConfigurationRefStatus   `json:"ref"`
	Spec v1alpha3.MachineConfigurationVersionSpec `json:"spec"`
}

func (c configuration) String() string {
	if c.Ref.VersionName == "" {
		return "the Machine's settings"
	}
	return c.Ref.VersionName
}

func desiredUID(m *v1alpha3.Machine) types.UID {
	if m.Status.DesiredConfiguration == nil {
		return ""
	}
	return m.Status.DesiredConfiguration.UID
}

// unassigned says what a Machine waits for before it is known what it should run, or nothing if that is known.
func unassigned(m *v1alpha3.Machine) string {
	ref, desired := m.Spec.ConfigurationRef, m.Status.DesiredConfiguration
	c := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionConfigurationPending)
	switch {
	case desired != nil && (ref == nil || (ref.Name == desired.Name && (ref.Version == nil || *ref.Version == desired.Version))):
		return ""
	case desired == nil && c != nil && c.Reason != v1alpha3.ReasonNoneSelected:
		return c.Message
	case desired == nil && c != nil && ref == nil:
		return ""
	}
	return "the controller has yet to choose the Machine's configuration"
}

// assignmentLimit is how long the controller may take over that before it is reported.
const assignmentLimit = 30 * time.Second

// awaitAssignment returns the Machine once it is known what it should run.
func (d *daemon) awaitAssignment(ctx context.Context) (*v1alpha3.Machine, error) {
	// What woke this wait may also concern the loop.
	defer d.changed()
	for deadline := time.After(assignmentLimit); ; {
		m, err := d.link.GetMachine(ctx)
		if err != nil || unassigned(m) == "" {
			return m, err
		}
		d.board.detail(unassigned(m))
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-deadline:
			return nil, newProblem(reasonConfigurationPending, needsPerson, "%s", unassigned(m))
		case <-d.wake:
		}
	}
}

// desired returns the version that a Machine should run. It asks for each only once, since they never change.
func (d *daemon) desired(ctx context.Context, m *v1alpha3.Machine) (configuration, error) {
	ref := m.Status.DesiredConfiguration
	switch c := d.machine.committed; {
	case ref == nil:
		return configuration{}, nil
	case c != nil && c.Configuration.Ref == *ref:
		return c.Configuration, nil
	case d.fetched.Ref == *ref:
		return d.fetched, nil
	}
	v, err := d.link.GetVersion(ctx, ref.VersionName)
	if err != nil {
		return configuration{}, fmt.Errorf("reading version %s: %w", ref.VersionName, err)
	}
	if v.UID != ref.UID || !v.Status.Deployed {
		return configuration{}, fmt.Errorf("version %s is not the locked one that the Machine's status names", v.Name)
	}
	d.fetched = configuration{Ref: *ref, Spec: v.Spec}
	return d.fetched, nil
}

// resolve returns the spec that the node would have now under a configuration.
func (d *daemon) resolve(ctx context.Context, c configuration, machine v1alpha3.MachineSpec) (node.Spec, error) {
	cluster, err := d.link.ClusterConfig(ctx)
	if err != nil {
		return node.Spec{}, err
	}
	return resolve.Spec(resolve.Inputs{
		Grant: d.link.Credential().Grant, Cluster: cluster, Version: c.Spec, Machine: machine, Host: d.cfg.Node, Kernel: d.host.Kernel(),
	})
}

// wanted returns what a Machine should run.
func (d *daemon) wanted(ctx context.Context, m *v1alpha3.Machine) (configuration, node.Spec, error) {
	c, err := d.desired(ctx, m)
	if err != nil {
		return c, node.Spec{}, err
	}
	spec, err := d.resolve(ctx, c, m.Spec)
	return c, spec, err
}
