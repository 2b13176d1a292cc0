package versions

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/fleet"
)

const maxMessage = 2000

func condition(kind string, status metav1.ConditionStatus, reason, format string, args ...any) metav1.Condition {
	return metav1.Condition{Type: kind, Status: status, Reason: reason, Message: brief.Clip(fmt.Sprintf(format, args...), maxMessage)}
}

// statusOf returns the fields of a version's status that this package owns, and whether it has them otherwise.
func (s *state) statusOf(v *v1alpha3.MachineConfigurationVersion) (status v1alpha3.MachineConfigurationVersionStatus, changed bool) {
	status.Deployed = v.Status.Deployed || s.needed(v)
	if status.Deployed {
		status.DeployedMachines = s.usage.count[v.Spec.Version]
	}
	pinned := s.imagePinned(v)
	changed = fleet.Stamp(&pinned, v.Status.Conditions)
	status.Conditions = []metav1.Condition{pinned}
	return status, changed || status.Deployed != v.Status.Deployed || status.DeployedMachines != v.Status.DeployedMachines
}

func (s *state) imagePinned(v *v1alpha3.MachineConfigurationVersion) metav1.Condition {
	const kind, unresolved = v1alpha3.VersionConditionImagePinned, "NotResolved"
	image, said := assign.ImageOf(v.Spec.Template), meta.FindStatusCondition(v.Status.Conditions, kind)
	switch {
	case v.Spec.ImageDigest != "":
		return condition(kind, metav1.ConditionTrue, "Pinned", "%s is pinned to %s", v.Name, v.Spec.ImageDigest)
	case image == "":
		return condition(kind, metav1.ConditionFalse, "NoImage", "%s names no image, so hosts take the cluster's default", v.Name)
	case s.unpinned != nil && v.Spec.Version == s.config.Status.LatestVersion:
		return condition(kind, metav1.ConditionFalse, unresolved, "%s is not pinned, so each host resolves the tag for itself: %s", v.Name, gist(s.unpinned))
	case said != nil && said.Reason == unresolved:
		return *said
	}
	return condition(kind, metav1.ConditionFalse, unresolved, "%s is not pinned, so each host resolves the tag for itself", v.Name)
}

// status is statusOf for the configuration.
func (s *state) status() (status v1alpha3.MachineConfigurationStatus, changed bool) {
	status = s.owned()
	status.TargetVersion, status.CurrentVersion = assign.Target(s.config, s.history), 0
	if draft := assign.Draft(s.config, s.history); draft != nil {
		status.CurrentVersion = draft.Spec.Version
	}
	status.Conditions = []metav1.Condition{s.accepted(), allSupported()}
	if v := s.latest(); v != nil {
		status.Latest = &v1alpha3.VersionRecord{TemplateHash: assign.TemplateHash(v.Spec.Template), ImageDigest: v.Spec.ImageDigest, KubernetesVersion: v.Spec.KubernetesVersion}
		status.Conditions = append(status.Conditions, s.imagePinned(v))
	}
	for i := range status.Conditions {
		status.Conditions[i].ObservedGeneration = s.config.Generation
		fleet.Stamp(&status.Conditions[i], s.stored.Conditions)
	}
	before := s.owned()
	before.LatestVersion = s.stored.LatestVersion
	return status, !equality.Semantic.DeepEqual(before, status)
}

// owned returns this package's part of the stored status, with the latest number brought up to date.
func (s *state) owned() v1alpha3.MachineConfigurationStatus {
	status := v1alpha3.MachineConfigurationStatus{
		LatestVersion: s.config.Status.LatestVersion, CurrentVersion: s.stored.CurrentVersion, TargetVersion: s.stored.TargetVersion, Latest: s.stored.Latest,
	}
	for _, kind := range []string{v1alpha3.ConfigurationConditionAccepted, v1alpha3.ConfigurationConditionUnsupported, v1alpha3.ConfigurationConditionImagePinned} {
		if c := meta.FindStatusCondition(s.stored.Conditions, kind); c != nil {
			status.Conditions = append(status.Conditions, *c)
		}
	}
	return status
}

func (s *state) accepted() metav1.Condition {
	const kind = v1alpha3.ConfigurationConditionAccepted
	switch {
	case len(s.faults) > 0:
		return condition(kind, metav1.ConditionFalse, "InvalidSpec", "%v", s.faults)
	case s.refusal != nil:
		return condition(kind, metav1.ConditionFalse, "VersionNotStored", "the version could not be stored, and is tried again: %v", s.refusal)
	}
	return condition(kind, metav1.ConditionTrue, "Valid", "the template is version %d", s.config.Status.LatestVersion)
}

func allSupported() metav1.Condition {
	return condition(v1alpha3.ConfigurationConditionUnsupported, metav1.ConditionFalse, "AllSupported", "Berth acts on every field that is set")
}
