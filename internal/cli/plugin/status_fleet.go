package plugin

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/diagnose"
)

type fleetReport struct {
	Warning string `json:"warning,omitempty"`
	// Machines come in the order in which they need attention.
	Machines []machineSummary `json:"machines"`
	// Rollouts are those that are not complete.
	Rollouts     []rolloutSummary `json:"rollouts"`
	JoinRequests int              `json:"joinRequests"`
	Next         []nextStep       `json:"next"`
}

type rolloutSummary struct {
	Name    string `json:"name"`
	State   string `json:"state"`
	Message string `json:"message"`
}

func (o *overview) fleet(ctx context.Context, c *cluster) (view, error) {
	machines, err := listAll[v1alpha3.Machine](ctx, c, machinesResource, metav1.ListOptions{LabelSelector: o.selector}, nil)
	if err != nil {
		return nil, err
	}
	r := &fleetReport{Machines: []machineSummary{}, Rollouts: []rolloutSummary{}, Next: []nextStep{}}
	heard, err := c.renewals(ctx, clusterconfig.MachineNamespace, "")
	if err != nil {
		return nil, err
	}
	if r.Warning, err = c.controllerWarning(ctx); err != nil {
		return nil, err
	}
	for i := range machines {
		m := &machines[i]
		r.Machines = append(r.Machines, summarize(m, diagnose.Of(m, heard[clusterconfig.HeartbeatPrefix+m.Name], c.clock.now())))
	}
	slices.SortStableFunc(r.Machines, func(a, b machineSummary) int { return rankOf(a.State) - rankOf(b.State) })
	switch {
	case len(machines) == 0 && o.selector == "":
		r.Next = append(r.Next, nextStep{"get the command that joins a host", kubectlLine(o.cmd, "berth", "token", "create")})
	case len(machines) > 0 && r.Machines[0].State.NeedsAttention():
		r.Next = append(r.Next, nextStep{"look into one", kubectlLine(o.cmd, "berth", "status", r.Machines[0].Name)})
	}
	if o.selector != "" {
		return r, nil
	}
	return r, o.addClusterWide(ctx, c, r)
}

func rankOf(s diagnose.State) int { return slices.Index(diagnose.Order, s) }

// addClusterWide leaves out what the caller may not read.
func (o *overview) addClusterWide(ctx context.Context, c *cluster, r *fleetReport) error {
	configurations, err := listAll[v1alpha3.MachineConfiguration](ctx, c, configurationsResource, metav1.ListOptions{}, nil)
	if err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	for _, config := range configurations {
		state := meta.FindStatusCondition(config.Status.Conditions, v1alpha3.ConfigurationConditionRolledOut)
		if accepted := meta.FindStatusCondition(config.Status.Conditions, v1alpha3.ConfigurationConditionAccepted); accepted != nil && accepted.Status == metav1.ConditionFalse {
			state = &metav1.Condition{Reason: stateNotAccepted, Message: accepted.Message}
		}
		if state == nil || state.Reason == v1alpha3.RolloutComplete {
			continue
		}
		if r.Rollouts = append(r.Rollouts, rolloutSummary{config.Name, state.Reason, state.Message}); state.Reason == v1alpha3.RolloutHalted {
			r.Next = append(r.Next, nextStep{"see why " + config.Name + " is halted", kubectlLine(o.cmd, "berth", "rollout", "status", config.Name)})
		}
	}
	requests, err := listAll(ctx, c, joinRequestsResource, metav1.ListOptions{}, func(j *v1alpha3.JoinRequest) bool { return !j.Spec.Approved })
	if r.JoinRequests = len(requests); len(requests) > 0 {
		r.Next = append(r.Next, nextStep{"see the hosts that wait for approval", kubectlLine(o.cmd, "get", "joinrequests")})
	}
	if apierrors.IsForbidden(err) {
		return nil
	}
	return err
}

func (r *fleetReport) print(w io.Writer, full bool) {
	if r.Warning != "" {
		fmt.Fprintf(w, "warning: %s\n\n", r.Warning)
	}
	var states []string
	var rows []row
	for _, g := range groupBy(r.Machines, func(m machineSummary) string { return string(m.State) }) {
		states = append(states, fmt.Sprint(len(g.items), " ", g.key))
		// Messages name times and Nodes, so one stands for all with the same reason.
		for _, alike := range groupBy(g.items, func(m machineSummary) string { return m.Reason }) {
			for _, m := range alike.items {
				if !full {
					m.Message = alike.items[0].Message
				}
				if full || m.State.NeedsAttention() {
					rows = append(rows, row{m.Name, fmt.Sprintf("%s\t%s\t%s", m.State, brief.OneLine(m.Reason), gist(m.Message)), rankOf(m.State)})
				}
			}
		}
	}
	fmt.Fprintln(w, strings.TrimSuffix(count(len(r.Machines), "Machine")+": "+strings.Join(states, ", "), ": "))
	if len(rows) > 0 {
		fmt.Fprintln(w)
		printRows(w, "", "MACHINES\tSTATE\tREASON\tMESSAGE", rows, full)
	}
	r.printCounts(w, full)
	for _, rollout := range r.Rollouts {
		fmt.Fprintf(w, "\nThe rollout of %s is %s: %s\n", rollout.Name, stateWords[rollout.State], gist(rollout.Message))
	}
	if r.JoinRequests > 0 {
		fmt.Fprintf(w, "\nWaiting for approval: %s\n", count(r.JoinRequests, "host"))
	}
	printNext(w, r.Next)
}

// gist keeps a row on one line of a wide terminal.
func gist(message string) string {
	const width = 100
	if line := []rune(brief.OneLine(message)); len(line) > width {
		return string(line[:width]) + "…"
	}
	return brief.OneLine(message)
}

func (r *fleetReport) printCounts(w io.Writer, full bool) {
	table, started := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0), false
	for _, by := range []struct {
		title string
		key   func(machineSummary) string
	}{
		{"Phase", func(m machineSummary) string { return string(m.Phase) }},
		{"Configuration", func(m machineSummary) string { return m.Configuration }},
		{"Kubernetes", func(m machineSummary) string { return m.KubernetesVersion }},
		{"Agent", func(m machineSummary) string { return m.AgentVersion }},
		{"Site", func(m machineSummary) string { return m.Site }},
	} {
		all, ailing := map[string]int{}, map[string]int{}
		for _, m := range r.Machines {
			if key := brief.OneLine(by.key(m)); key != "" {
				if all[key]++; m.State.NeedsAttention() && by.title != "Phase" {
					ailing[key]++
				}
			}
		}
		var parts []string
		for _, key := range slices.SortedFunc(maps.Keys(all), func(a, b string) int { return cmp.Or(ailing[b]-ailing[a], all[b]-all[a], cmp.Compare(a, b)) }) {
			part := fmt.Sprintf("%d %s", all[key], key)
			if ailing[key] > 0 {
				part += fmt.Sprintf(" (%d ailing)", ailing[key])
			}
			parts = append(parts, part)
		}
		if len(parts) == 0 {
			continue
		}
		if !started {
			fmt.Fprintln(w)
		}
		shown := 5
		if started = true; full {
			shown = len(parts)
		}
		fmt.Fprintf(table, "%s:\t%s\n", by.title, brief.AtMost(shown, parts))
	}
	table.Flush()
}
