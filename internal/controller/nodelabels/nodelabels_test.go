package nodelabels

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/berth-project/berth/api/v1alpha3"
)

func TestTaintThatANewNodeLacks(t *testing.T) {
	for title, tc := range map[string]struct {
		generation int64
		ready      corev1.ConditionStatus
		taints     int
	}{
		"was removed by its owner, as the spec was never edited": {1, corev1.ConditionFalse, 0},
		"was removed by its owner, as the Node is Ready":         {2, corev1.ConditionTrue, 0},
		"was added to the spec during the join":                  {2, corev1.ConditionFalse, 1},
	} {
		m := &v1alpha3.Machine{Spec: v1alpha3.MachineSpec{Kubernetes: &v1alpha3.KubernetesSpec{RegisterWithTaints: []string{"a:NoSchedule"}}}}
		m.Generation = tc.generation
		n := desired(m, &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: tc.ready}}}})
		if len(n.Spec.Taints) != tc.taints || !equality.Semantic.DeepEqual(n, desired(m, n)) {
			t.Errorf("%s: got %v, then %v", title, n.Spec.Taints, desired(m, n).Spec.Taints)
		}
	}
}

func TestMistypedValueKeepsTheLastGoodOne(t *testing.T) {
	labels := map[string]string{"zone": "a"}
	m := &v1alpha3.Machine{Spec: v1alpha3.MachineSpec{Kubernetes: &v1alpha3.KubernetesSpec{NodeLabels: labels}}}
	n := desired(m, &corev1.Node{})
	labels["zone"] = "b c"
	if n = desired(m, n); n.Labels["zone"] != "a" {
		t.Errorf("after the mistake: %v", n.Labels)
	}
	delete(labels, "zone")
	if n = desired(m, n); len(n.Labels) > 0 {
		t.Errorf("after the removal: %v", n.Labels)
	}
}

func TestNoTaintLeavesWhileAnEntryIsInvalid(t *testing.T) {
	n := &corev1.Node{}
	for _, step := range []struct{ spec, want string }{
		{"gpu:NoSchedule team=a:NoSchedule", "gpu:NoSchedule team=a:NoSchedule"},
		{"gpu:NoSchedul team=a:NoSchedule", "gpu:NoSchedule team=a:NoSchedule"},
		{"gpu:NoSchedul team=b:NoSchedule", "gpu:NoSchedule team=b:NoSchedule"},
		{"gpu:NoSchedul team=a:NoSchedule", "gpu:NoSchedule team=a:NoSchedule"},
		{"gpu:NoSchedul new:NoExecute", "gpu:NoSchedule new:NoExecute team=a:NoSchedule"},
		{"gpu:NoSchedule", "gpu:NoSchedule"},
	} {
		m := &v1alpha3.Machine{Spec: v1alpha3.MachineSpec{Kubernetes: &v1alpha3.KubernetesSpec{RegisterWithTaints: strings.Fields(step.spec)}}}
		n = desired(m, n)
		var got []string
		for _, taint := range n.Spec.Taints {
			got = append(got, taint.ToString())
		}
		if slices.Sort(got); strings.Join(got, " ") != step.want || !equality.Semantic.DeepEqual(n, desired(m, n)) {
			t.Fatalf("with %q the Node has %v, then %v; want %s", step.spec, got, desired(m, n).Spec.Taints, step.want)
		}
	}
}
