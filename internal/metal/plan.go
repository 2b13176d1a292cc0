package metal

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/metal/order"
)

// planReplace freezes what is to be installed.
func (p *pass) planReplace(ctx context.Context) error {
	// The configuration's image must not be passed over because the Machine is a moment old.
	m, err := fleet.MachineNamed(ctx, p.live, p.MachineRef)
	if err != nil {
		return err
	} else if m == nil || m.UID != p.machine.UID || m.Generation != p.ObservedGeneration {
		return waitFor("the latest change of Machine " + p.MachineRef + " to arrive")
	}
	shared, err := p.sharedHost(ctx, m)
	if err != nil {
		return err
	}
	settings, err := fleet.Settings(ctx, p.live)
	if err != nil {
		return err
	}
	plan, err := order.Replace(m, shared, settings.Metal)
	if err != nil {
		return fail(reasonInvalidSpec, "Machine %s: %v", m.Name, err)
	}
	for _, mac := range macs(plan.Netboot) {
		owners, err := p.machinesBy(ctx, byMAC, mac)
		if err != nil {
			return err
		}
		for _, other := range owners {
			if other.Name != m.Name && other.Labels[v1alpha3.MachineSiteLabelKey] == p.Site {
				return fail(reasonInvalidSpec, "Machines %s and %s both list the card %s in dhcpLeases", m.Name, other.Name, mac)
			}
		}
	}
	p.Input.HostImage, p.Input.ProvisioningFormat = plan.Netboot.Image, plan.Format
	p.BootMedia = &v1alpha3.MachineOperationBootMediaStatus{
		ID: newAttempt(), MachineUID: m.UID, Netboot: plan.Netboot, Site: p.Site, NodeName: fleet.NodeName(m),
	}
	p.enterPhase(v1alpha3.BootMediaPreparing, v1alpha3.OperationStageRepaveRequested)
	// What would fail the first boot is found out while the host still has its disk.
	_, err = p.seed(ctx, p.record, m)
	return err
}

// sharedHost returns what a Machine's configuration says of its host, if anything.
func (p *pass) sharedHost(ctx context.Context, m *v1alpha3.Machine) (*v1alpha3.MachineConfigurationHostSpec, error) {
	if desired := m.Status.DesiredConfiguration; desired != nil {
		var version v1alpha3.MachineConfigurationVersion
		if err := p.live.Get(ctx, client.ObjectKey{Name: desired.VersionName}, &version); apierrors.IsNotFound(err) {
			return nil, waitFor("MachineConfigurationVersion " + desired.VersionName + ", which does not exist")
		} else if err != nil {
			return nil, err
		}
		return version.Spec.Template.Host, nil
	}
	for _, c := range m.Status.Conditions {
		if c.Type == v1alpha3.MachineConditionConfigurationPending {
			if c.Reason == v1alpha3.ReasonNoneSelected {
				return nil, nil
			}
			return nil, waitFor("Machine " + m.Name + " to be given a configuration: " + c.Message)
		}
	}
	return nil, waitFor("berth-controller to say which configuration Machine " + m.Name + " has")
}
