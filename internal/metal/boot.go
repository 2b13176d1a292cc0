package metal

import (
	"context"
	"strings"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
)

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
	case p.installerCalled():
		text = "it has called in, and is looking for the disk"
	case media && !h.loaderSent:
		text = "the BMC has not read the ISO from " + b.SourceServer
	case media:
		text = "the BMC has read from the ISO, and no installer has reached " + p.installerURL(b.SourceServer)
	case h.loaderSent:
		text = "the host has fetched its boot loader, and no installer has reached " + p.installerURL(b.SourceServer)
	case p.lacksTFTP(b.Netboot):
		text = noTFTP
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

// installerCalled reports whether the installer of the present boot has said hello, and has yet to claim a disk.
func (r *record) installerCalled() bool {
	b := r.BootMedia
	return b.Phase == v1alpha3.BootMediaBooting && b.LoaderStartedAt != nil && !b.LoaderStartedAt.Before(b.PhaseStartedAt)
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
