package api_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/test/lab"
)

// profile is a MachineConfiguration that selects the Machines whose label "profile" is its name.
type profile struct {
	t    *testing.T
	c    *lab.ControlPlane
	name string
}

func newProfile(t *testing.T, c *lab.ControlPlane, prefix, template string) profile {
	t.Helper()
	p := profile{t, c, freshName(prefix)}
	p.create(fmt.Sprintf(`{machineSelector: {matchLabels: {profile: %s}}, template: %s}`, p.name, template))
	return p
}

func (p profile) object() *v1alpha3.MachineConfiguration {
	return &v1alpha3.MachineConfiguration{ObjectMeta: metav1.ObjectMeta{Name: p.name}}
}

func (p profile) create(spec string) {
	p.t.Helper()
	c := p.object()
	succeed(p.t, yaml.UnmarshalStrict([]byte(spec), &c.Spec))
	succeed(p.t, p.c.Client.Create(p.t.Context(), c))
}

func (p profile) patchOf(field, value string) client.Patch {
	p.t.Helper()
	body, err := yaml.YAMLToJSON([]byte(field + ": " + value))
	succeed(p.t, err)
	return mergePatch(string(body))
}

// edit merges into the spec, and waits until the controller has seen it.
func (p profile) edit(spec string) *v1alpha3.MachineConfiguration {
	p.t.Helper()
	succeed(p.t, p.c.Client.Patch(p.t.Context(), p.object(), p.patchOf("spec", spec)))
	return p.says(v1alpha3.ConfigurationConditionAccepted, "", "")
}

func (p profile) relabel(value string) {
	p.t.Helper()
	p.edit(`{template: {kubernetes: {nodeLabels: {edit: "` + value + `"}}}}`)
}

func (p profile) control(value string) {
	p.t.Helper()
	succeed(p.t, p.c.Client.Status().Patch(p.t.Context(), p.object(), p.patchOf("status", "{control: "+value+"}")))
}

func (p profile) await(what string, check func(*v1alpha3.MachineConfiguration) error) (c *v1alpha3.MachineConfiguration) {
	p.t.Helper()
	lab.Await(p.t, what, func() error {
		c = p.object()
		succeed(p.t, p.c.Client.Get(p.t.Context(), client.ObjectKeyFromObject(c), c))
		return check(c)
	})
	return c
}

func (p profile) says(kind, reason, phrase string) *v1alpha3.MachineConfiguration {
	p.t.Helper()
	return p.await(fmt.Sprintf("%s to be %s with %q", kind, reason, phrase), func(c *v1alpha3.MachineConfiguration) error {
		got := meta.FindStatusCondition(c.Status.Conditions, kind)
		if got == nil || got.ObservedGeneration != c.Generation || !strings.HasPrefix(got.Reason, reason) || !strings.Contains(got.Message, phrase) {
			return fmt.Errorf("it is %+v", got)
		}
		return nil
	})
}

// has waits for the versions, oldest first, such as "1:2 2*:0 3": a count follows those that are locked, and the target has a star.
func (p profile) has(want string) {
	p.t.Helper()
	p.await("the versions "+want, func(c *v1alpha3.MachineConfiguration) error {
		var list v1alpha3.MachineConfigurationVersionList
		succeed(p.t, p.c.Client.List(p.t.Context(), &list))
		got := ""
		for _, v := range assign.HistoryOf(c, list.Items) {
			word := fmt.Sprint(v.Spec.Version)
			if v.Spec.Version == c.Status.TargetVersion {
				word += "*"
			}
			if v.Status.Deployed {
				word += fmt.Sprint(":", v.Status.DeployedMachines)
			}
			got = strings.TrimSpace(word + " " + got)
		}
		if got != want {
			return fmt.Errorf("they are %q, with %+v", got, c.Status)
		}
		return nil
	})
}

func (p profile) version(number int32) *v1alpha3.MachineConfigurationVersion {
	p.t.Helper()
	var v v1alpha3.MachineConfigurationVersion
	succeed(p.t, p.c.Client.Get(p.t.Context(), client.ObjectKey{Name: v1alpha3.MachineConfigurationVersionName(p.name, number)}, &v))
	return &v
}

func (p profile) token() jointoken.Spec {
	return jointoken.Spec{Labels: map[string]string{"profile": p.name}}
}

func (p profile) gives(machine string, number int32) {
	p.t.Helper()
	m := awaitPending(p.t, p.c, machine, assign.ReasonAssigned, v1alpha3.MachineConfigurationVersionName(p.name, number))
	if v := p.version(number); !v.Status.Deployed || *m.Status.DesiredConfiguration != (v1alpha3.MachineConfigurationRefStatus{Name: p.name, Version: number, VersionName: v.Name, UID: v.UID}) {
		p.t.Fatalf("%s was given %+v, which has %+v", machine, m.Status.DesiredConfiguration, v.Status)
	}
}

func (p profile) runsOn(m member, number int32) {
	p.t.Helper()
	succeed(p.t, applyStatus(p.t, m.agent, "berth-agent-configuration", m.name,
		fmt.Sprintf("{configuration: {name: %s, version: %d, versionName: %[1]s-v%[2]d}}", p.name, number)))
}

func (p profile) fails(number int32) {
	p.t.Helper()
	succeed(p.t, p.c.Client.Status().Patch(p.t.Context(), p.version(number), client.RawPatch(types.JSONPatchType,
		[]byte(`[{"op":"add","path":"/status/conditions/-","value":{"type":"Failed","status":"True","reason":"RolledBack","message":"","lastTransitionTime":"`+
			time.Now().UTC().Format(time.RFC3339)+`"}}]`))))
}

func awaitPending(t *testing.T, c *lab.ControlPlane, machine, reason, phrase string) (m *v1alpha3.Machine) {
	t.Helper()
	lab.Await(t, fmt.Sprintf("ConfigurationPending to be %s with %q", reason, phrase), func() error {
		m = readMachine(t, c, machine)
		got := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionConfigurationPending)
		if got == nil || got.ObservedGeneration != m.Generation || got.Reason != reason || !strings.Contains(got.Message, phrase) {
			return fmt.Errorf("it is %+v", got)
		}
		if given := reason == assign.ReasonAssigned; given != (got.Status == metav1.ConditionFalse) || given != (m.Status.DesiredConfiguration != nil) {
			t.Fatalf("the condition is %+v beside %+v", got, m.Status.DesiredConfiguration)
		}
		return nil
	})
	return m
}

func TestVersionsFollowTheTemplate(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	p := newProfile(t, c, "history", `{}`)
	p.has("1")

	t.Log("An edit goes into a version that no host needs.")
	empty := freshName("empty")
	declareMachine(t, c, empty, "{configurationRef: {name: "+p.name+"}}")
	awaitPending(t, c, empty, assign.ReasonNoHost, p.name)
	p.relabel("a")
	p.has("1")
	v := p.version(1)
	if v.Spec.Template.Kubernetes.NodeLabels["edit"] != "a" || v.Spec.KubernetesVersion != "v"+lab.Kubernetes ||
		v.Labels[v1alpha3.MCVConfigurationLabelKey] != p.name || v.Labels[v1alpha3.MCVVersionLabelKey] != "1" {
		t.Errorf("got %+v", v)
	}

	t.Log("A host locks it, and the next edit makes another.")
	a := newMember(t, c, "history", p.token())
	p.gives(a.name, 1)
	p.gives(empty, 1)
	succeed(t, c.Client.Delete(t.Context(), machineNamed(empty)))
	p.runsOn(a, 1)
	p.relabel("b")
	p.gives(a.name, 2)
	p.has("1:1 2*:0")

	t.Log("A pause keeps edits in one version, which only a pin locks.")
	p.control(`{paused: true}`)
	p.relabel("c")
	p.relabel("d")
	p.has("1:1 2*:0 3")
	canary := freshName("canary")
	declareMachine(t, c, canary, "{configurationRef: {name: "+p.name+", version: 3}}")
	p.gives(canary, 3)
	p.has("1:1 2*:0 3:1")
	p.gives(a.name, 2)
	editMachine(t, c, canary, `{"spec":{"configurationRef":{"version":9}}}`)
	awaitPending(t, c, canary, assign.ReasonVersionNotFound, "no version 9")
	p.control(`{paused: false}`)
	p.gives(a.name, 3)

	t.Log("A joining host is spared a version that has failed.")
	p.fails(3)
	b := newMember(t, c, "history", p.token())
	p.gives(b.name, 2)
	succeed(t, c.Client.Delete(t.Context(), machineNamed(b.name)))

	t.Log("An undo outlasts the deletion of what it undid, and ends with the next change of the template.")
	p.control(`{undo: {from: 3, to: 2}}`)
	p.gives(a.name, 2)
	succeed(t, c.Client.Delete(t.Context(), p.version(3)))
	p.edit(`{priority: 1}`)
	p.has("1:1 2*:0")
	p.relabel("e")
	p.gives(a.name, 4)

	t.Log("A deleted target comes back under a new number, and the limit spares what runs and the way back.")
	succeed(t, c.Client.Delete(t.Context(), p.version(4)))
	p.gives(a.name, 5)
	p.relabel("f")
	p.edit(`{revisionHistoryLimit: 0}`)
	p.has("1:1 5:0 6*:0")
	p.runsOn(a, 6)
	p.has("5:0 6*:1")

	t.Log("A configuration that is made again goes on counting.")
	succeed(t, c.Client.Delete(t.Context(), p.object()))
	awaitPending(t, c, a.name, v1alpha3.ReasonNoneSelected, "keeps what it runs")
	for _, name := range []string{p.name + "-v5", p.name + "-v6"} { // The garbage collector may not know the kind yet.
		succeed(t, client.IgnoreNotFound(c.Client.Delete(t.Context(), &v1alpha3.MachineConfigurationVersion{ObjectMeta: metav1.ObjectMeta{Name: name}})))
	}
	p.create(`{machineSelector: {matchLabels: {profile: ` + p.name + `}}, template: {}}`)
	p.gives(a.name, 7)
}

func TestUndoneVersionIsNoWayBack(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	p := newProfile(t, c, "undone", `{}`)
	m := newMember(t, c, "undone", p.token())
	p.gives(m.name, 1)
	p.relabel("unwanted")
	p.gives(m.name, 2)
	p.control(`{undo: {from: 2, to: 1}}`)
	p.gives(m.name, 1)
	p.relabel("broken")
	p.gives(m.name, 3)
	p.edit(`{revisionHistoryLimit: 0}`)
	p.has("1:0 3*:1")
	p.fails(3)
	p.gives(m.name, 1)
}

func TestMachineFindsItsConfiguration(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	z := newProfile(t, c, "z", `{}`)
	m := newMember(t, c, "chooser", z.token())
	z.gives(m.name, 1)

	a := profile{t, c, freshName("a")}
	a.create(`{machineSelector: {matchLabels: {profile: ` + z.name + `}}, template: {}}`)
	a.gives(m.name, 1)
	z.edit(`{priority: 5}`)
	z.gives(m.name, 1)

	z.edit(`{machineSelector: {matchExpressions: [{key: a, operator: Near}]}, template: {host: {image: os}, kubernetes: {version: latest}},
		updateStrategy: {maxUnavailable: -1, maintenance: {timeZone: Europe/Olso}}}`)
	for _, field := range []string{"machineSelector", "template.kubernetes.version", "updateStrategy.maxUnavailable", "updateStrategy.maintenance.timeZone"} {
		z.says(v1alpha3.ConfigurationConditionAccepted, "InvalidSpec", "spec."+field+": ")
	}
	z.says(v1alpha3.ConfigurationConditionUnsupported, "AllSupported", "")
	editMachine(t, c, m.name, `{"spec":{"agent":{"image":"unread"}}}`)
	z.gives(m.name, 1)
	z.has("1*:1")

	long := profile{t, c, freshName(strings.Repeat("long", 30))}
	editMachine(t, c, m.name, `{"spec":{"configurationRef":{"name":"`+long.name+`"}}}`)
	awaitPending(t, c, m.name, assign.ReasonConfigurationNotFound, long.name)
	long.create(`{template: {kubernetes: {nodeLabels: {"bad key": x}}}}`)
	awaitPending(t, c, m.name, assign.ReasonNoVersionYet, "bad key")
	long.edit(`{template: {kubernetes: null}}`)
	long.gives(m.name, 1)

	editMachine(t, c, m.name, `{"metadata":{"labels":null},"spec":{"configurationRef":null}}`)
	z.edit(`{machineSelector: null}`)
	awaitPending(t, c, m.name, v1alpha3.ReasonNoneSelected, "defaults")
}
