package plugin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
)

func rolloutCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := group(&cobra.Command{Use: "rollout", Short: "Preview, follow, pause and undo the changes of a MachineConfiguration"})
	cmd.AddCommand(
		rolloutPlanCommand(kube), rolloutStatusCommand(kube), rolloutHistoryCommand(kube),
		rolloutPauseCommand(kube), rolloutResumeCommand(kube), rolloutUndoCommand(kube),
	)
	return cmd
}

// configurationName reads the one argument, also in the KIND/NAME form that kubectl prints.
func configurationName(cmd *cobra.Command, args []string) (string, error) {
	if len(args) != 1 {
		return "", fmt.Errorf("name one MachineConfiguration; `%s` lists them", kubectlLine(cmd, "get", "machineconfigurations"))
	}
	name := args[0]
	if kind, rest, ok := strings.Cut(name, "/"); ok {
		kind, _, _ = strings.Cut(strings.ToLower(kind), ".")
		if slices.Contains([]string{"mc", "machineconfiguration", configurationsResource.Resource}, kind) {
			name = rest
		}
	}
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", fmt.Errorf("%.80q cannot be the name of a MachineConfiguration; `%s` lists them", args[0], kubectlLine(cmd, "get", "machineconfigurations"))
	}
	return name, nil
}

// lineage is a configuration with its versions.
type lineage struct {
	*v1alpha3.MachineConfiguration
	versions assign.History
}

func (c *cluster) lineage(cmd *cobra.Command, name string) (lineage, error) {
	all, err := c.lineages(cmd.Context())
	if i := slices.IndexFunc(all, func(l lineage) bool { return l.Name == name }); err == nil && i >= 0 {
		return all[i], nil
	}
	return lineage{}, cmp.Or(err, noConfiguration(cmd, name))
}

// lineages reads the configurations first, so that no status names a version that is too new to be in the list.
func (c *cluster) lineages(ctx context.Context) (all []lineage, err error) {
	configurations, err := listAll[v1alpha3.MachineConfiguration](ctx, c, configurationsResource, metav1.ListOptions{}, nil)
	if err != nil {
		return nil, err
	}
	versions, err := listAll[v1alpha3.MachineConfigurationVersion](ctx, c, versionsResource, metav1.ListOptions{}, nil)
	for i := range configurations {
		all = append(all, lineageOf(&configurations[i], versions))
	}
	return all, err
}

// missingError says that a configuration does not exist.
type missingError struct{ error }

// noConfiguration takes an empty name for any.
func noConfiguration(cmd *cobra.Command, name string) error {
	return missingError{fmt.Errorf("there is no %s; see `%s`", strings.TrimSpace("MachineConfiguration "+name), kubectlLine(cmd, "get", "machineconfigurations"))}
}

func lineageOf(configuration *v1alpha3.MachineConfiguration, all []v1alpha3.MachineConfigurationVersion) lineage {
	l := lineage{configuration, assign.HistoryOf(configuration, all)}
	if len(l.versions) > 0 { // A version may have been made between the two reads.
		l.Status.LatestVersion = max(l.Status.LatestVersion, l.versions[0].Spec.Version)
	}
	return l
}

// version returns nil for a number that is not kept.
func (l lineage) version(number int32) *v1alpha3.MachineConfigurationVersion {
	return l.versions.Number(number)
}

func (l lineage) latest() int32 { return l.Status.LatestVersion }

func (l lineage) control() v1alpha3.RolloutControl {
	return *cmp.Or(l.Status.Control, &v1alpha3.RolloutControl{})
}

// undo returns the undo that is in force, or nil.
func (l lineage) undo() *v1alpha3.RolloutUndo { return assign.Undo(l.MachineConfiguration) }

// accepted returns the controller's word on the present generation, or nil if it has not given one.
func (l lineage) accepted() *metav1.Condition {
	if c := meta.FindStatusCondition(l.Status.Conditions, v1alpha3.ConfigurationConditionAccepted); c != nil && c.ObservedGeneration == l.Generation {
		return c
	}
	return nil
}

func (l lineage) noSuchVersion(cmd *cobra.Command, number int32) error {
	why := "has no version %d"
	if number < l.latest() {
		why = "no longer keeps version %d (spec.revisionHistoryLimit)"
	}
	return fmt.Errorf("%s "+why+"; see `%s`", l.Name, number, kubectlLine(cmd, "berth", "rollout", "history", l.Name))
}

// halts reports whether no Machine is taken to a version until a resume.
func (l lineage) halts(number int32) bool {
	failed, resumed := failure(l.version(number)), l.control().ResumedAt
	return failed != nil && !failed.LastTransitionTime.Before(resumed)
}

// failure returns the condition by which a version has failed, or nil.
func failure(v *v1alpha3.MachineConfigurationVersion) *metav1.Condition {
	if v == nil || !assign.Failed(v) {
		return nil
	}
	return meta.FindStatusCondition(v.Status.Conditions, v1alpha3.VersionConditionFailed)
}
