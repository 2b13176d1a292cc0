package api_test

import (
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/test/lab"
)

func (w worker) hasNode(t *testing.T) {
	t.Helper()
	succeed(t, w.c.Client.Get(t.Context(), client.ObjectKey{Name: w.name}, nodeNamed(w.name)))
}

func (w worker) carriesOutReset(t *testing.T, op *v1alpha3.MachineOperation) {
	t.Helper()
	w.reportsAt(t, op, operation.UndoHost, opInProgress, "undoing")
	w.says(t, "False", v1alpha3.ReasonReset)
	w.reports(t, op, opComplete, "the data is kept")
}

func tpmWorker(t *testing.T, c *lab.ControlPlane, prefix string) worker {
	t.Helper()
	h := tpmHost(t, c, freshName(prefix))
	g := h.joins(t, openToken(t, c))
	w := worker{member{h, g, agentClient(t, c, g), kubeletClient(t, c, h.name)}, c}
	w.comesUp(t)
	return w
}

func TestOperationResetRemovesTheNodeOnce(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	w := tpmWorker(t, c, "ordered")
	var kept *v1alpha3.MachineOperation
	for _, ttl := range []*int32{new(int32(0)), nil} {
		c.Kubectl(t, "cordon", w.name)
		kept = placeOrder(t, c, opSpec{MachineRef: w.name, OperationKind: "AgentReset", TTLSecondsAfterFinished: ttl})
		w.carriesOutReset(t, kept)
		awaitGone(t, c, nodeNamed(w.name))
		awaitPhase(t, c, w.name, v1alpha3.MachinePhasePending, "needs no token")

		w.joins(t, "")
		awaitPhase(t, c, w.name, v1alpha3.MachinePhaseProvisioning, "enrolled")
		w.comesUp(t)
	}
	awaitOrder(t, c, kept, "NodeRemoved", "Succeeded", "")

	// Neither the old order nor one that failed is worth anything to a host that wants to be rid of a cordon.
	failed := placeOrder(t, c, opSpec{MachineRef: w.name, OperationKind: "AgentReset"})
	w.reports(t, failed, opFailed, "a pod blocks the drain")
	awaitOrder(t, c, failed, "NodeRemoved", "ResetFailed", "")
	c.Kubectl(t, "cordon", w.name)
	w.carriesOutReset(t, kept)
	w.carriesOutReset(t, failed)
	awaitEvent(t, c, failed.Name, "Completed")
	awaitPhase(t, c, w.name, v1alpha3.MachinePhasePending, "is kept because it has a cordon")
	w.hasNode(t)
}

func TestOperationLocalResetShedsNothing(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	w := newWorker(t, c, "local", jointoken.Spec{Taints: []string{"own:NoSchedule"}})
	c.Kubectl(t, "taint", "node", w.name, "own:NoSchedule", "quarantine=yes:NoExecute")
	c.Kubectl(t, "cordon", w.name)
	w.says(t, "False", v1alpha3.ReasonReset)
	awaitPhase(t, c, w.name, v1alpha3.MachinePhasePending, "has a cordon, the taint quarantine=yes:NoExecute; remove it with `kubectl delete node "+w.name)
	c.Kubectl(t, "uncordon", w.name)
	awaitPhase(t, c, w.name, v1alpha3.MachinePhasePending, "has the taint quarantine=yes:NoExecute;")
	w.hasNode(t)
	c.Kubectl(t, "taint", "node", w.name, "quarantine-")
	awaitGone(t, c, nodeNamed(w.name))
}

func TestOperationResetSparesAForeignNode(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	w := newWorker(t, c, "succeeded", jointoken.Spec{})
	op := placeOrder(t, c, opSpec{MachineRef: w.name, OperationKind: "AgentReset"})
	w.reportsAt(t, op, operation.UndoHost, opInProgress, "undoing")
	w.says(t, "False", v1alpha3.ReasonReset)
	awaitGone(t, c, nodeNamed(w.name))

	foreign := nodeNamed(w.name)
	register(t, c, c.Client, foreign)
	w.reports(t, op, opComplete, "the data is kept")
	awaitOrder(t, c, op, "NodeRemoved", "ForeignNode", "not marked")
	succeed(t, c.Client.Get(t.Context(), client.ObjectKeyFromObject(foreign), foreign))
	if mark := foreign.Annotations[v1alpha3.AnnotationKeyHash]; mark != "" {
		t.Errorf("the foreign Node is marked with %s", mark)
	}
}
