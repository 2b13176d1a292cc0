package api_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/internal/rollout"
	"github.com/berth-project/berth/test/lab"
)

// rolling is a profile with workers, in the order of their names, that start on its first version.
type rolling struct {
	profile
	workers []worker
}

func newRolling(t *testing.T, c *lab.ControlPlane, size int, strategy string) rolling {
	t.Helper()
	r := rolling{profile: newProfile(t, c, "roll", `{}`)}
	r.edit("{updateStrategy: " + strategy + "}")
	for i := range size {
		r.workers = append(r.workers, newWorker(t, c, fmt.Sprint("r", i), r.token()))
		r.gives(r.workers[i].name, 1)
		r.settles(i, 1)
	}
	r.is(v1alpha3.RolloutComplete, fmt.Sprintf("%d of %[1]d", size))
	return r
}

func (r rolling) is(reason, phrase string) *v1alpha3.MachineConfiguration {
	r.t.Helper()
	return r.says(v1alpha3.ConfigurationConditionRolledOut, reason, phrase)
}

func (r rolling) lacks(i int, number int32, revision string, d v1alpha3.Disruption) {
	r.t.Helper()
	w := r.workers[i]
	r.gives(w.name, number)
	succeed(r.t, applyStatus(r.t, w.agent, "berth-agent-pending", w.name,
		fmt.Sprintf("{agent: {pending: {versionName: %s-v%d, revision: %s, disruption: %s}}}", r.name, number, revision, d)))
}

// offers makes the next version, which each agent then reports as pending.
func (r rolling) offers(number int32, d v1alpha3.Disruption) {
	r.t.Helper()
	r.relabel(fmt.Sprint(number))
	r.is(v1alpha3.RolloutWaiting, "")
	for i := range r.workers {
		r.lacks(i, number, fmt.Sprint("r", number), d)
	}
}

func (r rolling) settles(i int, number int32) {
	r.t.Helper()
	r.runsOn(r.workers[i].member, number)
	succeed(r.t, applyStatus(r.t, r.workers[i].agent, "berth-agent-pending", r.workers[i].name, "{agent: {version: v1}}"))
}

func (r rolling) operations() []v1alpha3.MachineOperation {
	r.t.Helper()
	var list v1alpha3.MachineOperationList
	succeed(r.t, r.c.Client.List(r.t.Context(), &list))
	return slices.DeleteFunc(list.Items, func(op v1alpha3.MachineOperation) bool {
		return op.Labels[rollout.Label] == "" || !strings.HasPrefix(op.Name, r.name)
	})
}

// worksOn waits until just these workers have an operation that stands, and returns those by worker.
func (r rolling) worksOn(want ...int) (ops map[int]*v1alpha3.MachineOperation) {
	r.t.Helper()
	lab.Await(r.t, fmt.Sprint("operations on the workers ", want), func() error {
		var got []int
		ops = map[int]*v1alpha3.MachineOperation{}
		for _, op := range r.operations() {
			if !op.Status.IsTerminal() && op.DeletionTimestamp == nil {
				i := slices.IndexFunc(r.workers, func(w worker) bool { return w.name == op.Spec.MachineRef })
				got, ops[i] = append(got, i), &op
			}
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("they are on %v", got)
		}
		return nil
	})
	return ops
}

func (r rolling) ends(i int, op *v1alpha3.MachineOperation, reason, message string) {
	r.t.Helper()
	p := operation.Progress{Phase: opFailed, Reason: reason, Message: message, Started: time.Now(), Ended: time.Now()}
	if reason == v1alpha3.ReasonSucceeded {
		p.Phase = opComplete
	}
	succeed(r.t, r.workers[i].apply(r.t, op, p.Status(op)))
}

func (r rolling) updates(i int, op *v1alpha3.MachineOperation, number int32) {
	r.t.Helper()
	r.ends(i, op, v1alpha3.ReasonSucceeded, "done")
	r.settles(i, number)
}

func (r rolling) counts(want v1alpha3.RolloutCounts) {
	r.t.Helper()
	r.await(fmt.Sprintf("the counts %+v", want), func(c *v1alpha3.MachineConfiguration) error {
		if got := c.Status.Machines; got == nil || *got != want {
			return fmt.Errorf("they are %+v", got)
		}
		return nil
	})
}

func (r rolling) resumes() {
	r.t.Helper()
	r.control(fmt.Sprintf("{paused: false, resumedAt: %q}", time.Now().Add(time.Second).UTC().Format(time.RFC3339)))
}

func (r rolling) marked(number int32, status metav1.ConditionStatus, phrase string) {
	r.t.Helper()
	lab.Await(r.t, fmt.Sprintf("Failed to be %s with %q", status, phrase), func() error {
		c := meta.FindStatusCondition(r.version(number).Status.Conditions, v1alpha3.VersionConditionFailed)
		if c == nil || c.Status != status || !strings.Contains(c.Message, phrase) {
			return fmt.Errorf("it is %+v", c)
		}
		return nil
	})
}

func TestRolloutKeepsToItsBudgetAndPassesOver(t *testing.T) {
	t.Parallel()
	r := newRolling(t, lab.API(t), 5, `{type: RollingUpdate, maxUnavailable: 50%, settleSeconds: 7}`)
	r.workers[1].nodeIs(t, corev1.ConditionUnknown)
	editMachine(t, r.c, r.workers[0].name, `{"spec":{"maintenance":{"drain":false}}}`)
	r.offers(2, v1alpha3.DisruptionRepave)

	t.Log("One Machine goes first.")
	r.counts(v1alpha3.RolloutCounts{Total: 5, Updating: 1, Waiting: 3, PassedOver: 1})
	first := r.worksOn(0)[0]
	if p, err := operation.Parse(first.Spec.OperationKind, first.Spec.Parameters); err != nil || p != (operation.Parameters{
		Version: r.name + "-v2", UpTo: v1alpha3.DisruptionRepave, Settle: 7 * time.Second, HealthTimeout: operation.DefaultHealthTimeout,
	}) {
		t.Errorf("the parameters are %+v, error %v", p, err)
	}
	r.ends(0, first, v1alpha3.ReasonSucceeded, "done, though its Machine does not say so yet")
	ops := r.worksOn(2, 3)
	r.settles(0, 2)

	t.Log("A selector counts the rollout's Machines, and a blocked or deleted Machine frees its place.")
	for _, i := range []int{2, 4} {
		editMachine(t, r.c, r.workers[i].name, `{"metadata":{"labels":{"pool":"`+r.name+`"}}}`)
	}
	selected := pool{r.c, map[string]string{"pool": r.name}, []worker{r.workers[2], r.workers[4]}}
	parent := selected.order(t, opSpec{OperationKind: "NodeRepave"}, "")
	awaitOrder(t, r.c, parent, "Blocked", "OtherOperations", r.workers[2].name)
	succeed(t, r.c.Client.Delete(t.Context(), parent))
	r.ends(2, ops[2], operation.ReasonBlocked, "the budget of shop/till allows no eviction")
	last := r.worksOn(3, 4)[4]
	r.workers[3].reportsAt(t, ops[3], operation.ConfirmNode, opInProgress, "settling")
	succeed(t, r.c.Client.Delete(t.Context(), machineNamed(r.workers[3].name)))
	r.workers[1].nodeIs(t, corev1.ConditionTrue)
	r.updates(1, r.worksOn(1, 4)[1], 2)
	r.updates(4, last, 2)
	r.is(v1alpha3.RolloutWaiting, "shop/till")

	t.Log("The next attempt replaces the one that failed.")
	r.resumes()
	awaitGone(t, r.c, ops[2])
	r.updates(2, r.worksOn(2)[2], 2)
	r.is(v1alpha3.RolloutComplete, "4 of 4")
	awaitEvent(t, r.c, r.name, "RolloutStarted")
	awaitEvent(t, r.c, r.name, "RolloutCompleted")
}

func TestRolloutHalts(t *testing.T) {
	t.Parallel()
	r := newRolling(t, lab.API(t), 3, `{type: RollingUpdate, maxUnavailable: 3}`)
	r.offers(2, v1alpha3.DisruptionRepave)
	bad := r.worksOn(0)[0]
	r.ends(0, bad, operation.ReasonRolledBack, "the kubelet keeps crashing:\nunknown flag")
	r.is(v1alpha3.RolloutHalted, "unknown flag")
	r.marked(2, metav1.ConditionTrue, r.workers[0].name)
	awaitEvent(t, r.c, r.name, "RolloutHalted")

	t.Log("The halt outlives its operation, until a resume.")
	succeed(t, r.c.Client.Delete(t.Context(), bad))
	awaitGone(t, r.c, bad)
	r.workers[0].nodeIs(t, corev1.ConditionUnknown)
	r.counts(v1alpha3.RolloutCounts{Total: 3, Waiting: 2, PassedOver: 1})
	r.worksOn()
	r.resumes()
	r.marked(2, metav1.ConditionFalse, "resumed")
	r.ends(1, r.worksOn(1)[1], operation.ReasonRejected, "the image has no init")
	r.is(v1alpha3.RolloutHalted, "no init")

	t.Log("A new version leaves it behind. A failure cancels those that have not switched.")
	r.workers[0].nodeIs(t, corev1.ConditionTrue)
	r.offers(3, v1alpha3.DisruptionRepave)
	r.updates(0, r.worksOn(0)[0], 3)
	ops := r.worksOn(1, 2)
	r.workers[2].reportsAt(t, ops[2], operation.Drain, opInProgress, "evicting")
	r.ends(1, ops[1], operation.ReasonRolledBack, "no sandbox starts")
	r.worksOn()
	r.counts(v1alpha3.RolloutCounts{Total: 3, Updated: 1, Updating: 1, Failed: 1})

	t.Log("A deleted configuration leaves nothing behind, once the agent has had its last word.")
	succeed(t, r.c.Client.Delete(t.Context(), r.object()))
	r.ends(2, ops[2], "Cancelled", "cancelled")
	lab.Await(t, "the operations to go", func() error {
		if left := r.operations(); len(left) > 0 {
			return fmt.Errorf("%s is left", left[0].Name)
		}
		return nil
	})
}

func TestRolloutKeepsToStrategyWindowAndPause(t *testing.T) {
	t.Parallel()
	opens := time.Now().UTC().Add(6 * time.Hour).Truncate(time.Hour)
	r := newRolling(t, lab.API(t), 1, fmt.Sprintf(`{maintenance: {windows: [{start: "%d:00", end: "%[1]d:30"}]}}`, opens.Hour()))
	w := r.workers[0]
	r.offers(2, v1alpha3.DisruptionRepave)
	r.is(v1alpha3.RolloutWaiting, "delete its Node")

	t.Log("A repave that somebody else has ordered marks the version too.")
	manual := placeOrder(t, r.c, opSpec{MachineRef: w.name, OperationKind: "NodeRepave"})
	succeed(t, w.apply(t, manual, operation.Progress{
		Phase: opFailed, Reason: operation.ReasonRejected, Message: "wrong architecture", Version: r.name + "-v2", Ended: time.Now(),
	}.Status(manual)))
	r.marked(2, metav1.ConditionTrue, "wrong architecture")

	t.Log("A restart waits for its window, and a live change does not.")
	r.offers(3, v1alpha3.DisruptionRestart)
	r.is(v1alpha3.RolloutWaiting, opens.Format(time.RFC3339))
	r.lacks(0, 3, "live", v1alpha3.DisruptionLive)
	r.worksOn(0)
	r.control("{paused: true}")
	r.is(v1alpha3.RolloutPaused, "")
	r.worksOn()
	r.resumes()
	r.updates(0, r.worksOn(0)[0], 3)
	r.is(v1alpha3.RolloutComplete, "")

	t.Log("A bad change from elsewhere halts until it is corrected, and marks no version.")
	r.lacks(0, 3, "bad", v1alpha3.DisruptionLive)
	r.ends(0, r.worksOn(0)[0], operation.ReasonRolledBack, "DNS does not answer")
	r.is(v1alpha3.RolloutHalted, "the cluster's defaults")
	r.lacks(0, 3, "good", v1alpha3.DisruptionLive)
	r.updates(0, r.worksOn(0)[0], 3)
	if c := meta.FindStatusCondition(r.version(3).Status.Conditions, v1alpha3.VersionConditionFailed); c != nil {
		t.Errorf("the version has %+v", c)
	}
}

func TestRolloutLeavesASelectorItsRoom(t *testing.T) {
	t.Parallel()
	r := newRolling(t, lab.API(t), 2, `{type: RollingUpdate}`)
	all := pool{r.c, r.token().Labels, r.workers}
	parent := all.order(t, opSpec{OperationKind: "NodeRepave"}, "")
	all.await(t, parent, "rw")
	r.relabel("2")
	r.lacks(1, 2, "r2", v1alpha3.DisruptionRepave)
	r.counts(v1alpha3.RolloutCounts{Total: 2, Updating: 1, Waiting: 1})
	r.worksOn()
	all.ends(t, parent, 0, opFailed)
	r.worksOn(1)
}
