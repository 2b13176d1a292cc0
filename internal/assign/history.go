package assign

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
)

// SplitVersionName undoes v1alpha3.MachineConfigurationVersionName. It returns zero values for any other name.
func SplitVersionName(name string) (configuration string, version int32) {
	i := strings.LastIndex(name, "-v")
	if i < 0 {
		return "", 0
	}
	number, err := strconv.ParseInt(name[i+2:], 10, 32)
	if err != nil || v1alpha3.MachineConfigurationVersionName(name[:i], int32(number)) != name {
		return "", 0
	}
	return name[:i], int32(number)
}

// History is the versions of one configuration, newest first.
type History []*v1alpha3.MachineConfigurationVersion

// HistoryOf picks a configuration's versions by name, since a label cannot hold every name. It leaves out those that
// are being deleted, or will be because they belonged to an earlier configuration of that name.
func HistoryOf(c *v1alpha3.MachineConfiguration, all []v1alpha3.MachineConfigurationVersion) History {
	var h History
	for i := range all {
		v := &all[i]
		if v.Name == v1alpha3.MachineConfigurationVersionName(c.Name, v.Spec.Version) && v.DeletionTimestamp == nil && !ownedByAnother(v, c) {
			h = append(h, v)
		}
	}
	slices.SortFunc(h, func(a, b *v1alpha3.MachineConfigurationVersion) int {
		return cmp.Compare(b.Spec.Version, a.Spec.Version)
	})
	return h
}

func ownedByAnother(v *v1alpha3.MachineConfigurationVersion, c *v1alpha3.MachineConfiguration) bool {
	owner := metav1.GetControllerOfNoCopy(v)
	return owner != nil && owner.UID != c.UID
}

// Number returns a version, or nil.
func (h History) Number(version int32) *v1alpha3.MachineConfigurationVersion {
	return h.first(func(v *v1alpha3.MachineConfigurationVersion) bool { return v.Spec.Version == version })
}

// WayBack returns the newest version before a number that is deployed, has not failed and was not passed over by the
// last undo, or nil.
func (h History) WayBack(c *v1alpha3.MachineConfiguration, before int32) *v1alpha3.MachineConfigurationVersion {
	var undo v1alpha3.RolloutUndo
	if control := c.Status.Control; control != nil && control.Undo != nil {
		undo = *control.Undo
	}
	return h.first(func(v *v1alpha3.MachineConfigurationVersion) bool {
		undone := undo.To < v.Spec.Version && v.Spec.Version <= undo.From
		return v.Spec.Version < before && v.Status.Deployed && !Failed(v) && !undone
	})
}

// Failed reports whether a version has halted its rollout.
func Failed(v *v1alpha3.MachineConfigurationVersion) bool {
	return meta.IsStatusConditionTrue(v.Status.Conditions, v1alpha3.VersionConditionFailed)
}

func (h History) first(fits func(*v1alpha3.MachineConfigurationVersion) bool) *v1alpha3.MachineConfigurationVersion {
	if i := slices.IndexFunc(h, fits); i >= 0 {
		return h[i]
	}
	return nil
}
