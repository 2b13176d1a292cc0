package metal

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/vitals"
)

// awaitNode completes a HostReplace on proof that the new OS runs the node. A Ready Node alone is none: it may be the
// old kubelet's last word, or that of an old OS on another disk, which enrols for no new bootstrap credential.
func (p *pass) awaitNode(ctx context.Context) error {
	b, m := p.BootMedia, p.machine
	firstBoot := p.condition(v1alpha3.MachineOperationConditionCloudInitDone)
	enrolled := credentialID(m) != "" && credentialID(m) != b.Claim.FormerCredentialID
	if p.Stage != v1alpha3.OperationStageWaitingNode && (enrolled || p.CloudInitReported()) {
		p.enter(v1alpha3.OperationStageWaitingNode)
	}
	overdue := since(b.PhaseStartedAt) >= p.timeouts.Join
	var sofar string
	switch {
	case enrolled:
		b.NodeName = fleet.NodeName(m)
		node, err := p.node(ctx, b.NodeName)
		if err != nil {
			return err
		}
		if id := node.Status.NodeInfo.BootID; id != b.Claim.FormerNodeBootID && vitals.IsReady(node) {
			return p.complete(ctx, firstBoot)
		}
		// The Machine's own message would only point back at this operation.
		sofar = "the host has enrolled"
		if c := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionAgentBootstrapped); c != nil && c.Status != metav1.ConditionTrue {
			sofar += "; its agent says: " + c.Message
		}
		// Otherwise the first boot's log only repeats the agent, and changes with each of its lines.
		if firstBoot.Reason == v1alpha3.ReasonFailed || overdue && firstBoot.Type != "" {
			sofar += "; " + firstBoot.Message
		}
	case firstBoot.Type != "":
		sofar = "the new OS has booted, and has not enrolled: " + firstBoot.Message
	case b.RebootRequestedAt == nil:
		sofar = "the image is written, and the installer has not rebooted"
	default:
		sofar = "the installer has rebooted, and the new OS has not called in; its console shows how far it is"
	}
	if overdue {
		return fail(reasonNodeNotReady, "Node %s is not Ready after %s: %s", b.NodeName, p.timeouts.Join, sofar)
	}
	p.say("waiting for Node %s: %s", b.NodeName, sofar)
	return nil
}

func (p *pass) complete(ctx context.Context, firstBoot metav1.Condition) error {
	if err := p.withdrawToken(ctx, p.op.UID); err != nil {
		return err
	}
	b := p.BootMedia
	message := fmt.Sprintf("%s holds %s, and Node %s is Ready", b.Claim.Disk, p.Input.HostImage, b.NodeName)
	if !p.CloudInitReported() {
		p.set(v1alpha3.MachineOperationConditionCloudInitDone, true, "Joined", "the new OS has joined, ahead of any word on the end of its first boot")
	} else if meta.IsStatusConditionFalse(p.Conditions, v1alpha3.MachineOperationConditionCloudInitDone) {
		message += "; but " + firstBoot.Message
	}
	p.end(v1alpha3.OperationPhaseComplete, v1alpha3.ReasonSucceeded, message+p.leftOver())
	return nil
}

func credentialID(m *v1alpha3.Machine) string {
	if m.Status.Bootstrap == nil {
		return ""
	}
	return m.Status.Bootstrap.CredentialID
}

// node returns an empty Node if there is none.
func (s *site) node(ctx context.Context, name string) (*corev1.Node, error) {
	var node corev1.Node
	return &node, client.IgnoreNotFound(s.live.Get(ctx, client.ObjectKey{Name: name}, &node))
}
