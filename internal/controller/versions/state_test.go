package versions

import (
	"math"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
)

func TestFirstNumberOfAConfigurationThatIsMadeAgain(t *testing.T) {
	c := &v1alpha3.MachineConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "new"}}
	doomed := []v1alpha3.MachineConfigurationVersion{{
		ObjectMeta: metav1.ObjectMeta{Name: "a-v4", OwnerReferences: []metav1.OwnerReference{{UID: "old", Controller: new(true)}}},
		Spec:       v1alpha3.MachineConfigurationVersionSpec{Version: 4},
	}}
	for running, want := range map[int32]int32{-1: 5, 2: 5, 7: 8, math.MaxInt32: 5} {
		s := newState(c, doomed, usage{named: map[int32]bool{running: true}})
		if got := s.nextNumber(); got != want || len(s.history) > 0 {
			t.Errorf("with a Machine on %d: got %d, want %d; the history has %d", running, got, want, len(s.history))
		}
	}
}

func TestNumberThatAHostRunsIsNotUsedAfterARestore(t *testing.T) {
	c := &v1alpha3.MachineConfiguration{Status: v1alpha3.MachineConfigurationStatus{LatestVersion: 3}}
	if got := newState(c, nil, usage{named: map[int32]bool{3: true, 4: true, 5: true, 900: true}}).nextNumber(); got != 6 {
		t.Errorf("got %d, want 6", got)
	}
}

func TestReleaseDropsAVendorsSuffix(t *testing.T) {
	for text, want := range map[string]string{"v1.34.3-eks-4f2d1": "v1.34.3", "1.33.4+k3s1": "v1.33.4", "latest": "", "": ""} {
		if got := release(text); got != want {
			t.Errorf("%q: got %q", text, got)
		}
	}
}
