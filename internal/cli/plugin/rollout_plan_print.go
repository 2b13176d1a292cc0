package plugin

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
)

// blocksShown keeps a plan on a few screens where Machines have many settings of their own.
const blocksShown = 12

// byAttention puts what a person should look at first.
var byAttention = []string{"rejected", string(v1alpha3.DisruptionRepave), string(v1alpha3.DisruptionRestart), string(v1alpha3.DisruptionLive), "no change"}

func (p machinePlan) outcome() string {
	if p.Refusal != "" {
		return "rejected"
	}
	return cmp.Or(string(p.Disruption), "no change")
}

func (r *planReport) print(w io.Writer, all bool) {
	if len(r.Configurations) > 0 {
		r.printMachines(w, all)
	}
	if r.KernelModules != nil {
		if len(r.Configurations) > 0 {
			fmt.Fprintln(w)
		}
		printModules(w, r.KernelModules)
	}
}

func (r *planReport) printMachines(w io.Writer, all bool) {
	for _, c := range r.Configurations {
		c.print(w)
	}
	machines := slices.SortedStableFunc(slices.Values(r.Machines), func(a, b machinePlan) int {
		return cmp.Compare(slices.Index(byAttention, a.outcome()), slices.Index(byAttention, b.outcome()))
	})
	blocks := groupBy(machines, machinePlan.describe)
	for i, block := range blocks {
		if i == blocksShown && !all {
			fmt.Fprintf(w, "\n%d more groups of Machines are left out; --full shows them.\n", len(blocks)-i)
			break
		}
		var rows []row
		var names []string
		for _, m := range block.items {
			when, attention := m.when(r.Now)
			rows, names = append(rows, row{m.Name, when, attention}), append(names, m.Name)
		}
		fmt.Fprintf(w, "\n%s: %s", some(names), block.key)
		if rows[0].cells != "" || all {
			fmt.Fprintln(w)
			printRows(w, "  ", "MACHINES\tWHEN", rows, all)
		}
	}

	var totals []string
	for _, g := range groupBy(machines, machinePlan.outcome) {
		totals = append(totals, fmt.Sprintf("%d %s", len(g.items), g.key))
	}
	if len(totals) == 0 {
		fmt.Fprintln(w, "\nNo Machine follows it, by spec.machineSelector or its own spec.configurationRef. Nothing was changed.")
		return
	}
	fmt.Fprintf(w, "\n%s in all: %s. Nothing was changed.\n", count(len(machines), "Machine"), strings.Join(totals, ", "))
}

func (c configurationPlan) print(w io.Writer) {
	switch {
	case c.New:
		fmt.Fprintf(w, "%s is new (%s).\n", c.Name, c.Strategy)
	case len(c.Changes) > 0:
		fmt.Fprintf(w, "%s gets version %d (%s), which changes %s.\n", c.Name, c.Version, c.Strategy, strings.Join(c.Changes, ", "))
	case c.Edited:
		fmt.Fprintf(w, "%s gets version %d (%s).\n", c.Name, c.Version, c.Strategy)
	default:
		fmt.Fprintf(w, "%s keeps its template (%s).\n", c.Name, c.Strategy)
	}
	for _, note := range c.Notes {
		fmt.Fprintln(w, indented(note))
	}
}

// describe says what would happen, in lines that hold nothing of this Machine alone.
func (p machinePlan) describe() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s, ", p.outcome())
	const defaults = "no version"
	if runs := cmp.Or(brief.OneLine(p.Runs), defaults); p.Runs == p.WouldRun {
		fmt.Fprintf(&text, "stays on %s", runs)
	} else {
		fmt.Fprintf(&text, "%s -> %s", runs, p.WouldRun)
	}
	switch {
	case p.Pinned:
		text.WriteString(" (pinned)")
	case p.Follows == "":
		fmt.Fprintf(&text, " (gained by %s)", p.WouldFollow)
	case p.WouldFollow == "":
		fmt.Fprintf(&text, " (lost by %s)", p.Follows)
	case p.Follows != p.WouldFollow:
		fmt.Fprintf(&text, " (moves from %s to %s)", p.Follows, p.WouldFollow)
	}
	text.WriteString("\n")

	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, c := range p.Changes {
		const unset = "(unset)"
		cost, remark := string(c.Disruption), ""
		if c.Hidden {
			cost, remark = "hidden", " (the host's own setting wins)"
		}
		fmt.Fprintf(table, "  %s\t%s\t%s -> %s%s\n", brief.OneLine(c.Field), cost, cmp.Or(brief.OneLine(c.From), unset), cmp.Or(brief.OneLine(c.To), unset), remark)
	}
	table.Flush()
	for _, note := range append([]string{p.Refusal}, p.Notes...) {
		if note != "" {
			fmt.Fprintf(&text, "  %s\n", brief.OneLine(note))
		}
	}
	return text.String()
}

// when says what the Machine would wait for. The lower attention is, the sooner a person should see it.
func (p machinePlan) when(now time.Time) (text string, attention int) {
	if p.Disruption == "" || p.Refusal != "" {
		return "", 0
	}
	var parts []string
	if p.Held != "" {
		parts = append(parts, stateWords[p.Held]+": not until "+p.WouldFollow+" is resumed")
	}
	for _, o := range p.Obstacles {
		parts = append(parts, "blocked: "+o.String())
	}
	if p.Offline {
		parts = append(parts, "offline: passed over until it is back")
	}
	if p.ScheduleFault != "" {
		parts = append(parts, "never: "+brief.OneLine(p.ScheduleFault))
	}
	attention = -len(parts)
	const layout = "Mon 2 Jan 15:04"
	switch w := p.Window; {
	case p.WaitsOnDelete:
		parts = append(parts, "when you cordon, drain and delete its Node (OnDelete)")
	case w != nil && w.Opens.After(now):
		parts = append(parts, fmt.Sprintf("its window opens %s %s, in %s", w.Opens.Format(layout), w.TimeZone, age(now, w.Opens)))
	case w != nil:
		parts = append(parts, fmt.Sprintf("its window is open until %s %s", w.Closes.Format(layout), w.TimeZone))
	case len(parts) == 0:
		parts = append(parts, "as soon as its turn comes")
	}
	if p.Disruption == v1alpha3.DisruptionRepave && !p.Drains && p.ScheduleFault == "" {
		parts = append(parts, "without a drain")
	}
	return strings.Join(parts, "; "), attention
}
