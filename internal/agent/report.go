package agent

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/controllerlink"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/internal/status"
	"github.com/berth-project/berth/internal/version"
	"github.com/berth-project/berth/internal/vitals"
)

// view is all that a report is made from.
type view struct {
	committed *commit
	nodeIP    string
	// step is the title of the join step under way.
	step     string
	starting bool
	// node is nil until this boot's kubelet has written it.
	node *corev1.Node
	// Each problem may be nil.
	disk, attempt, machine, lacks, network, config, renewal, apiServer *status.Problem
	drift                                                              *controllerlink.Drift
}

func (d *daemon) view() view {
	renewal, apiServer := d.link.Trouble()
	v := view{
		committed: d.machine.committed,
		step:      d.attempt.running,
		starting:  d.machine.starting(),
		node:      d.machine.freshNode(),
		disk:      diskProblem(d.state),
		attempt:   d.attempt.problem,
		machine:   cmp.Or(d.machine.problem, classify(errors.Join(d.machine.upkeepErr, d.updateErr), reasonMachineFailed)),
		lacks:     d.machine.lacks,
		network:   d.podNetwork.problem(d.link.Machine()),
		config:    d.configProblem,
		renewal:   classify(renewal, reasonEnrolmentFailed),
		apiServer: classify(apiServer, reasonAPIServerUnreachable),
		drift:     d.drift.report,
	}
	if ip := d.host.NodeIP(); ip.IsValid() && v.committed != nil {
		v.nodeIP = ip.String()
	}
	return v
}

// report is the one way by which the daemon's state reaches the cluster and the command line.
func (d *daemon) report() {
	v := d.view()
	// A host that is being taken apart would seem to be joining.
	if !d.operations.leaving() {
		o := v.observation()
		o.ProvisioningFormat, o.Agent.HostOverrides = d.cfg.ProvisioningFormat, d.cfg.Node.Overrides()
		o.Inventory, o.Agent.KernelModules = d.hardware.inventory, d.machine.modules
		if c := d.link.Credential(); c != nil {
			o.Agent.ControllerCA = string(c.ControllerCA())
			// The host has caught up only once its kubelet has.
			if v.committed == nil || d.link.HasKubeletCertificate(kubeletPKI(d.state), v.committed.Spec.Name) {
				o.Agent.Anchors = c.Grant.Anchors()
			}
		}
		if p, found := d.operations.journal.lastRepave(); found {
			o.Conditions = append(o.Conditions, nodeUpdated(p))
		}
		o.Agent.Network = d.podNetwork.report.Network
		o.Conditions = slices.Concat(o.Conditions, d.packaged.conditions(), d.podNetwork.conditions())
		d.link.Report(o)
	}
	d.board.update(func(h *status.Host) {
		h.Operation = nil
		if e := d.operations.journal.Current; e != nil {
			h.Operation = &status.Operation{Name: e.Name, Kind: string(e.Kind), Step: string(e.Progress.Step), Message: d.operations.activity}
		}
		h.State, h.Problems, h.Machine = v.state(), v.problems(), v.describeMachine()
		if c := d.link.Credential(); c != nil {
			h.Identity = &status.Identity{
				Controller: c.Grant.Controller.URL, KeyType: string(c.KeyType), KeyHash: string(c.KeyHash), RenewsAt: c.RenewAt,
			}
		}
	})
}

func nodeUpdated(p operation.Progress) metav1.Condition {
	c := metav1.Condition{Type: v1alpha3.MachineConditionNodeUpdated, Status: metav1.ConditionFalse, Reason: v1alpha3.ReasonInProgress, Message: p.Message}
	switch p.Phase {
	case v1alpha3.OperationPhaseComplete:
		c.Status, c.Reason = metav1.ConditionTrue, v1alpha3.ReasonSucceeded
	case v1alpha3.OperationPhaseFailed:
		c.Reason, c.Message = v1alpha3.ReasonFailed, p.Reason+": "+p.Message
	}
	return c
}

func (v view) bootstrapped() bool { return v.committed != nil && v.committed.Bootstrapped }

func (v view) observation() controllerlink.Observation {
	o := controllerlink.Observation{Agent: v1alpha3.AgentStatus{Version: version.Version, NodeIP: v.nodeIP}}
	if c := v.committed; c != nil {
		o.Agent.Image, o.Agent.ImageDigest, o.Agent.KubernetesVersion = c.Spec.Image, c.Image.Digest, c.KubernetesVersion
		if ref := c.confirmed().Ref; ref.UID != "" {
			o.Configuration = &ref
		}
	}
	add := func(conditionType string, p *status.Problem, otherwise metav1.ConditionStatus, reason, message string) {
		c := metav1.Condition{Type: conditionType, Status: otherwise, Reason: reason, Message: message}
		if p != nil {
			c.Status, c.Reason, c.Message = metav1.ConditionFalse, p.Reason, p.Message
		}
		o.Conditions = append(o.Conditions, c)
	}
	if !v.bootstrapped() {
		add(v1alpha3.MachineConditionAgentBootstrapped, v.attempt, metav1.ConditionFalse, v1alpha3.ReasonRunning, v.step)
		return o
	}
	add(v1alpha3.MachineConditionAgentBootstrapped, nil, metav1.ConditionTrue, v1alpha3.ReasonSucceeded, "the kubelet has registered its Node")
	upkeep := v.attempt
	if upkeep != nil && v.renewal != nil && upkeep.Reason == v.renewal.Reason {
		upkeep = nil // That has its own condition, and does not harm the node.
	}
	if fault := cmp.Or(v.disk, v.machine, v.lacks, upkeep, v.config); v.starting {
		add(v1alpha3.MachineConditionNodeHealthy, fault, metav1.ConditionUnknown, reasonStarting, "the machine is starting or stopping")
	} else {
		add(v1alpha3.MachineConditionNodeHealthy, fault, metav1.ConditionTrue, "Healthy", "the machine's services answer")
	}
	add(v1alpha3.MachineConditionCredentialRenewed, v.renewal, metav1.ConditionTrue, v1alpha3.ReasonSucceeded, "the host holds a fresh token")
	o.Drift = v.drift
	return o
}

func (v view) state() status.State {
	switch {
	case !v.bootstrapped():
		return status.Joining
	case v.machine == nil && v.apiServer == nil && v.nodeProblem() == nil:
		return status.Ready
	default:
		return status.NotReady
	}
}

// problems lists causes before their effects, and each reason once.
func (v view) problems() []status.Problem {
	all := []*status.Problem{v.attempt, v.disk, v.machine, v.lacks, v.network, v.config, v.renewal, v.apiServer}
	if v.bootstrapped() {
		all[0], all[1] = v.disk, v.attempt
		if v.machine == nil && v.apiServer == nil {
			all = append(all, v.nodeProblem())
		}
	}
	var problems []status.Problem
	for _, p := range all {
		if p != nil && !slices.ContainsFunc(problems, func(known status.Problem) bool { return known.Reason == p.Reason }) {
			problems = append(problems, *p)
		}
	}
	return problems
}

func (v view) nodeProblem() *status.Problem {
	switch {
	case v.starting:
		return newProblem(reasonStarting, mayPass, "the machine is starting or stopping")
	case v.node == nil:
		return newProblem(reasonNotRegistered, mayPass, "the kubelet has not reported to the cluster since the machine started")
	}
	ready := vitals.Readiness(v.node)
	if ready.Status == corev1.ConditionTrue {
		return nil
	}
	message := cmp.Or(ready.Message, "the kubelet has not said whether it is ready")
	if strings.Contains(message, "NetworkPluginNotReady") {
		message = "it has no pod network yet: either a Site must give it one, or the cluster's CNI must run on it and write to " + node.CNIConfigDir
	}
	return newProblem(reasonNodeNotReady, mayPass, "the Node is not Ready: %s", message)
}

func (v view) describeMachine() *status.Machine {
	c := v.committed
	if c == nil {
		return nil
	}
	return &status.Machine{
		NodeName: c.Spec.Name, NodeIP: v.nodeIP, Image: c.Spec.Image, ImageDigest: c.Image.Digest,
		KubernetesVersion: c.KubernetesVersion, Slot: c.Slot, Configuration: c.Configuration.Ref.VersionName,
	}
}
