package phase

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/internal/vitals"
)

type verdict struct {
	phase           v1alpha3.MachinePhase
	reason, message string
}

// judge finds the phase and its root cause. n is nil if the Machine has no Node.
func judge(m *v1alpha3.Machine, n *corev1.Node) verdict {
	agent := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionAgentBootstrapped)
	switch {
	case m.IsRevoked():
		return verdict{v1alpha3.MachinePhaseFailed, v1alpha3.ReasonKeyRevoked, meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionRevoked).Message}
	case fleet.KeyHash(m) == "":
		if _, err := enroll.NormalizeName(m.Name); err != nil {
			return verdict{v1alpha3.MachinePhasePending, v1alpha3.ReasonNoHost, "no host can enrol: " + err.Error()}
		}
		if ssh := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionSSHReachable); ssh != nil && m.Spec.SSH != nil {
			return verdict{v1alpha3.MachinePhasePending, v1alpha3.ReasonNoHost, "no host has enrolled; SSH: " + ssh.Message}
		}
		if operation.BareMetal(m) {
			return verdict{v1alpha3.MachinePhasePending, v1alpha3.ReasonNoHost, "no host has enrolled; to erase its disk and install it, run `kubectl berth replace " + m.Name + "`"}
		}
		return verdict{v1alpha3.MachinePhasePending, v1alpha3.ReasonNoHost, "no host has enrolled; run `berth join` on it, or see `kubectl get joinrequests`"}
	case m.WasReset():
		return verdict{v1alpha3.MachinePhasePending, v1alpha3.ReasonReset, afterReset(m, n)}
	case agent == nil:
		return verdict{v1alpha3.MachinePhaseProvisioning, v1alpha3.ReasonProvisioning, "the host has enrolled; waiting for its agent's first report"}
	case agent.Status != metav1.ConditionTrue && agent.Reason == v1alpha3.ReasonRunning:
		return verdict{v1alpha3.MachinePhaseProvisioning, v1alpha3.ReasonProvisioning, cmp.Or(agent.Message, "the agent is preparing the machine")}
	case agent.Status != metav1.ConditionTrue:
		return verdict{v1alpha3.MachinePhaseFailed, v1alpha3.ReasonBootstrapFailed, cmp.Or(agent.Message, agent.Reason)}
	case n != nil && vitals.IsReady(n), vitals.FollowsReady(vitals.ReadyReason(m)):
		return judgeJoined(m, n)
	case sickness(m) != "":
		return verdict{v1alpha3.MachinePhaseFailed, v1alpha3.ReasonBootstrapFailed, sickness(m)}
	case n == nil:
		return verdict{v1alpha3.MachinePhaseJoining, v1alpha3.ReasonJoining, "waiting for Node " + fleet.NodeName(m) + " to register"}
	default:
		return verdict{v1alpha3.MachinePhaseJoining, v1alpha3.ReasonJoining, notReady(m, n)}
	}
}

// judgeJoined judges a Machine whose Node is, or has been, Ready.
func judgeJoined(m *v1alpha3.Machine, n *corev1.Node) verdict {
	failed := func(reason, message string) verdict { return verdict{v1alpha3.MachinePhaseFailed, reason, message} }
	silent := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionAgentSilent)
	if n != nil && silent != nil && vitals.Readiness(n).Status == corev1.ConditionUnknown {
		message := fmt.Sprintf("the host is offline: neither its kubelet nor its agent has been heard since %s; check its power and network",
			vitals.Readiness(n).LastTransitionTime.UTC().Format(time.RFC3339))
		if cause := sickness(m); cause != "" {
			message += ". Its last word was: " + cause
		}
		return failed(v1alpha3.ReasonHostSilent, message)
	}
	if cause := sickness(m); cause != "" {
		return failed(v1alpha3.ReasonHostUnhealthy, cause)
	}
	if n == nil {
		return failed(v1alpha3.ReasonNodeDeleted, "Node "+fleet.NodeName(m)+" was deleted; its agent registers it again, so if it stays away, check the host's power and network")
	}
	switch ready := vitals.Readiness(n); ready.Status {
	case corev1.ConditionTrue:
		if silent != nil {
			return verdict{v1alpha3.MachinePhaseReady, v1alpha3.ReasonNodeReady, "Node " + n.Name + " is Ready, but " + silent.Message}
		}
		return verdict{v1alpha3.MachinePhaseReady, v1alpha3.ReasonNodeReady, "Node " + n.Name + " is Ready"}
	case corev1.ConditionUnknown:
		return failed(v1alpha3.ReasonHostSilent, fmt.Sprintf("the host has been silent since %s: its kubelet stopped reporting "+
			"and its agent names no cause; check its power and network", ready.LastTransitionTime.UTC().Format(time.RFC3339)))
	default:
		return failed(v1alpha3.ReasonNodeNotReady, notReady(m, n))
	}
}

// restarts reports whether an operation is at a point where the node may be down.
func restarts(op v1alpha3.MachineOperation) bool {
	if op.Status.Phase != v1alpha3.OperationPhaseInProgress {
		return false
	}
	kind := op.Spec.OperationKind
	if kind == v1alpha3.OperationNodeRepave && len(op.Status.Targets) > 0 {
		steps := operation.Steps(kind, operation.Parameters{Drain: true})
		return slices.Index(steps, operation.Step(op.Status.Targets[0].Stage)) >= slices.Index(steps, operation.SwitchNode)
	}
	return kind == v1alpha3.OperationNodeReboot || kind == v1alpha3.OperationHostSoftReboot
}

// during puts a reboot or repave that is under way in the place of its symptoms.
func (v verdict) during(ops []v1alpha3.MachineOperation) verdict {
	i := slices.IndexFunc(ops, restarts)
	if i < 0 || v.phase == v1alpha3.MachinePhasePending {
		return v
	}
	// A live change takes nothing down.
	if v.phase == v1alpha3.MachinePhaseReady && strings.EqualFold(ops[i].Spec.Parameters[operation.ParamUpTo], string(v1alpha3.DisruptionLive)) {
		return v
	}
	if vitals.FollowsReady(v.reason) {
		v.reason = v1alpha3.ReasonRebooting
	}
	v.phase = v1alpha3.MachinePhaseRebooting
	v.message = inProgress(&ops[i])
	return v
}

// inProgress does not copy the operation's own message, which would have the Machine rewritten at each step.
func inProgress(op *v1alpha3.MachineOperation) string {
	return fmt.Sprintf("%s is in progress; see `kubectl get machineoperation %s`", op.Spec.OperationKind, op.Name)
}

func afterReset(m *v1alpha3.Machine, n *corev1.Node) string {
	key := "TPM"
	if m.Status.Identity.KeyType != v1alpha3.KeyTypeTPM {
		key = "key file; if that was purged, delete this Machine and use a new token"
	}
	message := "the host was reset; to join again, run `berth join --name " + m.Name + "` on it with the controller's URL and CA hash, " +
		"which needs no token with the same " + key
	if n == nil {
		return message
	}
	if restraints := fleet.Restraints(m, n); len(restraints) > 0 {
		message += fmt.Sprintf(". Node %s is kept because it has %s; remove it with `kubectl delete node %[1]s`", n.Name, brief.Some(restraints))
	}
	return message
}

// sickness is what the agent says is wrong on the host, or "".
func sickness(m *v1alpha3.Machine) string {
	c := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionNodeHealthy)
	if c == nil || c.Status != metav1.ConditionFalse {
		return ""
	}
	return cmp.Or(c.Message, c.Reason)
}

func notReady(m *v1alpha3.Machine, n *corev1.Node) string {
	ready := vitals.Readiness(n)
	for _, kind := range []string{v1alpha3.MachineConditionSiteJoined, v1alpha3.MachineConditionPodNetworkReady} {
		if meta.IsStatusConditionFalse(m.Status.Conditions, kind) && strings.Contains(ready.Message, "NetworkPluginNotReady") {
			return "Node " + n.Name + " has no pod network: " + meta.FindStatusCondition(m.Status.Conditions, kind).Message
		}
	}
	return "Node " + n.Name + " is not Ready: " + cmp.Or(ready.Message, ready.Reason, "its kubelet has not reported yet")
}

func (v verdict) conditions(m *v1alpha3.Machine) []metav1.Condition {
	done := v.phase != v1alpha3.MachinePhasePending && v.phase != v1alpha3.MachinePhaseProvisioning &&
		meta.IsStatusConditionTrue(m.Status.Conditions, v1alpha3.MachineConditionAgentBootstrapped)
	reason, message := v.reason, v.message
	if done {
		reason, message = v1alpha3.ReasonSucceeded, "the kubelet has registered its Node"
	}
	provisioned := condition(m, v1alpha3.MachineConditionProvisioned, done, reason, message)
	// It names the generation that was provisioned, which later edits do not change.
	if old := meta.FindStatusCondition(m.Status.Conditions, provisioned.Type); done && old != nil && old.Status == metav1.ConditionTrue {
		provisioned.ObservedGeneration = old.ObservedGeneration
	}
	return []metav1.Condition{
		condition(m, v1alpha3.MachineConditionProvisioning, v.phase == v1alpha3.MachinePhaseProvisioning, reason, message),
		provisioned,
		condition(m, v1alpha3.MachineConditionReady, v.phase == v1alpha3.MachinePhaseReady, v.reason, v.message),
	}
}
