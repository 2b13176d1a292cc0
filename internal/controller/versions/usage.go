package versions

import (
	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
)

// maxClaimed bounds the numbers that are taken on an agent's word, which could otherwise use up all that there are.
const maxClaimed = 1_000_000

// usage is what the Machines make of one configuration's versions, by number.
type usage struct {
	// followed says that a Machine with a host follows the configuration without a pin.
	followed bool
	pinned   map[int32]bool
	// named holds what Machines run or are given.
	named map[int32]bool
	// count has each Machine under what it runs, and one that has yet to join under what it is given.
	count map[int32]int32
}

func usageOf(configuration string, chooser assign.Chooser, machines []v1alpha3.Machine) usage {
	u := usage{pinned: map[int32]bool{}, named: map[int32]bool{}, count: map[int32]int32{}}
	follows := chooser.Follows(configuration)
	for i := range machines {
		m := &machines[i]
		if number, pinned := assign.Pin(m); pinned {
			u.pinned[number] = u.pinned[number] || m.Spec.ConfigurationRef.Name == configuration
		} else if !u.followed && assign.HasHost(m) {
			u.followed = follows(m)
		}
		running, counted := m.Status.Configuration, m.Status.Configuration
		if m.WasReset() {
			running, counted = nil, nil
		} else if running == nil && !assign.HasJoined(m) {
			counted = m.Status.DesiredConfiguration
		}
		for _, ref := range []*v1alpha3.MachineConfigurationRefStatus{running, m.Status.DesiredConfiguration} {
			if ref != nil && ref.Name == configuration {
				u.named[ref.Version] = true
			}
		}
		if counted != nil && counted.Name == configuration {
			u.count[counted.Version]++
		}
	}
	return u
}
