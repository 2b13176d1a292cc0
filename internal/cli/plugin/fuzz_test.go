package plugin

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

func FuzzArguments(f *testing.F) {
	f.Add("a=1,a=2,b!=x", "a=2,b=y")
	f.Add("rack in (1,2),!spare,gpu", "rack=2,gpu=")
	f.Add(" 25% ", "")
	f.Add("10.0.0.1/8", "")
	f.Add("v1.2.3-4-gabc-dirty", "")
	f.Fuzz(func(t *testing.T, text, machine string) {
		// An operation must go to the very Machines that `kubectl get -l` lists.
		if parsed, err := parseSelector(text); err == nil {
			ours, err := metav1.LabelSelectorAsSelector(parsed)
			kubectls, _ := labels.Parse(text)
			set, _ := labels.ConvertSelectorToLabelsMap(machine)
			if err != nil || ours.Empty() || ours.Matches(set) != kubectls.Matches(set) {
				t.Errorf("%q is read as %v (%v), which differs on %v", text, ours, err, set)
			}
		}
		if budget, err := parseBudget(text); err == nil {
			if again, err := parseBudget(budget.String()); err != nil || *again != *budget {
				t.Errorf("the budget %s is read back as %v (%v)", budget, again, err)
			}
		}
		if clean, err := cleanRange(text); err == nil {
			if again, err := cleanRange(clean); err != nil || again != clean {
				t.Errorf("the range %s is read back as %s (%v)", clean, again, err)
			}
		}
		if isOlder(text, text) {
			t.Errorf("%q is older than itself", text)
		}
	})
}
