package metal

import (
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-project/berth/api/v1alpha3"
)

func TestQueue(t *testing.T) {
	at := time.Now()
	op := func(name string, age time.Duration) v1alpha3.MachineOperation {
		return v1alpha3.MachineOperation{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(at.Add(-age))}}
	}
	running, lateButHeld, lateAndForeign := op("running", 0), op("held", 3*time.Hour), op("late", 2*time.Hour)
	running.Status.Targets = []v1alpha3.MachineOperationTargetStatus{{Input: &v1alpha3.MachineOperationTargetInput{}}}
	lateButHeld.Finalizers, lateAndForeign.Finalizers = []string{v1alpha3.FinalizerBootMedia}, []string{"example.com/audit"}
	ops := []v1alpha3.MachineOperation{op("b", time.Second), op("a", time.Second), running, op("old", time.Minute), lateButHeld, lateAndForeign}

	for want, j := range map[string]*job{"running held old a b": nil, "b running held old a": {uid: "b"}} {
		var names []string
		for _, op := range queue(slices.Clone(ops), j, at) {
			names = append(names, op.Name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("the queue is %q, want %q", got, want)
		}
	}
}

func TestOnlyItsOwnFinalizerKeepsADeletedOperationOpen(t *testing.T) {
	for finalizer, want := range map[string]bool{v1alpha3.FinalizerBootMedia: true, "example.com/audit": false} {
		op := &v1alpha3.MachineOperation{
			ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: now(), Finalizers: []string{finalizer}},
			Spec:       v1alpha3.MachineOperationSpec{OperationKind: v1alpha3.OperationHostReplace, MachineRef: "rack-7"},
		}
		if open(op) != want {
			t.Errorf("with the finalizer %s, open is %t", finalizer, !want)
		}
	}
}
