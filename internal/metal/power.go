package metal

import (
	"context"
	"errors"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/redfish"
)

// The values of a target's PowerOrder.
const (
	orderShutdown = "GracefulShutdown"
	orderForceOff = "ForceOff"
	orderOn       = "On"
)

// Each order names a state, never a change, and the stage moves on only once that state has been read. So an order that
// is given again, after a lost reply or a failover, cannot restart a host a second time.

// switchPower is the whole of HostPowerOn, HostPowerOff and HostHardReboot.
func (p *pass) switchPower(ctx context.Context) error {
	kind, off := p.op.Spec.OperationKind, p.goingOff()
	reached, err := p.reachPower(ctx, p.timeouts.Shutdown)
	switch {
	case !reached:
	case off && kind == v1alpha3.OperationHostHardReboot:
		p.enter(v1alpha3.OperationStagePoweringOn)
	case off && p.Attempts == 0, !off && p.Attempts == 0 && kind == v1alpha3.OperationHostPowerOn:
		p.end(v1alpha3.OperationPhaseComplete, v1alpha3.ReasonSucceeded, p.Message+" already")
	default:
		p.end(v1alpha3.OperationPhaseComplete, v1alpha3.ReasonSucceeded, p.Message)
	}
	return err
}

func (r *record) goingOff() bool {
	return r.Stage == v1alpha3.OperationStagePoweringOff || r.Stage == v1alpha3.OperationStageWaitingOff
}

func (r *record) goingOn() bool {
	return r.Stage == v1alpha3.OperationStagePoweringOn || r.Stage == v1alpha3.OperationStageWaitingOn
}

// reachPower works towards the state that the stage stands for. grace is the OS's time to shut down.
func (p *pass) reachPower(ctx context.Context, grace time.Duration) (reached bool, err error) {
	want, word, order := redfish.On, "on", orderOn
	if p.goingOff() {
		want, word, order = redfish.Off, "off", orderForceOff
	} else {
		grace = 0
	}
	system, err := p.bmc(ctx)
	if system == nil {
		return false, err
	}
	state, err := system.Power(ctx)
	if err != nil {
		return false, bmcError{err}
	}
	sinceOrder, underWay := since(p.LastAttemptAt), state != redfish.On && state != redfish.Off
	switch {
	case state == want:
		p.bmcAnswered()
		p.say("the host is %s", word)
		p.PowerOrder = ""
		return true, nil
	case p.PowerOrder == order && (p.job.lastOrder == order || underWay) && p.job.overdue(since(p.StageStartedAt), p.timeouts.BMC):
		return false, fail(reasonPowerTimeout, "the BMC took the order %s, but after %s still gives the power as %s; "+
			"look at its event log", order, p.timeouts.BMC, state)
	case p.PowerOrder == "" && grace > 0:
		// A BMC that will not press the button can still cut the power.
		if err := p.orderPower(ctx, orderShutdown, system.Shutdown); !refusedByBMC(err) {
			return false, err
		}
	case p.PowerOrder == orderShutdown && sinceOrder < grace,
		p.PowerOrder == order && (underWay || sinceOrder < min(time.Minute, p.timeouts.BMC/3)):
		p.bmcAnswered()
		p.sayOrder(p.PowerOrder)
		return false, nil
	}
	give := system.PowerOn
	if want == redfish.Off {
		give = system.ForceOff
	}
	if err = p.orderPower(ctx, order, give); refusedByBMC(err) {
		// Some refuse an order for the state that the host has just reached by itself.
		if state, again := system.Power(ctx); again == nil && state == want {
			return false, nil
		}
	}
	return false, err
}

func (p *pass) orderPower(ctx context.Context, order string, give func(context.Context) error) error {
	ordering, waiting := v1alpha3.OperationStagePoweringOff, v1alpha3.OperationStageWaitingOff
	if order == orderOn {
		ordering, waiting = v1alpha3.OperationStagePoweringOn, v1alpha3.OperationStageWaitingOn
	}
	p.sayOrder(order)
	before, at := p.PowerOrder, p.LastAttemptAt
	if order != before || order != p.job.lastOrder {
		p.StageStartedAt = now()
	}
	p.Stage, p.PowerOrder = ordering, order
	err := p.tell(ctx, give)
	if errors.Is(err, redfish.ErrUnsupported) { // Nothing was sent.
		p.Attempts--
	}
	if cause := bmcCause(err); cause != nil && !errors.Is(cause, redfish.ErrNoAnswer) { // It was not carried out.
		if p.PowerOrder = before; before != "" {
			p.LastAttemptAt = at
		}
		return err
	}
	if err == nil || bmcCause(err) != nil {
		p.job.lastOrder = order
	}
	p.Stage = waiting
	return err
}

func (r *record) sayOrder(order string) {
	switch order {
	case orderOn:
		r.say("powering the host on")
	case orderShutdown:
		r.say("asking the host to shut down; its power is cut if it has not within %s", r.timeouts.Shutdown)
	default:
		r.say("cutting the host's power")
	}
}
