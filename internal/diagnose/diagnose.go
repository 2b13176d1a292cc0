// Package diagnose names what ails a Machine, and what to do next, from what the cluster knows. It is pure.
package diagnose

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/internal/vitals"
)

// State says which part of a Machine is at fault, if any.
type State string

// The states.
const (
	// Offline is a host of which neither the kubelet nor the agent is heard.
	Offline State = "Offline"
	// Sick is a node that is not well, on a host that is still heard.
	Sick State = "Sick"
	// JoinFailed is a host whose Node has never been Ready, and will not be by itself.
	JoinFailed State = "JoinFailed"
	// AgentDown is a node that serves without its agent.
	AgentDown State = "AgentDown"
	// Degraded is a node that serves, with something else wrong.
	Degraded State = "Degraded"
	Revoked  State = "Revoked"
	// Busy is a host that is joining, rebooting or being replaced.
	Busy State = "Busy"
	// Off is a host that an operation has powered off.
	Off State = "Off"
	// NoHost is a Machine that has none yet, or no longer.
	NoHost  State = "NoHost"
	Healthy State = "Healthy"
)

// Order lists the states, from the one that needs attention first.
var Order = []State{Offline, Sick, JoinFailed, AgentDown, Degraded, Revoked, Busy, Off, NoHost, Healthy}

// NeedsAttention reports whether somebody should look.
func (s State) NeedsAttention() bool { return slices.Index(Order, s) < slices.Index(Order, Revoked) }

// Finding is the root cause.
type Finding struct {
	State State
	// Reason is that of the condition which tells most.
	Reason, Message string
	Since           time.Time
	Next            []Step
}

// Step is something to do, with the arguments of kubectl, or else with a command for the host.
type Step struct {
	To      string
	Kubectl []string
	OnHost  string
}

// These are how long a join or a reboot may go on before it needs attention, even though nothing has failed yet.
const (
	joinTakes   = 20 * time.Minute
	rebootTakes = 15 * time.Minute
)

// Of examines a Machine. heard is the time of its agent's last heartbeat, or zero if that is not known.
func Of(m *v1alpha3.Machine, heard, now time.Time) Finding {
	ready := condition(m, v1alpha3.MachineConditionReady)
	f := Finding{Reason: ready.Reason, Message: cmp.Or(m.Status.Message, "the controller has yet to look at it"), Since: ready.LastTransitionTime.Time}
	problems := vitals.Problems(m)
	switch ready.Reason {
	case v1alpha3.ReasonKeyRevoked:
		f.State = Revoked
	case v1alpha3.ReasonNoHost, v1alpha3.ReasonReset:
		f.State = NoHost
	case v1alpha3.ReasonPoweredOff:
		f.State = Off
	case v1alpha3.ReasonRebooting:
		if f.State = Busy; vitals.AgentSilent(m) && now.Sub(f.Since) > rebootTakes {
			f.State, f.Message = Offline, "it has not come back, and "+f.Message
		}
	case v1alpha3.ReasonHostSilent:
		if f.State = Offline; heard.After(f.Since) && !vitals.AgentSilent(m) {
			f.State, f.Message = Sick, "its kubelet has stopped reporting, though its agent is still heard and sees nothing wrong"
		}
	case v1alpha3.ReasonHostUnhealthy:
		f.State, f.Reason = Sick, cmp.Or(condition(m, v1alpha3.MachineConditionNodeHealthy).Reason, f.Reason)
	case v1alpha3.ReasonNodeNotReady, v1alpha3.ReasonNodeDeleted:
		if f.State = Sick; ready.Reason == v1alpha3.ReasonNodeDeleted && vitals.AgentSilent(m) {
			f.State = Offline
		}
	case v1alpha3.ReasonBootstrapFailed:
		f.State = JoinFailed
		for _, kind := range []string{v1alpha3.MachineConditionNodeHealthy, v1alpha3.MachineConditionAgentBootstrapped} {
			if c := condition(m, kind); c.Status == metav1.ConditionFalse {
				f.Reason = c.Reason
			}
		}
	case v1alpha3.ReasonNodeReady:
		if f.State = Healthy; vitals.AgentSilent(m) {
			f = from(AgentDown, condition(m, v1alpha3.MachineConditionAgentSilent))
			// A token that could not be renewed is the likeliest reason for the silence.
			if renewal := condition(m, v1alpha3.MachineConditionCredentialRenewed); renewal.Status == metav1.ConditionFalse {
				f.Reason, f.Message = renewal.Reason, f.Message+"; before that, it could not renew its token: "+renewal.Message
			}
		} else if len(problems) > 0 {
			f = from(Degraded, problems[0])
		}
	case v1alpha3.ReasonJoining, v1alpha3.ReasonProvisioning:
		if f.State = Busy; vitals.AgentSilent(m) {
			f.State, f.Message = Offline, "it fell silent while it was joining, at: "+f.Message
		} else if registered := condition(m, v1alpha3.MachineConditionAgentBootstrapped); ready.Reason == v1alpha3.ReasonJoining &&
			now.Sub(registered.LastTransitionTime.Time) > joinTakes {
			f.State = JoinFailed
		}
	default:
		f.State = Busy
	}
	f.Next = next(m, f)
	return f
}

func condition(m *v1alpha3.Machine, kind string) metav1.Condition {
	return *cmp.Or(meta.FindStatusCondition(m.Status.Conditions, kind), &metav1.Condition{})
}

func from(state State, c metav1.Condition) Finding {
	return Finding{State: state, Reason: c.Reason, Message: c.Message, Since: c.LastTransitionTime.Time}
}

func berth(to string, args ...string) Step {
	return Step{To: to, Kubectl: append([]string{"berth"}, args...)}
}

// mendedByRestart holds the reasons that a new start of the machine may remove.
var mendedByRestart = []string{
	"KubeletFailed", "ContainerdFailed", "CoreDNSFailed", "MachineFailed", "GPUsMissing", v1alpha3.ReasonNodeNotReady, v1alpha3.ReasonHostSilent,
}

func next(m *v1alpha3.Machine, f Finding) (steps []Step) {
	_, noBMC := operation.CheckMetal(v1alpha3.OperationHostHardReboot, m)
	bundle := berth("get its logs", "support-bundle", m.Name)
	switch {
	case f.State == NoHost && operation.BareMetal(m):
		return []Step{berth("erase its disk and install it", "replace", m.Name)}
	case f.State == NoHost && m.Spec.SSH != nil:
		return []Step{berth("install it", "ssh-install", m.Name)}
	case f.State == NoHost:
		return []Step{berth("get the command that joins a host", "token", "create", "--machine", m.Name)}
	case f.State == Off:
		return []Step{berth("start it", "power-on", m.Name)}
	case f.State == Offline && noBMC == nil:
		return []Step{berth("cut the power and restore it", "host-reboot", "--hard", m.Name)}
	case f.State == Offline:
		return []Step{
			{To: "see why, once somebody has checked its power and network", OnHost: "berth status"},
			berth("give it up, if it is gone for good", "remove", "--skip-reset", m.Name),
		}
	case f.State == Healthy, f.State == Revoked:
		return nil
	case f.State == Busy:
		return []Step{berth("follow it", "status", "--watch", m.Name)}
	case vitals.AgentSilent(m):
		if steps = []Step{{To: "see why the agent is down", OnHost: "berth logs"}}; noBMC == nil {
			steps = append(steps, berth("cut the power and restore it, once you have drained the node", "host-reboot", "--hard", m.Name))
		}
		return steps
	}
	if c := m.Status.DesiredConfiguration; c != nil && condition(m, v1alpha3.MachineConditionNodeUpdated).Reason == v1alpha3.ReasonFailed {
		steps = append(steps, berth("see how its update went", "rollout", "status", "--no-wait", c.Name))
	}
	if f.Reason == "InvalidSpec" || strings.HasPrefix(f.Reason, "Image") {
		steps = append(steps, Step{To: "see the settings that it was given", Kubectl: []string{"describe", "machine", m.Name}})
	}
	if steps = append(steps, bundle); f.State == Sick && slices.Contains(mendedByRestart, f.Reason) {
		steps = append(steps, berth("restart the node", "node-reboot", m.Name))
	}
	return steps
}
