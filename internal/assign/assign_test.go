package assign

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
)

func TestSplitVersionName(t *testing.T) {
	for name, want := range map[string]struct {
		configuration string
		version       int32
	}{"a-v3": {"a", 3}, "a-v1-v20": {"a-v1", 20}, "a-v03": {}, "a-v+3": {}, "a-vault": {}, "a-v4294967297": {}, "a": {}} {
		if configuration, version := SplitVersionName(name); configuration != want.configuration || version != want.version {
			t.Errorf("%s: got %q and %d", name, configuration, version)
		}
	}
}

func TestFollowsAgreesWithFor(t *testing.T) {
	all := make([]v1alpha3.MachineConfiguration, 3)
	all[0].Name, all[0].Spec.MachineSelector = "rest", &metav1.LabelSelector{}
	all[1].Name, all[1].Spec.MachineSelector = "gpu", &metav1.LabelSelector{MatchLabels: map[string]string{"gpu": "yes"}}
	all[2].Name = "named"
	machines := map[string]*v1alpha3.Machine{
		"rest":  {},
		"gpu":   {ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"gpu": "yes"}}},
		"named": {Spec: v1alpha3.MachineSpec{ConfigurationRef: &v1alpha3.MachineConfigurationRef{Name: "named"}}},
	}
	chooser := NewChooser(all)
	for want, m := range machines {
		for _, name := range []string{"rest", "gpu", "named", "missing"} {
			if got := chooser.Follows(name)(m); got != (name == want) || chooser.For(m).Name != want {
				t.Errorf("the Machine of %s follows %s: %t", want, name, got)
			}
		}
	}
}

func TestTarget(t *testing.T) {
	undo := &v1alpha3.RolloutUndo{From: 3, To: 1}
	for title, tc := range map[string]struct {
		latest, target, lockedUpTo int32
		control                    v1alpha3.RolloutControl
		want                       int32
	}{
		"a lock advances it":                     {3, 2, 3, v1alpha3.RolloutControl{}, 3},
		"a draft does not":                       {3, 2, 2, v1alpha3.RolloutControl{}, 2},
		"nor does a pin's lock during a pause":   {3, 2, 3, v1alpha3.RolloutControl{Paused: true}, 2},
		"a deleted target does not lower it":     {3, 3, 2, v1alpha3.RolloutControl{}, 3},
		"an undo works during a pause":           {3, 3, 3, v1alpha3.RolloutControl{Paused: true, Undo: undo}, 1},
		"a draft does not bring the undone back": {4, 1, 3, v1alpha3.RolloutControl{Undo: undo}, 1},
		"an undo and an edit, seen together":     {4, 3, 3, v1alpha3.RolloutControl{Paused: true, Undo: undo}, 1},
		"the next lock ends an undo":             {4, 1, 4, v1alpha3.RolloutControl{Undo: undo}, 4},
		"a later pause does not revive it":       {5, 4, 4, v1alpha3.RolloutControl{Paused: true, Undo: undo}, 4},
	} {
		var h History
		for number := tc.lockedUpTo; number > 0; number-- {
			h = append(h, &v1alpha3.MachineConfigurationVersion{
				Spec: v1alpha3.MachineConfigurationVersionSpec{Version: number}, Status: v1alpha3.MachineConfigurationVersionStatus{Deployed: true},
			})
		}
		c := &v1alpha3.MachineConfiguration{Status: v1alpha3.MachineConfigurationStatus{LatestVersion: tc.latest, TargetVersion: tc.target, Control: &tc.control}}
		if got := Target(c, h); got != tc.want {
			t.Errorf("%s: got %d, want %d", title, got, tc.want)
		}
	}
}
