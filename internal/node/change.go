package node

import "github.com/berth-project/berth/api/v1alpha3"

// Change is one setting in which two specs differ, and what it costs to change it.
type Change struct {
	Field      string
	Disruption v1alpha3.Disruption
	// From and To are short, for people, and hold no secret.
	From, To string
}

// Changes is all in which two specs differ.
type Changes []Change

// Disruption is the least that will do for all of them, and empty if there are none.
func (cs Changes) Disruption() (most v1alpha3.Disruption) {
	for _, c := range cs {
		if c.Disruption.Exceeds(most) {
			most = c.Disruption
		}
	}
	return most
}

// Fields names them.
func (cs Changes) Fields() (fields []string) {
	for _, c := range cs {
		fields = append(fields, c.Field)
	}
	return fields
}

// Diff lists what it takes to bring a machine that runs s, with a kubelet of this version, to next.
func (s Spec) Diff(next Spec, kubelet string) (changes Changes) {
	for _, field := range s.RepaveFields(next) {
		changes = append(changes, Change{Field: field, Disruption: v1alpha3.DisruptionRepave})
	}
	return changes
}

// NeedsKubelet reports whether next asks for another kubelet than the one that runs.
func (s Spec) NeedsKubelet(next Spec, kubelet string) bool {
	return next.KubernetesVersion != s.KubernetesVersion && next.KubernetesVersion != kubelet
}
