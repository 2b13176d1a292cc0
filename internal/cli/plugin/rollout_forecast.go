package plugin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/resolve"
	"github.com/berth-project/berth/internal/rollout"
)

type versionSpec = v1alpha3.MachineConfigurationVersionSpec

// future is a configuration as it would be once the files are applied.
type future struct {
	lineage
	proposed bool
	// edit is the version that the controller would make of the template, or nil if that is not new.
	edit *versionSpec
}

func (f *future) propose(spec v1alpha3.MachineConfigurationSpec) {
	f.MachineConfiguration, f.proposed = f.DeepCopy(), true
	f.Spec = spec
	if !assign.Outdated(f.MachineConfiguration, f.versions) {
		return
	}
	f.edit = &versionSpec{Version: f.latest() + 1, Template: spec.Template}
	if draft := assign.Draft(f.MachineConfiguration, f.versions); draft != nil {
		f.edit.Version = draft.Spec.Version
	}
	f.edit.ImageDigest, f.edit.KubernetesVersion = assign.Inherited(f.MachineConfiguration, f.versions, func(number int32) bool {
		return f.version(number).Status.DeployedMachines > 0
	})
}

// numbered returns a version's content, which is zero if there is no such version.
func (f future) numbered(number int32) versionSpec {
	if f.edit != nil && f.edit.Version == number {
		return *f.edit
	}
	return cmp.Or(f.version(number), &v1alpha3.MachineConfigurationVersion{}).Spec
}

// offered is what Machines without a pin would get, at the latest when a pause ends.
func (f future) offered() versionSpec {
	if f.edit != nil {
		return *f.edit
	}
	if undo := f.undo(); undo != nil {
		return f.numbered(undo.To)
	}
	return f.numbered(f.latest())
}

// forecast works out what some proposals would do to Machines. It asks the cluster nothing.
type forecast struct {
	futures       map[string]future
	before, after assign.Chooser
	settings      clusterconfig.Config
	// server is the API server's version.
	server string
	now    time.Time
	// heard holds the Nodes whose kubelet reports. It is nil if that is not known.
	heard map[string]bool
}

func newForecast(present []lineage, proposals []*proposal) *forecast {
	futures := map[string]future{}
	var before, after []v1alpha3.MachineConfiguration
	for _, l := range present {
		futures[l.Name], before = future{lineage: l}, append(before, *l.MachineConfiguration)
	}
	for _, p := range proposals {
		f, exists := futures[p.Name]
		if !exists {
			f.MachineConfiguration = &v1alpha3.MachineConfiguration{}
			f.Name = p.Name
		}
		f.propose(p.Spec)
		futures[p.Name] = f
	}
	for _, f := range futures {
		after = append(after, *f.MachineConfiguration)
	}
	return &forecast{futures: futures, before: assign.NewChooser(before), after: assign.NewChooser(after)}
}

type machinePlan struct {
	Name string `json:"name"`
	Node string `json:"node"`
	// Follows and WouldFollow name configurations, and Runs and WouldRun versions. Each is empty for none.
	Follows     string `json:"follows"`
	WouldFollow string `json:"wouldFollow"`
	Runs        string `json:"runs"`
	WouldRun    string `json:"wouldRun"`
	Pinned      bool   `json:"pinned,omitempty"`

	// Disruption is empty if the host would not change.
	Disruption v1alpha3.Disruption `json:"disruption"`
	Changes    []plannedChange     `json:"fieldChanges,omitempty"`
	// Refusal is why the host would reject the version.
	Refusal string   `json:"refusal,omitempty"`
	Notes   []string `json:"notes,omitempty"`

	// Held is Paused or Halted if the Machine would wait for a resume.
	Held          string          `json:"held,omitempty"`
	Offline       bool            `json:"offline,omitempty"`
	WaitsOnDelete bool            `json:"waitsOnDelete,omitempty"`
	Drains        bool            `json:"drains,omitempty"`
	Obstacles     []drainObstacle `json:"obstacles,omitempty"`
	// Window is nil if none applies, and ScheduleFault says why the Machine's own cannot be used.
	Window        *plannedWindow `json:"window,omitempty"`
	ScheduleFault string         `json:"scheduleFault,omitempty"`
}

type plannedChange struct {
	Field      string              `json:"field"`
	Disruption v1alpha3.Disruption `json:"disruption"`
	From       string              `json:"from"`
	To         string              `json:"to"`
	// Hidden says that the host has a setting of its own, and so does not change.
	Hidden bool `json:"hidden,omitempty"`
}

// plannedWindow opens now if it is open.
type plannedWindow struct {
	Opens    time.Time `json:"opensAt"`
	Closes   time.Time `json:"closesAt"`
	TimeZone string    `json:"timeZone"`
}

func (p *machinePlan) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

// machine returns false for a Machine that no proposed configuration has, gains or loses.
func (f *forecast) machine(m *v1alpha3.Machine) (p machinePlan, touched bool) {
	none := &v1alpha3.MachineConfiguration{}
	p = machinePlan{Name: m.Name, Node: m.NodeName(), Follows: cmp.Or(f.before.For(m), none).Name, WouldFollow: cmp.Or(f.after.For(m), none).Name}
	next := f.futures[p.WouldFollow]
	if m.DeletionTimestamp != nil || !next.proposed && !f.futures[p.Follows].proposed {
		return p, false
	}
	if b := m.Status.Bootstrap; b != nil {
		p.Node = cmp.Or(b.NodeName, p.Node)
	}
	if runs := m.Status.Configuration; runs != nil {
		p.Runs = runs.VersionName
	}
	if p.WouldFollow == "" {
		p.WouldRun = p.Runs
		p.note("It would have no configuration, and keeps what it runs.")
		return p, true
	}

	version := next.offered()
	if number, pinned := assign.Pin(m); pinned {
		p.Pinned, version = true, next.numbered(number)
	}
	if version.Version == 0 {
		p.WouldRun = p.Runs
		p.note("The version that it should get of %s does not exist, so it keeps what it runs.", p.WouldFollow)
		return p, true
	}
	p.WouldRun = v1alpha3.MachineConfigurationVersionName(p.WouldFollow, version.Version)
	if !assign.HasHost(m) || m.Status.Agent == nil || m.Status.Agent.Image == "" {
		p.note("It runs no node yet, and would join with this version.")
		return p, true
	}
	f.compare(&p, m, version)
	if p.Disruption != "" && p.Refusal == "" {
		f.schedule(&p, m, next.Spec.UpdateStrategy)
		p.Held = next.holds(p, version.Version)
	}
	return p, true
}

// holds says why a Machine would not be taken to a version until a resume, or is "".
func (f future) holds(p machinePlan, number int32) string {
	// A deleted Node is repaved regardless, but only to what has been handed out.
	handedOut := p.Pinned || number == assign.Offered(f.MachineConfiguration)
	switch {
	case f.control().Paused && (!p.WaitsOnDelete || !handedOut):
		return v1alpha3.RolloutPaused
	case f.halts(number) && p.Runs != p.WouldRun && !p.WaitsOnDelete:
		return v1alpha3.RolloutHalted
	}
	return ""
}

func (f *forecast) compare(p *machinePlan, m *v1alpha3.Machine, version versionSpec) {
	to, err := f.spec(m, version)
	if err != nil {
		p.Refusal = err.Error()
		return
	}
	agent := m.Status.Agent
	from, ownImage := f.running(p, m), resolve.Overridden("image", agent.HostOverrides)
	if !ownImage {
		from.Image, from.ImageDigest = agent.Image, agent.ImageDigest
		if to.Image == assign.ImageOf(version.Template) && to.Image == from.Image && to.ImageDigest == "" && !strings.Contains(to.Image, "@") && p.WouldRun != p.Runs {
			p.note("If the image's tag has moved since the host pulled it, the new digest takes a repave.")
		}
	}
	for _, c := range from.Diff(to, agent.KubernetesVersion) {
		p.add(plannedChange{c.Field, v1alpha3.Disruption(c.Disruption), c.From, c.To, resolve.Overridden(c.Field, agent.HostOverrides)})
	}
	// Both specs were made from the Machine and the defaults as they are now. Only the agent knows what they were.
	if pending := agent.Pending; pending != nil && (pending.VersionName == p.Runs || pending.VersionName == p.WouldRun) && pending.Disruption != "" {
		if slices.ContainsFunc(pending.Fields, func(field string) bool { return !p.changes(field) }) {
			p.note("Already pending, and applied with it: %s (%s).", some(pending.Fields), pending.Disruption)
		}
		p.raise(pending.Disruption)
	}
	for _, module := range to.KernelModules {
		if b := module.For(to.Kernel); b.Image == "" && to.Kernel != "" && p.Disruption == v1alpha3.DisruptionRepave {
			p.Refusal = fmt.Sprintf("kernel module %s: %v", b.Name, b.Unmapped())
		}
	}
	if p.changes("kubernetesVersion") && to.AskedKubelet() != "" {
		if err := node.CheckSkew(to.AskedKubelet(), f.server); err != nil {
			p.Refusal = err.Error()
		}
	}
}

// running is as much of the host's spec as the cluster knows.
func (f *forecast) running(p *machinePlan, m *v1alpha3.Machine) node.Spec {
	var version versionSpec
	if runs := m.Status.Configuration; runs != nil {
		if v := f.futures[runs.Name].version(runs.Version); v != nil && cmp.Or(runs.UID, v.UID) == v.UID {
			version = v.Spec
		} else {
			p.note("The version that it runs has been deleted, so this compares with the cluster's defaults.")
		}
	}
	spec, _ := f.spec(m, version) // If that is no longer valid, all of the next spec is new.
	return spec
}

// spec has the labels too that only the controller may set.
func (f *forecast) spec(m *v1alpha3.Machine, version versionSpec) (node.Spec, error) {
	spec, err := resolve.Spec(resolve.Inputs{Cluster: f.settings, Version: version, Machine: m.Spec, Kernel: kernelOf(m)})
	if err == nil {
		maps.Copy(spec.Registration.Labels, kubernetesOf(version.Template).NodeLabels)
		maps.Copy(spec.Registration.Labels, cmp.Or(m.Spec.Kubernetes, &v1alpha3.KubernetesSpec{}).NodeLabels)
	}
	return spec, err
}

// kernelOf is empty until the host has reported.
func kernelOf(m *v1alpha3.Machine) string {
	return string(cmp.Or(m.Status.Inventory, &v1alpha3.Inventory{}).Kernel)
}

func (p *machinePlan) add(c plannedChange) {
	if p.Changes = append(p.Changes, c); !c.Hidden {
		p.raise(c.Disruption)
	}
}

func (p *machinePlan) raise(d v1alpha3.Disruption) {
	if d.Exceeds(p.Disruption) {
		p.Disruption = d
	}
}

func (p *machinePlan) changes(field string) bool {
	return slices.ContainsFunc(p.Changes, func(c plannedChange) bool { return c.Field == field && !c.Hidden })
}

func (f *forecast) schedule(p *machinePlan, m *v1alpha3.Machine, strategy v1alpha3.MachineConfigurationUpdateStrategy) {
	// An agent that lives says so when its kubelet has stopped.
	p.Offline = f.heard != nil && !f.heard[p.Node] && !meta.IsStatusConditionFalse(m.Status.Conditions, v1alpha3.MachineConditionNodeHealthy)
	if p.Disruption == v1alpha3.DisruptionLive {
		return
	}
	repaves := p.Disruption == v1alpha3.DisruptionRepave
	if repaves && strategy.Type != v1alpha3.RollingUpdateStrategy {
		p.WaitsOnDelete, p.Drains = true, true // The operator does the drain.
		return
	}
	schedule, err := rollout.ScheduleOf(strategy, m.Spec)
	if err != nil {
		p.ScheduleFault = err.Error()
		return
	}
	p.Drains = repaves && schedule.Drain()
	if opens, closes := schedule.Next(f.now); !closes.IsZero() {
		p.Window = &plannedWindow{opens.In(closes.Location()), closes, closes.Location().String()}
	}
}
