package plugin

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
)

// The states of a rollout beside the reasons of RolledOut.
const (
	stateNotAccepted = "NotAccepted"
	// stateUnseen says that the controller has not caught up with an edit, an undo or a resume.
	stateUnseen = "Pending"
)

type statusReport struct {
	Configurations []rolloutReport `json:"configurations"`
}

type rolloutReport struct {
	Name       string `json:"name"`
	Generation int64  `json:"generation"`
	State      string `json:"state"`
	Message    string `json:"message,omitempty"`
	Target     int32  `json:"targetVersion"`
}

func (s *statusRun) survey(ctx context.Context, c *cluster) (*statusReport, error) {
	lineages, err := c.lineages(ctx)
	if err != nil {
		return nil, err
	}
	machines, err := listAll[v1alpha3.Machine](ctx, c, machinesResource, metav1.ListOptions{}, nil)
	if err != nil {
		return nil, err
	}
	var configurations []v1alpha3.MachineConfiguration
	for _, l := range lineages {
		configurations = append(configurations, *l.MachineConfiguration)
	}
	chooser, report := assign.NewChooser(configurations), &statusReport{}
	for _, l := range lineages {
		if s.name == "" || l.Name == s.name {
			report.Configurations = append(report.Configurations, l.judge(slices.DeleteFunc(slices.Clone(machines), func(m v1alpha3.Machine) bool {
				c := chooser.For(&m)
				return c == nil || c.Name != l.Name || !assign.HasHost(&m)
			})))
		}
	}
	if len(report.Configurations) == 0 {
		return nil, missingError{fmt.Errorf("there is no MachineConfiguration %s", s.name)}
	}
	return report, nil
}

func (l lineage) judge(machines []v1alpha3.Machine) rolloutReport {
	r := rolloutReport{Name: l.Name, Generation: l.Generation, State: stateUnseen, Target: assign.Offered(l.MachineConfiguration)}
	accepted, rolled := l.accepted(), meta.FindStatusCondition(l.Status.Conditions, v1alpha3.ConfigurationConditionRolledOut)
	behind := slices.ContainsFunc(machines, func(m v1alpha3.Machine) bool {
		want := r.Target
		if pin, pinned := assign.Pin(&m); pinned {
			want = pin
		}
		return m.Status.Configuration == nil || m.Status.Configuration.VersionName != v1alpha3.MachineConfigurationVersionName(l.Name, want)
	})
	failed := failure(l.version(r.Target))
	switch {
	case accepted == nil:
	case accepted.Status != metav1.ConditionTrue:
		r.State, r.Message = stateNotAccepted, accepted.Message
	case l.control().Paused:
		r.State = v1alpha3.RolloutPaused
	case !behind:
		r.State = v1alpha3.RolloutComplete
	case failed != nil && !failed.LastTransitionTime.Before(l.control().ResumedAt):
		r.State, r.Message = v1alpha3.RolloutHalted, failed.Message
	default:
		r.State, r.Message = v1alpha3.RolloutProgressing, cmp.Or(rolled, &metav1.Condition{}).Message
	}
	return r
}

func (r rolloutReport) summary() string {
	return printable(fmt.Sprintf("%s, version %d: %s %s", r.Name, r.Target, r.State, r.Message))
}

func (r *statusReport) print(w io.Writer, _ bool) {
	for _, c := range r.Configurations {
		fmt.Fprintf(w, "%s, version %d: %s\n%s\n", c.Name, c.Target, c.State, indented(c.Message))
	}
}
