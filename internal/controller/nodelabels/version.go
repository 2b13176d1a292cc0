package nodelabels

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
)

// versionRun picks, among the versions of the configuration that a Machine was given, the one whose labels and taints
// its Node takes on. It returns nil if the Node keeps what it has. The agent's word counts for the version that the
// Machine is given, and for one on the way up to it. Only a new Node may be ahead, as it is after an undo.
func versionRun(m *v1alpha3.Machine, n *corev1.Node, versions []v1alpha3.MachineConfigurationVersion) *v1alpha3.MachineConfigurationVersion {
	deployed := func(name string) *v1alpha3.MachineConfigurationVersion {
		if i := slices.IndexFunc(versions, func(v v1alpha3.MachineConfigurationVersion) bool { return v.Name == name && v.Status.Deployed }); i >= 0 {
			return &versions[i]
		}
		return nil
	}
	given := m.Status.DesiredConfiguration
	configuration, accepted := assign.SplitVersionName(n.Annotations[v1alpha3.AnnotationConfigurationVersion])
	// A Node that was marked before it had a version runs the cluster's defaults.
	isNew := configuration == "" && !m.HasMarked(n)
	if configuration != given.Name {
		accepted = 0
	}
	if said := m.Status.Configuration; said != nil {
		if v := deployed(said.VersionName); v != nil && (isNew || v.Name == given.VersionName || accepted < v.Spec.Version && v.Spec.Version < given.Version) {
			return v
		}
	}
	if !isNew {
		return nil
	}
	return deployed(given.VersionName)
}
