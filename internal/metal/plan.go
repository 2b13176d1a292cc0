package metal

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/metal/order"
	"github.com/berth-project/berth/internal/netboot"
)

// planReplace freezes what is to be installed.
func (p *pass) planReplace(ctx context.Context) error {
	m := p.machine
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
	if err := p.checkUnshared(ctx, m); err != nil {
		return err
	}
	if p.lacksTFTP(plan.Netboot) && p.Input.Redfish != nil { // It would be restarted three times in vain.
		return fail(reasonInvalidSpec, "Machine %s: bootProtocol: %s", m.Name, noTFTP)
	}
	p.Input.HostImage, p.Input.ProvisioningFormat = plan.Netboot.Image, plan.Format
	p.BootMedia = &v1alpha3.MachineOperationBootMediaStatus{
		ID: newAttempt(), MachineUID: m.UID, Netboot: plan.Netboot, Site: p.Site, NodeName: fleet.NodeName(m),
	}
	p.enterPhase(v1alpha3.BootMediaPreparing, v1alpha3.OperationStageRepaveRequested)
	// What would fail the installer's start or the first boot is found out while the host still runs.
	if _, _, err := p.ticket(); err != nil {
		return err
	}
	_, err = p.seed(ctx, p.record, m)
	return err
}

const noTFTP = "PXE needs DHCP and TFTP, and the metal controller runs with --dhcp off"

func (s *site) lacksTFTP(n *v1alpha3.PXESpec) bool {
	return s.Netboot.DHCP == netboot.Off && n.TargetBootProtocol() == v1alpha3.PXEBootProtocolPXE
}

// checkUnshared refuses a Machine that was copied from a neighbour and not fully edited. The installer would refuse
// the neighbour's host only after it had been shut down, and only if it can tell the two apart.
func (p *pass) checkUnshared(ctx context.Context, m *v1alpha3.Machine) error {
	for _, mark := range marks(m.Spec.Netboot()) {
		owners, err := p.machinesBy(ctx, byMark, mark)
		if err != nil {
			return err
		}
		for _, other := range owners {
			if other.Name != m.Name && other.Labels[v1alpha3.MachineSiteLabelKey] == p.Site {
				return fail(reasonInvalidSpec, "Machines %s and %s both list %s", m.Name, other.Name, mark)
			}
		}
	}
	return nil
}

// marks names what tells a host from the others of its site.
func marks(n *v1alpha3.PXESpec) (all []string) {
	for _, mac := range macs(n) {
		all = append(all, cardMark(mac))
	}
	if address := bmcURL(n); address != "" {
		all = append(all, fmt.Sprintf("the system %s of the BMC at %s", cmp.Or(n.Redfish.DeviceID, "1"), address))
	}
	return all
}

func cardMark(mac string) string { return "the card " + mac + " in dhcpLeases" }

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
