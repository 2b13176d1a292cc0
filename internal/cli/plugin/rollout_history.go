package plugin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/cli/output"
)

type historyReport struct {
	Name     string         `json:"name"`
	Versions []historyEntry `json:"versions"`
}

type historyEntry struct {
	Version           int32     `json:"version"`
	Created           time.Time `json:"createdAt"`
	Image             string    `json:"image"`
	ImageDigest       string    `json:"imageDigest,omitempty"`
	WhyUnpinned       string    `json:"whyUnpinned,omitempty"`
	KubernetesVersion string    `json:"kubernetesVersion,omitempty"`
	Machines          int32     `json:"machines"`
	Deployed          bool      `json:"deployed"`
	Target            bool      `json:"target"`
	Failed            bool      `json:"failed"`
	Failure           string    `json:"failure,omitempty"`
	// Changes names the template's fields that differ from those of version ComparedTo, the one before that is kept.
	Changes    []string                              `json:"changes,omitempty"`
	ComparedTo int32                                 `json:"comparedTo,omitempty"`
	Template   v1alpha3.MachineConfigurationTemplate `json:"template"`
}

func rolloutHistoryCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "history NAME",
		Short:             "List a configuration's versions, or show one",
		Example:           "  kubectl berth rollout history workers\n  kubectl berth rollout history workers --version 3",
		ValidArgsFunction: completeName(kube, configurationsResource),
	}
	format := output.Flag(cmd)
	number := cmd.Flags().Int32("version", 0, "show the version of this `number`, with its template")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name, err := configurationName(cmd, args)
		if err != nil {
			return err
		}
		if err := checkVersionNumber(*number); err != nil && cmd.Flags().Changed("version") {
			return fmt.Errorf("--version: %w", err)
		}
		c, err := connect(kube)
		if err != nil {
			return err
		}
		l, err := c.lineage(cmd, name)
		if err != nil {
			return err
		}
		report, now := l.history(), c.clock.now()
		if *number == 0 {
			if len(report.Versions) == 0 {
				say(cmd, "%s has no version yet. To see why: %s", name, kubectlLine(cmd, "berth", "rollout", "status", name))
			}
			return output.Print(cmd.OutOrStdout(), *format, report, func(w io.Writer, r historyReport) { r.print(w, now) })
		}
		i := slices.IndexFunc(report.Versions, func(e historyEntry) bool { return e.Version == *number })
		if i < 0 {
			return l.noSuchVersion(cmd, *number)
		}
		return output.Print(cmd.OutOrStdout(), *format, report.Versions[i], func(w io.Writer, e historyEntry) { e.print(w, now) })
	}
	return cmd
}

func (l lineage) history() historyReport {
	report := historyReport{Name: l.Name, Versions: []historyEntry{}}
	for i, v := range slices.Backward(l.versions) {
		e := historyEntry{
			Version: v.Spec.Version, Created: v.CreationTimestamp.UTC(), Image: assign.ImageOf(v.Spec.Template), ImageDigest: v.Spec.ImageDigest,
			KubernetesVersion: v.Spec.KubernetesVersion, Machines: v.Status.DeployedMachines, Deployed: v.Status.Deployed,
			Target: v.Spec.Version == l.Status.TargetVersion, Template: v.Spec.Template,
		}
		if pinned := meta.FindStatusCondition(v.Status.Conditions, v1alpha3.VersionConditionImagePinned); pinned != nil && e.ImageDigest == "" {
			e.WhyUnpinned = pinned.Message
		}
		if failed := failure(v); failed != nil {
			e.Failed, e.Failure = true, failed.Message
		}
		if i+1 < len(l.versions) {
			before := l.versions[i+1].Spec
			e.ComparedTo, e.Changes = before.Version, templateChanges(before.Template, v.Spec.Template)
		}
		report.Versions = append(report.Versions, e)
	}
	return report
}

func kubernetesOf(t v1alpha3.MachineConfigurationTemplate) *v1alpha3.MachineConfigurationKubernetes {
	return cmp.Or(t.Kubernetes, &v1alpha3.MachineConfigurationKubernetes{})
}

// templateChanges names the fields that differ, each as SECTION.FIELD.
func templateChanges(from, to v1alpha3.MachineConfigurationTemplate) (fields []string) {
	before, after := templateFields(from), templateFields(to)
	all := maps.Clone(before)
	maps.Copy(all, after)
	for _, field := range slices.Sorted(maps.Keys(all)) {
		if !reflect.DeepEqual(before[field], after[field]) {
			fields = append(fields, field)
		}
	}
	return fields
}

// templateFields goes by way of JSON, so that it misses no field that the API gains.
func templateFields(t v1alpha3.MachineConfigurationTemplate) map[string]any {
	var sections map[string]map[string]any
	text, _ := json.Marshal(t) // It was read from JSON.
	_ = json.Unmarshal(text, &sections)
	fields := map[string]any{}
	for section, values := range sections {
		for name, value := range values {
			fields[section+"."+name] = value
		}
	}
	return fields
}

func (e historyEntry) state() string {
	var words []string
	if e.Target {
		words = append(words, "target")
	}
	if e.Failed {
		words = append(words, "failed")
	}
	if !e.Deployed {
		words = append(words, "unused")
	}
	return cmp.Or(strings.Join(words, ","), "-")
}

func age(since, now time.Time) string { return duration.HumanDuration(max(now.Sub(since), 0)) }

func (r historyReport) print(w io.Writer, now time.Time) {
	if len(r.Versions) == 0 {
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "VERSION\tSTATE\tAGE\tMACHINES\tKUBERNETES\tIMAGE\tDIGEST\tCHANGED")
	for _, e := range r.Versions {
		image, _, _ := strings.Cut(e.Image, "@")
		fmt.Fprintf(table, "%d\t%s\t%s\t%d\t%s\t%s\t%.12s\t%s\n", e.Version, e.state(), age(e.Created, now), e.Machines,
			cmp.Or(brief.OneLine(e.KubernetesVersion), "-"), brief.OneLine(image), cmp.Or(strings.TrimPrefix(e.ImageDigest, "sha256:"), "unpinned"),
			cmp.Or(strings.Join(e.Changes, ", "), "-"))
	}
}

func (e historyEntry) print(w io.Writer, now time.Time) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Version:\t%d\nState:\t%s\nCreated:\t%s (%s ago)\nMachines:\t%d\nKubernetes:\t%s\nImage:\t%s\nDigest:\t%s\n",
		e.Version, e.state(), e.Created.Format(time.RFC3339), age(e.Created, now), e.Machines, cmp.Or(brief.OneLine(e.KubernetesVersion), "-"),
		brief.OneLine(e.Image), cmp.Or(e.ImageDigest, strings.TrimSuffix("unpinned: "+brief.OneLine(e.WhyUnpinned), ": ")))
	if e.ComparedTo > 0 {
		fmt.Fprintf(table, "Changed:\t%s (from version %d)\n", cmp.Or(strings.Join(e.Changes, ", "), "nothing"), e.ComparedTo)
	}
	table.Flush()
	if e.Failed {
		fmt.Fprintf(w, "Failure:\n%s\n", indented(e.Failure))
	}
	template, _ := yaml.Marshal(e.Template) // YAML escapes what a terminal would obey.
	fmt.Fprintf(w, "Template:\n  %s\n", strings.ReplaceAll(strings.TrimSpace(string(template)), "\n", "\n  "))
}

// indented is printable for a message of several lines.
func indented(message string) string {
	var lines []string
	for line := range strings.Lines(message) {
		if line = brief.OneLine(line); line != "" {
			lines = append(lines, "  "+line)
		}
	}
	return strings.Join(lines, "\n")
}
