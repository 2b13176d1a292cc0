package plugin

import (
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
)

func TestAwaitedBy(t *testing.T) {
	type targets = []v1alpha3.MachineOperationTargetStatus
	start, rack := metav1.Now(), map[string]string{"rack": "7"}
	var machines []v1alpha3.Machine
	for _, m := range []metav1.ObjectMeta{
		{Name: "cancelled", Labels: rack}, {Name: "done", Labels: rack}, {Name: "next", Labels: rack}, {Name: "unlabelled"},
		{Name: "younger", Labels: rack, CreationTimestamp: metav1.NewTime(start.Add(time.Minute))},
	} {
		machines = append(machines, v1alpha3.Machine{ObjectMeta: m})
	}
	children := []v1alpha3.MachineOperation{
		{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{v1alpha3.LabelParentUID: "uid"}}, Spec: v1alpha3.MachineOperationSpec{MachineRef: "done"}},
		{Spec: v1alpha3.MachineOperationSpec{MachineRef: "next"}},
	}
	failed := targets{{MachineRef: "cancelled", Phase: v1alpha3.OperationPhaseFailed}}
	for name, c := range map[string]struct {
		counts  *v1alpha3.OperationCounts
		targets targets
		want    []string
	}{
		"not started":    {want: []string{"cancelled", "next", "younger"}},
		"large":          {&v1alpha3.OperationCounts{Total: 500, Waiting: 9}, failed, []string{"next"}},
		"none waits":     {&v1alpha3.OperationCounts{Total: 500}, failed, nil},
		"all are listed": {&v1alpha3.OperationCounts{Total: 1, Waiting: 1}, targets{{MachineRef: "unlabelled", Phase: v1alpha3.OperationPhasePending}}, []string{"unlabelled"}},
	} {
		parent := &v1alpha3.MachineOperation{
			ObjectMeta: metav1.ObjectMeta{UID: "uid"},
			Spec:       v1alpha3.MachineOperationSpec{MachineSelector: &metav1.LabelSelector{MatchLabels: rack}},
			Status:     v1alpha3.MachineOperationStatus{Machines: c.counts, Targets: c.targets},
		}
		if c.counts != nil {
			parent.Status.StartedAt = &start
		}
		var got []string
		for _, m := range machines {
			if awaitedBy(parent, children)(m) {
				got = append(got, m.Name)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: the parent awaits %v, want %v", name, got, c.want)
		}
	}
}
