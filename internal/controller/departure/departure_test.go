package departure

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-project/berth/api/v1alpha3"
)

func TestClaimRemovesOnlyAMarkedNode(t *testing.T) {
	m := &v1alpha3.Machine{Status: v1alpha3.MachineStatus{
		Identity:   &v1alpha3.IdentityStatus{KeyHash: "sha256:aa"},
		Conditions: []metav1.Condition{{Type: v1alpha3.MachineConditionAgentBootstrapped, Status: metav1.ConditionFalse, Reason: v1alpha3.ReasonReset}},
	}}
	for mark, want := range map[string]bool{"sha256:aa": true, "sha256:bb": false, "": false} {
		n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{v1alpha3.AnnotationKeyHash: mark}}}
		if got := mayGo(m, n); got != want {
			t.Errorf("with the mark %q: got %t", mark, got)
		}
	}
}

func TestRemovalIsGivenUpCountingFromItsFirstFailure(t *testing.T) {
	r, first := orders{failingSince: map[types.UID]time.Time{}}, time.Unix(1e9, 0)
	if r.givesUp("a", first) || r.givesUp("a", first.Add(patience-time.Second)) || r.givesUp("b", first.Add(patience)) {
		t.Error("gave up early")
	}
	if !r.givesUp("a", first.Add(patience)) {
		t.Error("did not give up")
	}
}
