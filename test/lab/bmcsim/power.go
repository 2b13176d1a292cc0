package bmcsim

import (
	"net/http"
	"slices"
	"time"
)

const resetAction = "#ComputerSystem.Reset"

// PowerState is the host's power, in Redfish's words.
type PowerState string

// The power states.
const (
	On          PowerState = "On"
	Off         PowerState = "Off"
	PoweringOn  PowerState = "PoweringOn"
	PoweringOff PowerState = "PoweringOff"
)

// Host connects a BMC to what it powers. Any hook may be nil. They run one at
// a time, before the reset is answered unless there is a PowerDelay, and may
// call the BMC's methods.
type Host struct {
	// PowerOn starts the host, and returns without waiting for it to boot.
	PowerOn func(Boot)
	// PowerOff cuts the power, and returns when the host has stopped.
	PowerOff func()
	// Shutdown presses the power button; the host calls HostOff when it is
	// down. If it is nil, a graceful shutdown is a PowerOff.
	Shutdown func()
}

// Power is the host's present state.
func (b *BMC) Power() PowerState {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.power
}

// HostOff tells the BMC that the host went off by itself. It calls no hook,
// and means nothing while the PowerOff hook is due or running.
func (b *BMC) HostOff() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cuts == 0 {
		b.settle(Off)
	}
}

// HostRebooted tells the BMC that the host restarted by itself, or that someone
// switched it on, and returns what it now boots from. Like HostOff it calls no
// hook, and means nothing while the power is being cut.
func (b *BMC) HostRebooted() Boot {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cuts > 0 || b.power == PoweringOff {
		return Boot{}
	}
	b.settle(On)
	return b.boot()
}

// settle sets the state, and abandons any change that is under way.
func (b *BMC) settle(state PowerState) {
	if b.transition != nil {
		b.transition.Stop()
	}
	b.power, b.transition = state, nil
}

// pass goes through a state of transition, and then calls arrive.
func (b *BMC) pass(through PowerState, arrive func()) {
	b.settle(through)
	if b.powerDelay == 0 {
		arrive()
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(b.powerDelay, func() {
		b.locked(func() {
			if b.transition == timer {
				arrive()
			}
		})
		b.runHooks()
	})
	b.transition = timer
}

func (b *BMC) runHooks() {
	b.hookTurn.Lock()
	defer b.hookTurn.Unlock()
	var due []func()
	b.locked(func() {
		if !b.stopped {
			due, b.hooks = b.hooks, nil
		}
	})
	for _, hook := range due {
		if hook != nil {
			hook()
		}
	}
}

func (b *BMC) reset(c call) reply {
	action, kind := b.tree[c.subject].At("Actions", resetAction), c.Detail
	allowed := slices.Concat(action.list("ResetType@Redfish.AllowableValues"), b.tree.parameter(action, "ResetType").list("AllowableValues"))
	switch {
	case kind == "":
		return badField("ActionParameterMissing", "ResetType", "is required", "Reset", "ResetType")
	case len(allowed) > 0 && !slices.Contains(allowed, kind):
		return badField("ActionParameterValueNotInList", "ResetType", "cannot be "+kind, kind, "ResetType", "Reset")
	case b.faults.IgnorePower || c.subject != b.system:
		return done
	}
	running := b.power == On || b.power == PoweringOff
	if kind == "PushPowerButton" {
		if kind = "On"; running {
			kind = "GracefulShutdown"
		}
	}
	switch kind {
	case "On", "ForceOn":
		if b.power == PoweringOff {
			return BusyConflict.reply()
		}
		if b.power != Off {
			return b.samePower()
		}
		b.pass(PoweringOn, b.switchOn)
	case "ForceOff":
		if b.power == Off {
			return b.samePower()
		}
		if running {
			b.pass(PoweringOff, b.switchOff)
		} else {
			b.settle(Off)
		}
	case "GracefulShutdown", "Off":
		switch {
		case b.power == Off:
			return b.samePower()
		case b.faults.IgnoreShutdown || b.power != On:
		case b.host.Shutdown != nil:
			b.hooks = append(b.hooks, b.host.Shutdown)
		default:
			b.pass(PoweringOff, b.switchOff)
		}
	case "ForceRestart", "GracefulRestart", "PowerCycle":
		if running {
			b.switchOff()
		}
		b.pass(PoweringOn, b.switchOn)
	case "Nmi":
	default:
		return badField("ActionParameterValueNotInList", "ResetType", "cannot be "+kind, kind, "ResetType", "Reset")
	}
	return done
}

func (b *BMC) samePower() reply {
	if b.faults.RefuseSamePower {
		return refuse(http.StatusConflict, "IDRAC.2.8.PSU501", "The server is already in that power state.")
	}
	return done
}

func (b *BMC) switchOn() {
	b.settle(On)
	if boot := b.boot(); b.host.PowerOn != nil {
		b.hooks = append(b.hooks, func() { b.host.PowerOn(boot) })
	}
}

func (b *BMC) switchOff() {
	b.settle(Off)
	b.cuts++
	b.hooks = append(b.hooks, b.host.PowerOff, func() { b.locked(func() { b.cuts-- }) })
}
