package plugin

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/rollout"
)

// The states of a rollout beside the reasons of RolledOut.
const (
	stateNotAccepted = "NotAccepted"
	// stateUnseen says that the controller has not yet judged the latest edit.
	stateUnseen = "Pending"
)

var stateWords = map[string]string{
	v1alpha3.RolloutComplete: "complete", v1alpha3.RolloutProgressing: "in progress", v1alpha3.RolloutWaiting: "waiting",
	v1alpha3.RolloutPaused: "paused", v1alpha3.RolloutHalted: "halted", stateNotAccepted: "not accepted", stateUnseen: "pending",
}

// statesByAttention puts what a person should look at first.
var statesByAttention = []rollout.State{rollout.Failed, rollout.PassedOver, rollout.Updating, rollout.Waiting, rollout.Updated}

type statusReport struct {
	Configurations []rolloutReport `json:"configurations"`
}

type rolloutReport struct {
	Name       string                 `json:"name"`
	Generation int64                  `json:"generation"`
	State      string                 `json:"state"`
	Message    string                 `json:"message"`
	Target     int32                  `json:"targetVersion"`
	Counts     v1alpha3.RolloutCounts `json:"counts"`
	Machines   []machineStanding      `json:"machines"`
	Next       []nextStep             `json:"next,omitempty"`
}

type machineStanding struct {
	Name      string        `json:"name"`
	State     rollout.State `json:"state"`
	Runs      string        `json:"runs"`
	Desired   string        `json:"desired"`
	Why       string        `json:"message"`
	NextTry   time.Time     `json:"nextTryAt,omitzero"`
	Operation string        `json:"operation,omitempty"`
}

type nextStep struct {
	To  string `json:"to"`
	Run string `json:"run"`
}

// fleet reads all that bears on rollouts but the Nodes. The configurations come first, so that all else is as new.
func (c *cluster) fleet(ctx context.Context) (f rollout.Fleet, err error) {
	everything := metav1.ListOptions{}
	if f.Configurations, err = listAll[v1alpha3.MachineConfiguration](ctx, c, configurationsResource, everything, nil); err != nil {
		return f, err
	}
	if f.Versions, err = listAll[v1alpha3.MachineConfigurationVersion](ctx, c, versionsResource, everything, nil); err != nil {
		return f, err
	}
	if f.Operations, err = listAll[v1alpha3.MachineOperation](ctx, c, operationsResource, everything, nil); err != nil {
		return f, err
	}
	f.Machines, err = listAll[v1alpha3.Machine](ctx, c, machinesResource, everything, nil)
	return f, err
}

// nodeConditions returns the Nodes with nothing but their names and conditions.
func (c *cluster) nodeConditions(ctx context.Context) ([]corev1.Node, error) {
	return listAll(ctx, c, corev1.SchemeGroupVersion.WithResource("nodes"), metav1.ListOptions{}, func(n *corev1.Node) bool {
		*n = corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Name}, Status: corev1.NodeStatus{Conditions: n.Status.Conditions}}
		return true
	})
}

// survey does not go by the condition RolledOut, in which nothing shows whether it is older than an undo or a resume.
func (s *statusRun) survey(ctx context.Context, c *cluster) (*statusReport, error) {
	f, err := c.fleet(ctx)
	if err == nil {
		f.Nodes, err = c.nodeConditions(ctx)
	}
	if err != nil {
		return nil, err
	}
	var lineages []lineage
	for i := range f.Configurations {
		lineages = append(lineages, lineageOf(&f.Configurations[i], f.Versions))
	}
	report := &statusReport{}
	for _, l := range lineages {
		if s.name != "" && l.Name != s.name {
			continue
		}
		if found, ok := rollout.Survey(f, l.Name, c.clock.now()); ok {
			report.Configurations = append(report.Configurations, s.judge(l, found))
		}
	}
	if len(report.Configurations) == 0 {
		return nil, noConfiguration(s.cmd, s.name)
	}
	return report, nil
}

func (s *statusRun) judge(l lineage, found rollout.Report) rolloutReport {
	r := rolloutReport{
		Name: l.Name, Generation: l.Generation, State: found.Reason, Message: found.Message,
		Target: l.Status.TargetVersion, Counts: found.Counts, Machines: []machineStanding{},
	}
	none := &v1alpha3.MachineConfigurationRefStatus{}
	for _, m := range found.Machines {
		status := m.Machine.Status
		r.Machines = append(r.Machines, machineStanding{
			m.Machine.Name, m.State, cmp.Or(status.Configuration, none).VersionName, cmp.Or(status.DesiredConfiguration, none).VersionName,
			m.Why, m.Next, m.Operation,
		})
	}
	suggest := func(to, verb string, flags ...string) {
		r.Next = append(r.Next, nextStep{to, kubectlLine(s.cmd, append([]string{"berth", "rollout", verb, l.Name}, flags...)...)})
	}
	switch accepted := l.accepted(); {
	case accepted == nil:
		r.State, r.Message = stateUnseen, "the controller has not yet seen the latest edit"
	case accepted.Status != metav1.ConditionTrue:
		r.State, r.Message = stateNotAccepted, accepted.Message
	case r.State == v1alpha3.RolloutHalted && l.aboutToMove(found):
		r.State, r.Message = stateUnseen, "the version to run has yet to be handed out"
	case r.State == v1alpha3.RolloutHalted:
		if _, ok := l.lastGood(); ok && l.undo() == nil {
			suggest("go back", "undo")
		}
		suggest("try again", "resume")
	case r.State == v1alpha3.RolloutPaused:
		suggest("go on", "resume")
	case l.undo() != nil:
		suggest("lift the undo", "undo", "--lift")
	}
	if r.State == v1alpha3.RolloutComplete && r.Counts.Total == 0 {
		r.Message = "no Machine with a host follows it, by spec.machineSelector or its own spec.configurationRef"
	}
	return r
}

// aboutToMove reports whether an edit or an undo has yet to reach the target, so that a halt may be of the past.
func (l lineage) aboutToMove(found rollout.Report) bool {
	return l.Status.TargetVersion != assign.Offered(l.MachineConfiguration) && slices.ContainsFunc(found.Machines, func(s rollout.Standing) bool {
		_, pinned := assign.Pin(s.Machine)
		return !pinned
	})
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return brief.OneLine(line)
}

// summary names the Machines that are being updated, with what the first is at.
func (r rolloutReport) summary() string {
	busy := slices.DeleteFunc(slices.Clone(r.Machines), func(m machineStanding) bool { return m.State != rollout.Updating })
	if r.State != v1alpha3.RolloutProgressing || len(busy) == 0 {
		return r.Name + ": " + firstLine(r.Message)
	}
	line := fmt.Sprintf("%s: %d/%d updated; %s: %s", r.Name, r.Counts.Updated, r.Counts.Total, busy[0].Name, firstLine(busy[0].Why))
	if len(busy) > 1 {
		line += fmt.Sprintf(" (and %d more)", len(busy)-1)
	}
	return line
}

func (r *statusReport) print(w io.Writer, all bool) {
	for i, c := range r.Configurations {
		if i > 0 {
			fmt.Fprintln(w)
		}
		c.print(w, all)
	}
}

func (r rolloutReport) print(w io.Writer, all bool) {
	fmt.Fprintf(w, "%s: %s", r.Name, stateWords[r.State])
	if r.Target > 0 && r.State != stateNotAccepted && r.State != stateUnseen {
		fmt.Fprintf(w, " (version %d)", r.Target)
	}
	fmt.Fprintf(w, "\n%s\n", indented(r.Message))

	var rows []row
	for _, m := range r.Machines {
		why := firstLine(m.Why)
		if m.State == rollout.Updated {
			why = ""
		} else if _, cause, _ := strings.Cut(why, ": "); m.State == rollout.Failed && cause != "" && strings.Contains(brief.OneLine(r.Message), cause) {
			why = "see above"
		} else if !m.NextTry.IsZero() {
			why += "; next try " + m.NextTry.Format("Mon 2 Jan 15:04 MST")
		}
		rows = append(rows, row{m.Name, fmt.Sprintf("%s\t%s\t%s", m.State, cmp.Or(brief.OneLine(m.Runs), "-"), why), slices.Index(statesByAttention, m.State)})
	}
	if len(rows) > 0 {
		fmt.Fprintln(w)
		printRows(w, "", "MACHINES\tSTATE\tRUNS\tWHY", rows, all)
	}
	printNext(w, r.Next)
}
