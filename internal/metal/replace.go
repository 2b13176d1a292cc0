package metal

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/metal/order"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/internal/redfish"
)

func (p *pass) nextOfReplace() step {
	b := p.BootMedia
	switch aborted := p.holds(v1alpha3.MachineOperationTargetConditionAborted); {
	case b.Released && p.over() && !p.BootMediaBootUnconfirmed():
		return nil
	case b.Released && aborted:
		return p.failForGood
	case !aborted && p.cancellation() != nil:
		return p.cancel
	}
	return map[string]step{
		v1alpha3.BootMediaPreparing:  p.prepare,
		v1alpha3.BootMediaAttaching:  p.withImages(p.attach),
		v1alpha3.BootMediaBooting:    p.withImages(p.boot),
		v1alpha3.BootMediaInstalling: p.withImages(p.awaitDisk),
		v1alpha3.BootMediaDetaching:  p.detach,
		v1alpha3.BootMediaReleased:   p.awaitNode,
	}[b.Phase]
}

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
		if err := p.live.Get(ctx, client.ObjectKey{Name: desired.VersionName}, &version); err != nil {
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

func newAttempt() string { return strings.ToLower(rand.Text()[:8]) }

// prepare touches nothing before the login is known to work and both images are here and whole.
func (p *pass) prepare(ctx context.Context) error {
	b := p.BootMedia
	images, err := p.fetchImages(ctx)
	if err != nil {
		return err
	}
	if p.Input.Redfish != nil && (images != nil || !p.holds(v1alpha3.MachineOperationTargetConditionBMCAvailable)) {
		system, err := p.bmc(ctx)
		if system == nil {
			return err
		}
		state, err := system.Power(ctx)
		if err != nil {
			return bmcError{err}
		}
		p.bmcAnswered()
		b.WasOn = state != redfish.Off
	}
	if images == nil {
		return nil
	}
	b.Netboot.Image, b.Netboot.NetbootImage, p.Input.HostImage = images.disk.Ref, images.netboot.Ref, images.disk.Ref
	p.say("the images are here")
	p.beginAttempt()
	return nil
}

// beginAttempt ends the ticket of the attempt before.
func (p *pass) beginAttempt() {
	p.BootMedia.ID = newAttempt()
	if p.Input.Redfish == nil {
		p.BootMedia.BootAttempts++
		p.enterPhase(v1alpha3.BootMediaBooting, v1alpha3.OperationStageWaitingRepave)
	} else {
		p.enterPhase(v1alpha3.BootMediaAttaching, v1alpha3.OperationStagePoweringOff)
	}
}

// attach sets the override while the host is off, since many BMCs refuse one during the firmware's self-test.
func (p *pass) attach(ctx context.Context, images *images) error {
	b := p.BootMedia
	if p.goingOff() {
		off, err := p.reachPower(ctx, p.grace())
		if off {
			p.enter(v1alpha3.OperationStageRepaveRequested)
		}
		return err
	}
	system, err := p.bmc(ctx)
	if system == nil {
		return err
	}
	// A BMC may take a URL that it has seen for one that is still mounted.
	b.ID = newAttempt()
	boot, err := p.offerInstaller(images)
	if err != nil {
		return err
	}
	next := redfish.Boot{Source: redfish.Network}
	switch b.Netboot.TargetBootProtocol() {
	case v1alpha3.PXEBootProtocolHTTP:
		next = redfish.Boot{Source: redfish.HTTP, URL: p.netboot.ISOURL(*boot)}
	case v1alpha3.PXEBootProtocolVirtualMedia:
		next = redfish.Boot{Source: redfish.Media, MediaTarget: p.Input.Redfish.MediaBootTarget}
	}
	p.say("pointing the next boot at the installer, by %s", b.Netboot.TargetBootProtocol())
	if err := p.tell(ctx, func(ctx context.Context) error {
		if next.Source == redfish.Media {
			if err := system.Insert(ctx, p.netboot.ISOURL(*boot)); err != nil {
				return err
			}
		}
		return system.BootOnce(ctx, next)
	}); err != nil {
		return err
	}
	b.BootAttempts++
	p.enterPhase(v1alpha3.BootMediaBooting, v1alpha3.OperationStagePoweringOn)
	return nil
}

// grace is the time that the host gets to shut down. The installer has nothing to save, and no power button.
func (r *record) grace() time.Duration {
	if r.BootMedia.Claim != nil {
		return 0
	}
	return r.timeouts.Shutdown
}

// boot waits for the installer's claim, which moves the phase on.
func (p *pass) boot(ctx context.Context, images *images) error {
	b := p.BootMedia
	if _, err := p.offerInstaller(images); err != nil {
		return err
	}
	if p.goingOn() {
		on, err := p.reachPower(ctx, 0)
		if on {
			p.enter(v1alpha3.OperationStageWaitingRepave)
		}
		return err
	}
	heard := p.job.heardSoFar()
	if heard.loaderSent && b.Netboot.TargetBootProtocol() != v1alpha3.PXEBootProtocolVirtualMedia {
		p.set(v1alpha3.MachineOperationConditionBootLoaderDownloaded, true, v1alpha3.ReasonSucceeded, "the host has fetched its boot loader")
	}
	limit, sofar := p.timeouts.Boot, p.bootSoFar(heard)
	if p.Input.Redfish == nil {
		limit *= operation.BootAttempts // A person has to get there.
	}
	switch overdue := p.job.overdue(since(p.StageStartedAt), limit); {
	case !overdue && p.Input.Redfish == nil && !heard.loaderSent:
		p.say("the Machine has no BMC: power the host on, and have it boot from the network, by %s; %s",
			p.StageStartedAt.Add(limit).UTC().Format(time.RFC3339), sofar)
	case !overdue:
		p.say("waiting for the installer, in attempt %d of %d; %s", b.BootAttempts, operation.BootAttempts, sofar)
	case b.BootAttempts < operation.BootAttempts && p.Input.Redfish != nil:
		p.say("trying again, since the installer claimed no disk within %s: %s", limit, sofar)
		p.beginAttempt()
	case p.Input.Redfish == nil:
		p.doubtNetboot(heard)
		return fail(reasonNeverBooted, "the installer claimed no disk within %s: %s", limit, sofar)
	default:
		p.doubtNetboot(heard)
		return fail(reasonNeverBooted, "the installer claimed no disk in %d boots of %s each: %s", b.BootAttempts, limit, sofar)
	}
	return nil
}

// doubtNetboot has the next operation fetch a netboot image again if a host got its loader and came no further. A
// damaged copy in the cache would show in no other way.
func (p *pass) doubtNetboot(h heard) {
	if images := p.job.heldImages(); images != nil && h.loaderSent {
		if err := images.netboot.Discard(); err != nil {
			p.log.Warn("cannot drop an image from the cache", "image", images.netboot.Ref, "error", err)
		}
	}
}

// bootSoFar says how far a boot has come, and so where to look if it comes no further.
func (p *pass) bootSoFar(h heard) (text string) {
	b := p.BootMedia
	switch media := b.Netboot.TargetBootProtocol() == v1alpha3.PXEBootProtocolVirtualMedia; {
	case b.LoaderStartedAt != nil && !b.LoaderStartedAt.Before(b.PhaseStartedAt):
		text = "it has called in, and is looking for the disk"
	case media && !h.loaderSent:
		text = "the BMC has not read the ISO from " + b.SourceServer
	case media:
		text = "the BMC has read from the ISO, and no installer has reached " + p.installerURL(b.SourceServer)
	case h.loaderSent:
		text = "the host has fetched its boot loader, and no installer has reached " + p.installerURL(b.SourceServer)
	case h.discovered:
		text = "the host has asked for an address, and has fetched no boot loader from " + b.SourceServer
	default:
		text = "no DHCP request has come from " + strings.Join(macs(b.Netboot), " or ")
	}
	if h.trouble != "" {
		text += " (" + h.trouble + ")"
	}
	return text
}

// awaitDisk waits for the installer's end, which moves the phase on.
func (p *pass) awaitDisk(_ context.Context, images *images) error {
	b := p.BootMedia
	if _, err := p.offerInstaller(images); err != nil {
		return err
	}
	switch stalled := p.job.overdue(since(&b.Claim.HeardAt), p.timeouts.Stall); {
	case p.job.overdue(since(b.PhaseStartedAt), operation.WriteLimit):
		return fail(reasonStalled, "the installer has not filled the disk in %s; its last word was: %s", operation.WriteLimit, p.Message)
	case stalled && b.BootAttempts >= operation.BootAttempts:
		return fail(reasonStalled, "the installer made no progress for %s, in the last of %d attempts; its last word was: %s", p.timeouts.Stall, b.BootAttempts, p.Message)
	case stalled:
		p.say("trying again, since the installer made no progress for %s", p.timeouts.Stall)
		p.beginAttempt()
	}
	return nil
}
