package metal

import (
	"context"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/redfish"
)

// cancellation says why a HostReplace is no longer wanted.
func (p *pass) cancellation() *failure {
	switch {
	case p.over(): // The main controller has given up on it.
		return &failure{p.reason, p.op.Status.Message}
	case p.op.DeletionTimestamp != nil:
		return fail(reasonCancelled, "the operation was deleted")
	case !isMachineOf(p.BootMedia, p.machine):
		return fail(reasonMachineDeleted, "Machine %s was deleted", p.MachineRef)
	}
	return nil
}

func (p *pass) cancel(ctx context.Context) (err error) {
	if p.machine, err = fleet.MachineNamed(ctx, p.live, p.MachineRef); err != nil { // The cache's word is not enough.
		return err
	}
	if f := p.cancellation(); f != nil {
		p.abort(f)
	}
	return nil
}

// abort begins the way out, which leaves the power as it was found unless the disk is half written.
func (r *record) abort(f *failure) {
	b := r.BootMedia
	r.set(v1alpha3.MachineOperationTargetConditionAborted, true, f.reason, f.message)
	r.say("cleaning up: %s", f.message)
	r.forgiveBMC()
	// An installer that is refused reboots. Firmware, a loader or a hung installer would stay where it is for good.
	stranded := b.BootAttempts > 0 && (!r.installerCalled() || f.reason == reasonNeverBooted)
	switch {
	case b.Released || b.Phase == v1alpha3.BootMediaDetaching:
	case r.Attempts == 0, // There is nothing to undo.
		r.goingOff() && r.PowerOrder != "": // The host may be on its way down, and can only be started once it is there.
		b.Phase, b.PhaseStartedAt = v1alpha3.BootMediaDetaching, now()
	case b.Claim != nil || !b.WasOn || stranded:
		r.enterPhase(v1alpha3.BootMediaDetaching, v1alpha3.OperationStagePoweringOff)
	default:
		r.enterPhase(v1alpha3.BootMediaDetaching, v1alpha3.OperationStageRestoringBoot)
	}
}

// detach puts the BMC in order. A stage that fails is given up, and the next is still tried.
func (p *pass) detach(ctx context.Context) error {
	b := p.BootMedia
	if b.Netboot.TargetBootProtocol() != v1alpha3.PXEBootProtocolVirtualMedia {
		p.jobs.offer(p.job, nil, nil)
	}
	if p.Attempts == 0 { // No BMC has been told anything.
		p.release()
		return nil
	}
	if p.over() && p.goingOff() { // It was given up on long ago, and somebody may have put the host to work since.
		p.leaveStage()
		return nil
	}
	if p.Stage != v1alpha3.OperationStageRestoringBoot {
		grace := p.grace()
		if b.LoaderStartedAt != nil && !b.WasOn {
			grace = 0
		}
		reached, err := p.reachPower(ctx, grace)
		if reached {
			p.leaveStage()
		}
		return err
	}
	system, err := p.bmc(ctx)
	if system == nil {
		return err
	}
	p.say("restoring the boot from disk")
	if err := p.tell(ctx, func(ctx context.Context) error { return p.restoreBoot(ctx, system) }); err != nil {
		return err
	}
	p.leaveStage()
	return nil
}

func (p *pass) restoreBoot(ctx context.Context, system *redfish.System) (err error) {
	if b := p.BootMedia; b.Netboot.TargetBootProtocol() == v1alpha3.PXEBootProtocolVirtualMedia {
		err = system.Eject(ctx, func(image string) bool { return strings.Contains(image, p.keys.bootPrefix(p.op.UID)) })
		// A drive that will not let go is all the more reason to clear the override.
		if err != nil && !errors.Is(err, redfish.ErrBusy) && !refusedByBMC(bmcError{err}) {
			return err
		}
	}
	fellBack, bootErr := system.BootFromDisk(ctx)
	if fellBack {
		p.set(v1alpha3.MachineOperationTargetConditionRedfishDisableBootOverrideUnsupported, true, "Unsupported",
			"the BMC cannot clear its boot override, so that is set to the disk")
	}
	return errors.Join(err, bootErr)
}

func (p *pass) leaveStage() {
	switch b := p.BootMedia; {
	case p.goingOff():
		p.enter(v1alpha3.OperationStageRestoringBoot)
	case p.Stage == v1alpha3.OperationStageRestoringBoot && b.WasOn && b.Claim == nil:
		p.enter(v1alpha3.OperationStagePoweringOn)
	default:
		p.release()
	}
}

func (p *pass) giveUpStage(f *failure) {
	p.leaveByHand(f)
	p.leaveStage()
}

// leaveByHand adds the present stage to what the operator has to finish.
func (r *record) leaveByHand(f *failure) {
	left := "eject any virtual media and clear the boot override"
	if r.goingOff() || r.goingOn() {
		left = "check the host's power"
	}
	if earlier := r.condition(v1alpha3.MachineOperationTargetConditionCleanedUp); earlier.Status == metav1.ConditionFalse {
		before, _, _ := strings.Cut(strings.TrimPrefix(earlier.Message, byHand), because)
		if strings.Contains(before, left) {
			return
		}
		left = before + ", and " + left
	}
	r.set(v1alpha3.MachineOperationTargetConditionCleanedUp, false, f.reason, byHand+left+because+f.message)
}

const (
	byHand  = "left to do by hand: "
	because = ", since "
)

// release lets the installer reboot: nothing that could start it again is mounted or served.
func (p *pass) release() {
	b := p.BootMedia
	p.jobs.offer(p.job, nil, nil)
	p.job.dropImages()
	p.hangUp()
	b.Cleaned, b.CleanedAt, b.Released = true, now(), true
	if left := p.condition(v1alpha3.MachineOperationTargetConditionCleanedUp); left.Status == metav1.ConditionFalse {
		p.log.Warn(left.Message, "operation", p.op.Name, "machine", p.MachineRef)
		// A deleted operation takes its status with it.
		p.events.Eventf(p.op, nil, corev1.EventTypeWarning, "CleanupFailed", "HostReplace", "Machine %s: %s", p.MachineRef, brief.Clip(left.Message, 900))
	} else {
		p.set(v1alpha3.MachineOperationTargetConditionCleanedUp, true, v1alpha3.ReasonSucceeded, "no media or boot override of this operation is left")
	}
	if p.holds(v1alpha3.MachineOperationTargetConditionAborted) {
		b.Phase, b.PhaseStartedAt = v1alpha3.BootMediaReleased, now()
		return
	}
	p.enterPhase(v1alpha3.BootMediaReleased, v1alpha3.OperationStageWaitingCloudInit)
}

// failForGood tells the cause, and what state the host is in.
func (p *pass) failForGood(ctx context.Context) error {
	if err := p.withdrawToken(ctx, p.op.UID); err != nil {
		return err
	}
	b, cause := p.BootMedia, p.condition(v1alpha3.MachineOperationTargetConditionAborted)
	disk := "No disk was touched"
	if b.Claim != nil && b.ImageWritten {
		disk = "The image is on " + b.Claim.Disk
	} else if b.Claim != nil {
		disk = b.Claim.Disk + " is partly overwritten"
	}
	b.Abandoned = true
	p.end(v1alpha3.OperationPhaseFailed, cause.Reason, strings.TrimSuffix(cause.Message, ".")+". "+disk+p.leftOver())
	return nil
}

func (r *record) leftOver() string {
	if c := r.condition(v1alpha3.MachineOperationTargetConditionCleanedUp); c.Status == metav1.ConditionFalse {
		return "; " + c.Message
	}
	return ""
}
