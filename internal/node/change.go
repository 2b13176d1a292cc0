package node

import (
	"fmt"
	"slices"
)

// Disruption is what a change costs a node. Its values are spelled as in the API.
type Disruption string

const (
	free    Disruption = ""
	live    Disruption = "Live"
	restart Disruption = "Restart"
	repave  Disruption = "Repave"
)

func (d Disruption) rank() int { return slices.Index([]Disruption{free, live, restart, repave}, d) }

// Change is one setting in which two specs differ, and what it costs to change it.
type Change struct {
	// Field is the setting's name, such as image, and for a part of one goes on after a dot, as in kubelet.maxPods.
	Field      string
	Disruption Disruption
	// From and To are short, for people, and hold no secret. They are empty for what is not set.
	From, To string
}

// Changes is all in which two specs differ, with the most disruptive first.
type Changes []Change

// Disruption is the least that will do for all of them, and empty if there are none.
func (cs Changes) Disruption() (most Disruption) {
	for _, c := range cs {
		if c.Disruption.rank() > most.rank() {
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
		return b.Disruption.rank() - a.Disruption.rank()
	})
}
