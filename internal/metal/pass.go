package metal

import (
	"context"
	"errors"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/internal/redfish"
)

// pass takes an operation as far as it can go without waiting.
type pass struct {
	*site
	*record
	job *job
	// machine is nil if the cache has none of that name.
	machine *v1alpha3.Machine
}

// step acts, or finds that it has to wait. If it has moved the operation to another stage or phase, the next follows.
type step func(context.Context) error

func (p *pass) run(ctx context.Context) error {
	if !started(p.op) {
		if p.over() || p.op.DeletionTimestamp != nil {
			return p.hold(ctx, false)
		}
		err := p.start(ctx)
		if what, ok := errors.AsType[waitFor](err); ok {
			return p.keepWaiting(ctx, p.op, string(what))
		} else if err != nil || !started(p.op) {
			return err
		}
	}
	for {
		before := p.place()
		next := p.next()
		if next == nil {
			break
		}
		if err := p.weigh(ctx, next(ctx)); err != nil {
			return err
		}
		if p.over() && !p.hasMedia() {
			p.hangUp()
		}
		if err := p.save(ctx, p.client); err != nil {
			return err
		}
		if before == p.place() {
			return nil
		}
		p.log.Info(p.Message, "operation", p.op.Name, "machine", p.MachineRef, "stage", p.Stage)
	}
	if err := p.save(ctx, p.client); err != nil {
		return err
	}
	return p.hold(ctx, false)
}

type place struct {
	phase v1alpha3.OperationPhase
	media string
	stage v1alpha3.OperationStage
}

func (p *pass) place() place {
	at := place{phase: p.Phase, stage: p.Stage}
	if p.BootMedia != nil {
		at.media = p.BootMedia.Phase
	}
	return at
}

func (p *pass) hasMedia() bool { return p.BootMedia != nil && !p.BootMedia.Released }

// next returns nil once there is nothing more to do.
func (p *pass) next() step {
	cancelled := p.op.DeletionTimestamp != nil
	switch {
	case p.BootMedia != nil:
		return p.nextOfReplace()
	case p.over(), cancelled && (p.op.Spec.OperationKind != v1alpha3.OperationHostHardReboot || p.Attempts == 0):
		return nil
	}
	return p.switchPower
}

// waitFor is an error that keeps an operation Pending.
type waitFor string

func (w waitFor) Error() string { return "waiting for " + string(w) }

// start freezes the input, or ends the operation. It touches no BMC.
func (p *pass) start(ctx context.Context) error {
	// The cache may show the order before the edit of the Machine that came ahead of it.
	m, err := fleet.MachineNamed(ctx, p.live, p.MachineRef)
	if err != nil {
		return err
	}
	kind := p.op.Spec.OperationKind
	if p.machine = m; !p.serves(p.op, m) || m.DeletionTimestamp != nil || time.Now().After(operation.StartDeadline(p.op)) {
		p.dismiss(ctx, p.job)
		return nil
	}
	p.Phase, p.reason, p.StartedAt, p.ObservedGeneration = v1alpha3.OperationPhaseInProgress, v1alpha3.ReasonInProgress, now(), m.Generation
	p.Input = &v1alpha3.MachineOperationTargetInput{Site: p.Site, Redfish: m.Spec.Netboot().Redfish.DeepCopy()}
	switch err = p.checkOrder(); {
	case err != nil:
	case kind == v1alpha3.OperationHostReplace:
		err = p.planReplace(ctx)
	case kind == v1alpha3.OperationHostPowerOn:
		p.enter(v1alpha3.OperationStagePoweringOn)
	default:
		p.enter(v1alpha3.OperationStagePoweringOff)
	}
	if f, ok := failed(err); ok {
		p.BootMedia = nil
		p.end(v1alpha3.OperationPhaseFailed, f.reason, f.message)
	} else if err != nil {
		return err
	}
	p.say("starting")
	if err := p.hold(ctx, !p.over() && (kind == v1alpha3.OperationHostReplace || kind == v1alpha3.OperationHostHardReboot)); err != nil {
		return err
	}
	return p.save(ctx, p.client)
}

// checkOrder also gives the BMC's address its one spelling.
func (p *pass) checkOrder() (err error) {
	if _, err := operation.Parse(p.op.Spec.OperationKind, p.op.Spec.Parameters); err != nil {
		return fail(operation.ReasonInvalidParameters, "%v", err)
	}
	if reason, err := operation.CheckMetal(p.op.Spec.OperationKind, p.machine); err != nil {
		return fail(reason, "%v", err)
	}
	if bmc := p.Input.Redfish; bmc != nil {
		if bmc.URL, err = redfish.ParseURL(bmc.URL); err != nil {
			p.Input.Redfish = nil // Every agent can read it, and it may hold a password.
			return fail(reasonInvalidSpec, "redfish.url: %v", err)
		}
	}
	return nil
}

// weigh turns a step's error into status. What it returns is the API server's, and is tried again.
func (p *pass) weigh(ctx context.Context, err error) error {
	if cause := bmcCause(err); cause != nil {
		err = p.weighBMC(ctx, cause)
	}
	f, ok := failed(err)
	switch {
	case !ok:
		return err
	case p.op.Spec.OperationKind == v1alpha3.OperationHostHardReboot && (p.goingOn() || p.PowerOrder != ""):
		p.end(v1alpha3.OperationPhaseFailed, f.reason, f.message+". The host may be left off")
	case p.BootMedia == nil:
		p.end(v1alpha3.OperationPhaseFailed, f.reason, f.message)
	case p.BootMedia.Phase == v1alpha3.BootMediaDetaching:
		p.giveUpStage(f)
	default:
		p.abort(f)
	}
	return nil
}

// hold sets or lifts the finalizer.
func (p *pass) hold(ctx context.Context, wanted bool) error {
	patch := client.MergeFromWithOptions(p.op.DeepCopy(), client.MergeFromWithOptimisticLock{})
	change := controllerutil.RemoveFinalizer
	if wanted {
		change = controllerutil.AddFinalizer
	}
	if !change(p.op, v1alpha3.FinalizerBootMedia) {
		return nil
	}
	if !wanted {
		p.logOut(p.job)
	}
	return p.client.Patch(ctx, p.op, patch, fieldOwner)
}
