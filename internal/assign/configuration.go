// Package assign decides which configuration a Machine follows, and which of its versions it is given. It is pure, and
// shared by the controller and the plugin.
package assign

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth-project/berth/api/v1alpha3"
)

// Chooser holds configurations in the order in which they win, ready to be asked about many Machines.
type Chooser []candidate

type candidate struct {
	*v1alpha3.MachineConfiguration
	// selector is nil if it is not valid.
	selector labels.Selector
}

// NewChooser leaves out the configurations that are being deleted.
func NewChooser(all []v1alpha3.MachineConfiguration) Chooser {
	var c Chooser
	for i := range all {
		if all[i].DeletionTimestamp == nil {
			selector, _ := metav1.LabelSelectorAsSelector(all[i].Spec.MachineSelector) // The condition Accepted tells.
			c = append(c, candidate{&all[i], selector})
		}
	}
	slices.SortFunc(c, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(b.Spec.Priority, a.Spec.Priority), cmp.Compare(a.Name, b.Name))
	})
	return c
}

// For returns the configuration that a Machine names, or else the one that selects it, or nil.
func (c Chooser) For(m *v1alpha3.Machine) *v1alpha3.MachineConfiguration {
	if i := slices.IndexFunc(c, func(c candidate) bool { return c.takes(m) }); i >= 0 {
		return c[i].MachineConfiguration
	}
	return nil
}

func (c candidate) takes(m *v1alpha3.Machine) bool {
	switch given := m.Status.DesiredConfiguration; {
	case m.Spec.ConfigurationRef != nil:
		return m.Spec.ConfigurationRef.Name == c.Name
	case c.selector == nil: // A slip in a selector must not hand its Machines to another configuration.
		return given != nil && given.Name == c.Name
	}
	return c.selector.Matches(labels.Set(m.Labels))
}

// Follows returns a test for the Machines of one configuration. It asks the others only about those that this one takes.
func (c Chooser) Follows(name string) func(*v1alpha3.Machine) bool {
	i := slices.IndexFunc(c, func(c candidate) bool { return c.Name == name })
	return func(m *v1alpha3.Machine) bool { return i >= 0 && c[i].takes(m) && c[:i].For(m) == nil }
}

// Pin returns the number of the version that a Machine is pinned to.
func Pin(m *v1alpha3.Machine) (version int32, pinned bool) {
	if ref := m.Spec.ConfigurationRef; ref != nil && ref.Version != nil {
		return *ref.Version, true
	}
	return 0, false
}

// HasHost reports whether a host has enrolled as the Machine, and has not been reset since.
func HasHost(m *v1alpha3.Machine) bool {
	return m.Status.Identity != nil && m.Status.Identity.KeyHash != "" && !m.WasReset()
}

// HasJoined reports whether the Machine's host has got as far as registering its Node.
func HasJoined(m *v1alpha3.Machine) bool {
	return meta.IsStatusConditionTrue(m.Status.Conditions, v1alpha3.MachineConditionAgentBootstrapped)
}
