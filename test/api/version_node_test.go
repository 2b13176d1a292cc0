package api_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/test/lab"
)

func TestNodeTakesOnTheVersionThatItRuns(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	p := newProfile(t, c, "shop", `{kubernetes: {nodeLabels: {tier: one, zone: any}, registerWithTaints: [
		{key: startup, effect: NoSchedule}, {key: team, value: any, effect: NoSchedule}]}}`)
	other := newProfile(t, c, "vault", `{kubernetes: {nodeLabels: {tier: vault}}}`)
	other.gives(newMember(t, c, "vault", other.token()).name, 1)

	token := p.token()
	token.NodeLabels, token.Taints = map[string]string{"zone": "own"}, []string{"team=own:NoSchedule"}
	m := newMember(t, c, "shop", token)
	p.gives(m.name, 1)
	n := nodeNamed(m.name)
	n.Spec.Taints = []corev1.Taint{{Key: "team", Value: "own", Effect: corev1.TaintEffectNoSchedule}}
	register(t, c, m.kubelet, n)

	// Each look follows an edit of the Machine, and so all that was written to it before.
	looks := 0
	has := func(version, labels, taints string) {
		t.Helper()
		looks++
		editMachine(t, c, m.name, fmt.Sprintf(`{"spec":{"kubernetes":{"nodeLabels":{"look":"%d"}}}}`, looks))
		n := awaitNode(t, c, m.name, "the edit", func(n *corev1.Node) bool { return n.Labels["look"] == fmt.Sprint(looks) })
		got := []string{n.Annotations[v1alpha3.AnnotationConfigurationVersion], n.Labels["tier"], n.Labels["zone"]}
		for _, taint := range n.Spec.Taints {
			if !strings.HasPrefix(taint.Key, "node.kubernetes.io/") {
				got = append(got, taint.ToString())
			}
		}
		slices.Sort(got[3:])
		if want := p.name + "-" + version + " " + labels + " " + taints; strings.Join(got, " ") != want {
			t.Fatalf("the Node has %v, want %s", got, want)
		}
	}
	has("v1", "one own", "startup:NoSchedule team=own:NoSchedule")
	p.runsOn(m, 1)
	c.Kubectl(t, "taint", "node", m.name, "startup-")

	p.edit(`{template: {kubernetes: {nodeLabels: {tier: two}, registerWithTaints: [{key: startup, effect: NoSchedule}, {key: gpu, effect: NoSchedule}]}}}`)
	p.gives(m.name, 2)
	has("v1", "one own", "team=own:NoSchedule")
	p.runsOn(m, 2)
	const second = "gpu:NoSchedule team=own:NoSchedule"
	has("v2", "two own", second)

	t.Log("A report of an older version, of none that exists, or of another configuration's changes nothing.")
	p.runsOn(m, 1)
	has("v2", "two own", second)
	p.runsOn(m, 9)
	has("v2", "two own", second)
	other.runsOn(m, 1)
	has("v2", "two own", second)
	for _, key := range []string{v1alpha3.AnnotationConfigurationVersion, fleet.AnnotationPrefix + "inherited"} {
		wantForbidden(t, key, m.kubelet.Patch(t.Context(), nodeNamed(m.name), mergePatch(`{"metadata":{"annotations":{"`+key+`":null}}}`)), "berth-controller keeps")
	}

	t.Log("An undo leads back. A report of a later version does not end it, and nor does the configuration's deletion.")
	p.control(`{undo: {from: 2, to: 1}}`)
	p.gives(m.name, 1)
	p.runsOn(m, 1)
	has("v1", "one own", "team=own:NoSchedule")
	p.runsOn(m, 2)
	has("v1", "one own", "team=own:NoSchedule")
	succeed(t, c.Client.Delete(t.Context(), p.version(1)))
	succeed(t, c.Client.Delete(t.Context(), p.object()))
	awaitPending(t, c, m.name, v1alpha3.ReasonNoneSelected, "")
	has("v1", "one own", "team=own:NoSchedule")
}

// cordon returns the Node as it is afterwards. note is the operation that an agent would name.
func (w worker) cordon(t *testing.T, cordoned bool, note string) *corev1.Node {
	t.Helper()
	n := nodeNamed(w.name)
	succeed(t, w.c.Client.Patch(t.Context(), n, mergePatch(
		fmt.Sprintf(`{"metadata":{"annotations":{"%scordoned-for":%q}},"spec":{"unschedulable":%t}}`, fleet.AnnotationPrefix, note, cordoned))))
	return n
}

func (w worker) awaitNoted(t *testing.T, n *corev1.Node) {
	t.Helper()
	lab.Await(t, "the note of a cordon", func() error {
		if got := readMachine(t, w.c, w.name).Status.CordonedNode; got != n.UID {
			return fmt.Errorf("it is %q, want %q", got, n.UID)
		}
		return nil
	})
}

func (w worker) losesNode(t *testing.T) {
	t.Helper()
	succeed(t, w.c.Client.Delete(t.Context(), nodeNamed(w.name)))
	register(t, w.c, w.kubelet, nodeNamed(w.name))
}

// awaitOnlyRepaveFor waits for the order that the deletion of a Node has caused, and wants no other.
func (w worker) awaitOnlyRepaveFor(t *testing.T, n *corev1.Node) *v1alpha3.MachineOperation {
	t.Helper()
	var list v1alpha3.MachineOperationList
	lab.Await(t, "a repave", func() error {
		succeed(t, w.c.Client.List(t.Context(), &list, client.MatchingFields{"spec.machineRef": w.name}))
		if len(list.Items) != 1 || !strings.HasSuffix(list.Items[0].Name, string(n.UID)) || list.Items[0].Spec.OperationKind != v1alpha3.OperationNodeRepave {
			return fmt.Errorf("there are %+v", list.Items)
		}
		return nil
	})
	w.awaitNoted(t, &corev1.Node{})
	return &list.Items[0]
}

func TestDeletingACordonedNodeOrdersARepave(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	p := newProfile(t, c, "ondelete", `{}`)
	p.edit(`{updateStrategy: {settleSeconds: 7, healthTimeoutSeconds: 70, drainTimeoutSeconds: 5}}`)
	w := newWorker(t, c, "ondelete", p.token())
	editMachine(t, c, w.name, `{"spec":{"maintenance":{"drain":false,"timeZone":"Europe/Olso"}}}`)
	awaitUnsupported(t, c, w.name, "True", "spec.maintenance.timeZone")

	w.losesNode(t)
	w.cordon(t, true, "an-operation")
	w.losesNode(t)
	w.awaitNoted(t, w.cordon(t, true, ""))
	w.cordon(t, false, "")
	w.losesNode(t)

	n := w.cordon(t, true, "")
	w.losesNode(t)
	op := w.awaitOnlyRepaveFor(t, n)
	if want := map[string]string{"drain": "false", "settle": "7s", "healthTimeout": "70s"}; !maps.Equal(op.Spec.Parameters, want) {
		t.Errorf("got %v, want %v", op.Spec.Parameters, want)
	}

	w.nodeIs(t, corev1.ConditionFalse)
	w.reportsAt(t, op, operation.SwitchNode, opInProgress, "switching")
	awaitPhase(t, c, w.name, v1alpha3.MachinePhaseRebooting, "NodeRepave is in progress")
	w.reportsAt(t, op, operation.Report, opComplete, "done")

	w.awaitNoted(t, w.cordon(t, true, ""))
	w.says(t, "False", v1alpha3.ReasonReset)
	succeed(t, c.Client.Delete(t.Context(), nodeNamed(w.name)))
	w.awaitNoted(t, &corev1.Node{})
	w.awaitOnlyRepaveFor(t, n)
}
