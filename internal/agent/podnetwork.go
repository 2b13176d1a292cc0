package agent

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/podnet"
	"github.com/berth-project/berth/internal/status"
)

type podNetwork struct{ report podnet.Report }

func (d *daemon) keepPodNetwork(ctx context.Context) {
	if d.machine.committed == nil || d.operations.leaving() {
		return
	}
	d.podNetwork.report = d.host.KeepPodNetwork(ctx, podnet.Wish{
		Node: d.machine.committed.Spec.Name, Address: d.host.NodeIP(), ConfigDir: onHost(d.state, node.CNIConfigDir),
		Machine: d.link.Machine(), Slices: d.link.Slices(),
	})
}

func (n podNetwork) conditions() (all []metav1.Condition) {
	for _, c := range []metav1.Condition{n.report.Ready, n.report.Reachable} {
		if c.Message = clip(c.Message); c.Type != "" {
			all = append(all, c)
		}
	}
	return all
}

// problem gives the controller's reason where the host can only wait. m may be nil.
func (n podNetwork) problem(m *v1alpha3.Machine) *status.Problem {
	if c := n.report.Ready; c.Status == metav1.ConditionFalse && c.Reason != v1alpha3.ReasonOtherCNI {
		return newProblem(c.Reason, mayPass, "the pod network is not whole: %s", c.Message)
	}
	if m != nil && n.report.Ready.Status != metav1.ConditionFalse {
		c := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionSiteJoined)
		if c != nil && c.Status == metav1.ConditionFalse && c.Reason != v1alpha3.ReasonWaiting {
			return newProblem(c.Reason, mayPass, "the node has not joined its Site: %s", c.Message)
		}
	}
	return nil
}
