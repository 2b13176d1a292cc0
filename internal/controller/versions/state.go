package versions

import (
	"cmp"
	"slices"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/resolve"
	"github.com/berth-project/berth/internal/rollout"
)

const defaultHistoryLimit int32 = 10

// state is one configuration and all that bears on its versions. Its methods only decide.
type state struct {
	// config has the highest number in use as its latest, even where its stored status, which is in stored, lags.
	config  *v1alpha3.MachineConfiguration
	stored  v1alpha3.MachineConfigurationStatus
	history assign.History
	usage   usage
	faults  resolve.Faults
	// taken is the highest number in any version's name, also of an earlier configuration by this name.
	taken int32

	// unpinned is why the latest version was just written without a digest.
	unpinned error
	// refusal is why it could not be written.
	refusal error
}

func newState(c *v1alpha3.MachineConfiguration, versions []v1alpha3.MachineConfigurationVersion, u usage) *state {
	s := &state{config: c, stored: *c.Status.DeepCopy(), history: assign.HistoryOf(c, versions), usage: u, faults: rollout.Check(c)}
	for i := range versions {
		if name, number := assign.SplitVersionName(versions[i].Name); name == c.Name {
			s.taken = max(s.taken, number)
		}
	}
	if len(s.history) > 0 {
		c.Status.LatestVersion = max(c.Status.LatestVersion, s.history[0].Spec.Version)
	}
	return s
}

func (s *state) latest() *v1alpha3.MachineConfigurationVersion {
	return s.history.Number(s.config.Status.LatestVersion)
}

// outdated reports whether the template is valid, and is not what the latest version holds.
func (s *state) outdated() bool {
	return len(s.faults) == 0 && assign.Outdated(s.config, s.history)
}

// nextNumber is above all that this configuration, or an earlier one of its name, is known to have used.
func (s *state) nextNumber() int32 {
	used := max(s.config.Status.LatestVersion, s.taken)
	if s.config.Status.LatestVersion == 0 {
		for number := range s.usage.named {
			if number <= maxClaimed {
				used = max(used, number)
			}
		}
	}
	// After a restore of etcd, hosts run versions that the cluster has forgotten.
	for s.usage.named[used+1] {
		used++
	}
	return used + 1
}

// needed reports whether a Machine waits to be given a version.
func (s *state) needed(v *v1alpha3.MachineConfigurationVersion) bool {
	return s.usage.pinned[v.Spec.Version] || s.usage.followed && v.Spec.Version == assign.Offered(s.config)
}

func (s *state) toLock() assign.History {
	return slices.DeleteFunc(slices.Clone(s.history), func(v *v1alpha3.MachineConfigurationVersion) bool {
		return v.Status.Deployed || !s.needed(v)
	})
}

// surplus returns the old versions beyond the limit that nothing needs.
func (s *state) surplus() (surplus assign.History) {
	target := assign.Target(s.config, s.history)
	wayBack, undo := s.history.WayBack(s.config, target), assign.Undo(s.config)
	room := *cmp.Or(s.config.Spec.RevisionHistoryLimit, new(defaultHistoryLimit))
	for _, v := range s.history {
		switch number := v.Spec.Version; {
		case number == s.config.Status.LatestVersion || number == target:
		case room > 0:
			room--
		case v == wayBack || s.usage.pinned[number] || s.usage.named[number]:
		case undo != nil && (number == undo.From || number == undo.To):
		default:
			surplus = append(surplus, v)
		}
	}
	return surplus
}
