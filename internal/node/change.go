package node

import (
	"fmt"
	"slices"

	"github.com/berth-project/berth/api/v1alpha3"
)

// Change is one setting in which two specs differ, and what it costs to change it.
type Change struct {
	// Field is the setting's name, such as image, and for a part of one goes on after a dot, as in kubelet.maxPods.
	Field      string
	Disruption v1alpha3.Disruption
	// From and To are short, for people, and hold no secret. They are empty for what is not set.
	From, To string
}

// Changes is all in which two specs differ, with the most disruptive first.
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

// maxFields is how many names a Machine's status takes.
const maxFields = 32

// Fields names them. The last entry counts those that a Machine's status has no room for.
func (cs Changes) Fields() (fields []string) {
	for _, c := range cs {
		fields = append(fields, c.Field)
	}
	if len(fields) > maxFields {
		return append(fields[:maxFields-1], fmt.Sprintf("%d more", len(fields)-maxFields+1))
	}
	return fields
}

func (cs Changes) sort() {
	slices.SortStableFunc(cs, func(a, b Change) int {
		switch {
		case a.Disruption.Exceeds(b.Disruption):
			return -1
		case b.Disruption.Exceeds(a.Disruption):
			return 1
		}
		return 0
	})
}
