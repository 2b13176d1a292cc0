package agent

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
)

func TestUnassigned(t *testing.T) {
	const undecided = "the controller has yet to choose the Machine's configuration"
	type ref = v1alpha3.MachineConfigurationRef
	given := &v1alpha3.MachineConfigurationRefStatus{Name: "workers", Version: 2}
	for name, c := range map[string]struct {
		ref     *ref
		desired *v1alpha3.MachineConfigurationRefStatus
		reason  string
		want    string
	}{
		"not yet seen by the controller":  {want: undecided},
		"selected by nothing":             {reason: v1alpha3.ReasonNoneSelected},
		"selected":                        {desired: given},
		"given what it names":             {ref: &ref{Name: "workers"}, desired: given},
		"given its pin":                   {ref: &ref{Name: "workers", Version: new(int32(2))}, desired: given},
		"pinned since":                    {ref: &ref{Name: "workers", Version: new(int32(1))}, desired: given, want: undecided},
		"names another since":             {ref: &ref{Name: "gpus"}, desired: given, want: undecided},
		"names one since it had none":     {ref: &ref{Name: "gpus"}, reason: v1alpha3.ReasonNoneSelected, want: undecided},
		"names one that is still missing": {ref: &ref{Name: "gpus"}, reason: "Missing", want: "the controller's words"},
	} {
		m := &v1alpha3.Machine{Spec: v1alpha3.MachineSpec{ConfigurationRef: c.ref}, Status: v1alpha3.MachineStatus{DesiredConfiguration: c.desired}}
		if c.reason != "" {
			m.Status.Conditions = []metav1.Condition{{Type: v1alpha3.MachineConditionConfigurationPending, Reason: c.reason, Message: "the controller's words"}}
		}
		if got := unassigned(m); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
