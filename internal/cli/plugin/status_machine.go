package plugin

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/diagnose"
	"github.com/berth-project/berth/internal/vitals"
)

const operationsShown = 5

type machineReport struct {
	Warning string `json:"warning,omitempty"`
	machineSummary
	NodeIP string `json:"nodeIP,omitempty"`
	Host   string `json:"host,omitempty"`
	// Conditions are those beside the root cause that are worth knowing.
	Conditions []metav1.Condition `json:"conditions"`
	// Operations come newest first.
	Operations []operationSummary `json:"operations"`
	Next       []nextStep         `json:"next"`
}

type operationSummary struct {
	Name      string                  `json:"name"`
	Kind      v1alpha3.OperationKind  `json:"kind"`
	Phase     v1alpha3.OperationPhase `json:"phase"`
	Message   string                  `json:"message"`
	CreatedAt time.Time               `json:"createdAt"`
}

func (o *overview) machine(ctx context.Context, c *cluster) (view, error) {
	found, err := listAll[v1alpha3.Machine](ctx, c, machinesResource, metav1.ListOptions{FieldSelector: "metadata.name=" + o.name}, nil)
	if err != nil {
		return nil, err
	} else if len(found) == 0 {
		return nil, fmt.Errorf("there is no Machine %s; see `%s`, and for a host that waits for approval `%s`",
			o.name, kubectlLine(o.cmd, "get", "machines"), kubectlLine(o.cmd, "get", "joinrequests"))
	}
	m, lease := &found[0], clusterconfig.HeartbeatPrefix+o.name
	heard, err := c.renewals(ctx, clusterconfig.MachineNamespace, lease)
	if err != nil {
		return nil, err
	}
	finding := diagnose.Of(m, heard[lease], c.clock.now())
	r := &machineReport{machineSummary: summarize(m, finding), Conditions: []metav1.Condition{}, Next: []nextStep{}}
	if a := m.Status.Agent; a != nil {
		r.NodeIP = a.NodeIP
	}
	if i := m.Status.Inventory; i != nil {
		r.Host = joinKnown(strings.TrimSpace(string(i.Vendor+" "+i.Model)), string(i.OS), string(i.Kernel))
	}
	notable := vitals.Problems(m)
	for _, kind := range []string{v1alpha3.MachineConditionRepairing, v1alpha3.MachineConditionRepavePending, v1alpha3.MachineConditionUnsupported} {
		if c := meta.FindStatusCondition(m.Status.Conditions, kind); c != nil && (c.Status == metav1.ConditionTrue || kind == v1alpha3.MachineConditionRepairing) {
			notable = append(notable, *c)
		}
	}
	r.Conditions = append(r.Conditions, slices.DeleteFunc(notable, func(c metav1.Condition) bool { return strings.Contains(r.Message, c.Message) })...)
	for _, step := range finding.Next {
		if step.OnHost != "" {
			r.Next = append(r.Next, nextStep{step.To + ", on the host", "sudo " + step.OnHost})
		} else {
			r.Next = append(r.Next, nextStep{step.To, kubectlLine(o.cmd, step.Kubectl...)})
		}
	}
	if r.Operations, err = c.recentOperations(ctx, o.name); err != nil {
		return nil, err
	}
	r.Warning, err = c.controllerWarning(ctx)
	return r, err
}

func (c *cluster) recentOperations(ctx context.Context, machine string) ([]operationSummary, error) {
	ops, err := listAll[v1alpha3.MachineOperation](ctx, c, operationsResource, metav1.ListOptions{FieldSelector: "spec.machineRef=" + machine}, nil)
	recent := []operationSummary{}
	for _, op := range ops {
		recent = append(recent, operationSummary{
			op.Name, op.Spec.OperationKind, cmp.Or(op.Status.Phase, v1alpha3.OperationPhasePending), op.Status.Message, op.CreationTimestamp.UTC(),
		})
	}
	slices.SortFunc(recent, func(a, b operationSummary) int {
		return cmp.Or(b.CreatedAt.Compare(a.CreatedAt), cmp.Compare(b.Name, a.Name))
	})
	return recent, err
}

func joinKnown(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}

func (r *machineReport) print(w io.Writer, full bool) {
	if r.Warning != "" {
		fmt.Fprintf(w, "warning: %s\n\n", r.Warning)
	}
	fmt.Fprintf(w, "%s: %s", r.Name, r.State)
	if !r.ChangedAt.IsZero() {
		fmt.Fprintf(w, " (%s) since %s", brief.OneLine(r.Reason), clockTime(r.ChangedAt))
	}
	for line := range strings.Lines(r.Message) {
		fmt.Fprintf(w, "\n  %s", brief.OneLine(line))
	}
	fmt.Fprintln(w)
	table, gap := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0), "\n"
	fact := func(name, value string) {
		if value != "" {
			fmt.Fprintf(table, "%s%s:\t%s\n", gap, name, brief.OneLine(value))
			gap = ""
		}
	}
	fact("Node", joinKnown(r.NodeIP, r.KubernetesVersion, r.Configuration))
	fact("Site", r.Site)
	fact("Host", r.Host)
	fact("Agent", r.AgentVersion)
	for _, c := range r.Conditions {
		fact(c.Type, fmt.Sprintf("%s (%s): %s", c.Status, c.Reason, c.Message))
	}
	table.Flush()
	for i, op := range r.Operations {
		if i == 0 {
			fmt.Fprintln(table, "\nCREATED\tOPERATION\tKIND\tPHASE\tMESSAGE")
		}
		if full || i < operationsShown {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", clockTime(op.CreatedAt), op.Name, op.Kind, brief.OneLine(string(op.Phase)), gist(op.Message))
		}
	}
	table.Flush()
	printNext(w, r.Next)
}
