package assign

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
)

// The reasons of ConfigurationPending, beside v1alpha3.ReasonNoneSelected. A join waits on all but the first.
const (
	ReasonAssigned              = "Assigned"
	ReasonConfigurationNotFound = "ConfigurationNotFound"
	ReasonVersionNotFound       = "VersionNotFound"
	ReasonNoVersionYet          = "NoVersionYet"
	ReasonNoHost                = "NoHost"
)

// Choice is the version that a Machine should run, or why there is none.
type Choice struct {
	// Version is deployed, or nil.
	Version         *v1alpha3.MachineConfigurationVersion
	Reason, Message string
}

func given(v *v1alpha3.MachineConfigurationVersion, why string) Choice {
	return Choice{v, ReasonAssigned, "it is given " + v.Name + why}
}

func pending(reason, format string, args ...any) Choice {
	return Choice{nil, reason, fmt.Sprintf(format, args...)}
}

// VersionFor chooses among the versions of the configuration that a Machine follows. c is nil if there is none.
func VersionFor(m *v1alpha3.Machine, c *v1alpha3.MachineConfiguration, h History) Choice {
	number, pinned := Pin(m)
	switch {
	case c == nil && m.Spec.ConfigurationRef != nil:
		return pending(ReasonConfigurationNotFound, "MachineConfiguration %s does not exist; create it, or correct spec.configurationRef", m.Spec.ConfigurationRef.Name)
	case c == nil && m.Status.Configuration != nil:
		return pending(v1alpha3.ReasonNoneSelected, "no MachineConfiguration selects this Machine any more, so it keeps what it runs")
	case c == nil:
		return pending(v1alpha3.ReasonNoneSelected, "no MachineConfiguration selects this Machine, so it runs the cluster's defaults")
	case !pinned:
		return unpinned(m, c, h)
	}
	switch v := h.Number(number); {
	case v == nil:
		return pending(ReasonVersionNotFound, "MachineConfiguration %s has no version %d; see `kubectl berth rollout history %[1]s`, "+
			"and correct spec.configurationRef.version", c.Name, number)
	case !v.Status.Deployed:
		return pending(ReasonNoVersionYet, "waiting for %s to be locked", v.Name)
	default:
		return given(v, ", to which it is pinned")
	}
}

func unpinned(m *v1alpha3.Machine, c *v1alpha3.MachineConfiguration, h History) Choice {
	accepted := meta.FindStatusCondition(c.Status.Conditions, v1alpha3.ConfigurationConditionAccepted)
	unseen := accepted == nil || accepted.ObservedGeneration < c.Generation
	unlocked := c.Status.CurrentVersion != 0 && !Paused(c)
	newcomer := m.Status.DesiredConfiguration == nil || m.Status.DesiredConfiguration.Name != c.Name
	number := c.Status.TargetVersion
	// A host that joins must not start on a version that is about to be replaced.
	switch {
	case unlocked && !HasHost(m):
		return pending(ReasonNoHost, "it is given the latest version of %s once a host has enrolled", c.Name)
	case newcomer && (unseen || unlocked):
		return pending(ReasonNoVersionYet, "waiting for the latest version of %s to be made and locked", c.Name)
	case number == 0 && accepted != nil && accepted.Status == metav1.ConditionFalse:
		return pending(ReasonNoVersionYet, "MachineConfiguration %s has no valid version: %s", c.Name, accepted.Message)
	case number == 0 && Paused(c):
		return pending(ReasonNoVersionYet, "%s was paused before it gave out a version; run `kubectl berth rollout resume %[1]s`", c.Name)
	case number == 0:
		return pending(ReasonNoVersionYet, "waiting for the first version of %s", c.Name)
	}
	target := h.Number(number)
	if target == nil || !target.Status.Deployed {
		// The news of a new target may arrive before that of its lock.
		if was := m.Status.DesiredConfiguration; !newcomer && was.Version < number {
			if v := h.Number(was.Version); v != nil && v.Status.Deployed {
				return given(v, "")
			}
		}
		return pending(ReasonVersionNotFound, "version %d of %s, its target, is missing or not locked yet; see `kubectl berth rollout history %[2]s`", number, c.Name)
	}
	if v := h.WayBack(c, number); v != nil && Failed(target) && (m.Status.Configuration == nil || !HasHost(m)) {
		return given(v, " to start on, since "+target.Name+" has failed")
	}
	return given(target, "")
}
