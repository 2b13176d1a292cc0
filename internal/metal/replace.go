package metal

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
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
	case !p.isWhole():
		return p.giveUpRecord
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

// isWhole is false for a record that was edited by hand, or written by a release with other phases.
func (r *record) isWhole() bool {
	switch b := r.BootMedia; b.Phase {
	case v1alpha3.BootMediaPreparing, v1alpha3.BootMediaBooting, v1alpha3.BootMediaDetaching:
		return r.Input.Redfish != nil || r.Attempts == 0
	case v1alpha3.BootMediaAttaching:
		return r.Input.Redfish != nil
	case v1alpha3.BootMediaInstalling, v1alpha3.BootMediaReleased:
		return b.Claim != nil
	}
	return false
}

// giveUpRecord lets the next operation have its turn, and guesses nothing about the host.
func (p *pass) giveUpRecord(context.Context) error {
	const cause = "the operation's status.targets[0].bootMedia cannot be understood"
	p.set(v1alpha3.MachineOperationTargetConditionAborted, true, reasonStatusInvalid, cause)
	p.set(v1alpha3.MachineOperationTargetConditionCleanedUp, false, reasonStatusInvalid, byHand+"check the host's disk, power, media and boot override")
	p.release()
	p.BootMedia.Abandoned = true
	p.end(v1alpha3.OperationPhaseFailed, reasonStatusInvalid, cause+p.leftOver())
	return nil
}

func newAttempt() string { return strings.ToLower(rand.Text()[:8]) }

// prepare touches nothing before the BMC is known to offer this boot, and both images are here and whole.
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
		if err := system.CanBoot(ctx, p.override()); err != nil {
			return bmcError{err}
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
	next := p.override()
	if next.Source == redfish.HTTP {
		next.URL = p.netboot.ISOURL(*boot)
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

func (r *record) override() redfish.Boot {
	switch r.BootMedia.Netboot.TargetBootProtocol() {
	case v1alpha3.PXEBootProtocolHTTP:
		return redfish.Boot{Source: redfish.HTTP}
	case v1alpha3.PXEBootProtocolVirtualMedia:
		return redfish.Boot{Source: redfish.Media, MediaTarget: r.Input.Redfish.MediaBootTarget}
	}
	return redfish.Boot{Source: redfish.Network}
}

// grace is the time that the host gets to shut down. The installer has nothing to save, and no power button.
func (r *record) grace() time.Duration {
	if r.BootMedia.Claim != nil {
		return 0
	}
	return r.timeouts.Shutdown
}
