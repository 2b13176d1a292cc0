package nodelabels

import (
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
