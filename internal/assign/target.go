package assign

import "github.com/berth-project/berth/api/v1alpha3"

// Paused reports whether a configuration hands out no new version.
func Paused(c *v1alpha3.MachineConfiguration) bool {
	return c.Status.Control != nil && c.Status.Control.Paused
}

// Undo returns the undo that is in force, or nil. The next number ends it, also if that version is deleted later.
func Undo(c *v1alpha3.MachineConfiguration) *v1alpha3.RolloutUndo {
	if control := c.Status.Control; control != nil && control.Undo != nil && c.Status.LatestVersion <= control.Undo.From {
		return control.Undo
	}
	return nil
}

// Offered returns the number of the version that Machines without a pin get once it is locked, or 0.
func Offered(c *v1alpha3.MachineConfiguration) int32 {
	if Paused(c) || Undo(c) != nil {
		return held(c)
	}
	return c.Status.LatestVersion
}

// Target returns what status.targetVersion should be. Only an undo lowers it: a deleted version moves no Machine.
func Target(c *v1alpha3.MachineConfiguration, h History) int32 {
	if v := h.Number(Offered(c)); v != nil && v.Status.Deployed {
		return v.Spec.Version
	}
	return held(c)
}

// held is the target for as long as no newer version takes its place.
func held(c *v1alpha3.MachineConfiguration) int32 {
	if control := c.Status.Control; control != nil && control.Undo != nil && c.Status.TargetVersion <= control.Undo.From {
		return control.Undo.To
	}
	return c.Status.TargetVersion
}

// Draft returns the version that an edit of the template would go into, or nil if it would make the next.
func Draft(c *v1alpha3.MachineConfiguration, h History) *v1alpha3.MachineConfigurationVersion {
	if v := h.Number(c.Status.LatestVersion); v != nil && !v.Status.Deployed && Undo(c) == nil {
		return v
	}
	return nil
}
