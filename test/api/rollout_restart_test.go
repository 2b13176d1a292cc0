package api_test

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/test/lab"
)

// TestRolloutOutlivesItsController stops the controller, so it has a control plane of its own.
func TestRolloutOutlivesItsController(t *testing.T) {
	t.Parallel()
	c := lab.NewControlPlane(t)
	c.Install(t)
	leader := c.StartController(t)
	r := newRolling(t, c, 4, `{type: RollingUpdate, maxUnavailable: 2}`)
	r.offers(2, v1alpha3.DisruptionRepave)
	r.updates(0, r.worksOn(0)[0], 2)
	ops := r.worksOn(1, 2)
	r.workers[2].reportsAt(t, ops[2], operation.ConfirmNode, opInProgress, "settling")

	t.Log("A place comes free by a failure that no controller sees, and its operation is deleted.")
	leader.Stop()
	r.ends(1, ops[1], operation.ReasonRolledBack, "no sandbox starts")
	succeed(t, c.Client.Delete(t.Context(), ops[1]))
	c.StartController(t)
	r.marked(2, metav1.ConditionTrue, "no sandbox starts")
	r.is(v1alpha3.RolloutHalted, "no sandbox starts")
	awaitGone(t, c, ops[1])
	if left := r.operations(); len(left) != 2 || r.worksOn(2)[2].UID != ops[2].UID {
		t.Errorf("the new leader has made or dropped an operation: %+v", left)
	}

	r.updates(2, ops[2], 2)
	r.resumes()
	r.updates(3, r.worksOn(3)[3], 2)
	r.updates(1, r.worksOn(1)[1], 2)
	r.is(v1alpha3.RolloutComplete, "4 of 4")
}
