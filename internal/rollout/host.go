package rollout

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/vitals"
)

// host is a Machine that has one.
type host struct {
	*v1alpha3.Machine
	// ready is its Node's condition, which is empty if there is no Node.
	ready   corev1.NodeCondition
	follows *rollout
	// last is the latest attempt of the rollout that it follows, and others are the operations of anyone else.
	last   *attempt
	others []*v1alpha3.MachineOperation
}

func hostsOf(f Fleet) map[string]*host {
	ready := make(map[string]corev1.NodeCondition, len(f.Nodes))
	for i := range f.Nodes {
		ready[f.Nodes[i].Name] = vitals.Readiness(&f.Nodes[i])
	}
	hosts := make(map[string]*host, len(f.Machines))
	for i := range f.Machines {
		if m := &f.Machines[i]; m.DeletionTimestamp == nil && assign.HasHost(m) {
			hosts[m.Name] = &host{Machine: m}
			if b := m.Status.Bootstrap; b != nil {
				hosts[m.Name].ready = ready[b.NodeName]
			}
		}
	}
	return hosts
}

func versionName(ref *v1alpha3.MachineConfigurationRefStatus) string {
	if ref == nil {
		return ""
	}
	return ref.VersionName
}

func (h *host) runs() string    { return versionName(h.Status.Configuration) }
func (h *host) desired() string { return versionName(h.Status.DesiredConfiguration) }

// pending returns what the agent has worked out for the desired version, or nil.
func (h *host) pending() *v1alpha3.PendingUpdate {
	if a := h.Status.Agent; a != nil && a.Pending != nil && a.Pending.VersionName == h.desired() {
		return a.Pending
	}
	return nil
}

func (h *host) upToDate() bool { return h.runs() == h.desired() && h.pending() == nil }

// silent reports whether nothing is heard from the kubelet.
func (h *host) silent() bool {
	return h.ready.Status != corev1.ConditionTrue && h.ready.Status != corev1.ConditionFalse
}

// complaint returns the agent's word that something is wrong, or nil.
func (h *host) complaint() *metav1.Condition {
	if c := meta.FindStatusCondition(h.Status.Conditions, v1alpha3.MachineConditionNodeHealthy); c != nil && c.Status == metav1.ConditionFalse {
		return c
	}
	return nil
}

// offline is silence without a complaint. An agent that lives says so when its kubelet has stopped.
func (h *host) offline() bool { return h.silent() && h.complaint() == nil }

func (h *host) sick() bool { return h.ready.Status != corev1.ConditionTrue || h.complaint() != nil }

// fellBetween reports whether the host is not well, and became so within a span of time.
func (h *host) fellBetween(from, to time.Time) bool {
	within := func(t metav1.Time) bool { return !t.Time.Before(from) && t.Time.Before(to) }
	c := h.complaint()
	return c != nil && within(c.LastTransitionTime) || h.ready.Status != corev1.ConditionTrue && within(h.ready.LastTransitionTime)
}
