package api_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/test/lab"
)

type planReport struct {
	Now      time.Time
	Machines []struct {
		Name, WouldFollow, WouldRun, Disruption, Held string
		Offline, WaitsOnDelete                        bool
		FieldChanges                                  []struct {
			Field  string
			Hidden bool
		}
		Obstacles []struct{ Budgets []string }
		Window    *struct {
			OpensAt  time.Time
			TimeZone string
		}
	}
}

// of puts a Machine's plan in a line, with the fields that its host hides in brackets.
func (r planReport) of(w worker) string {
	for _, m := range r.Machines {
		if m.Name != w.name {
			continue
		}
		words := []string{m.WouldRun[strings.LastIndex(m.WouldRun, "-")+1:], m.Disruption}
		for _, c := range m.FieldChanges {
			words = append(words, map[bool]string{false: c.Field, true: "[" + c.Field + "]"}[c.Hidden])
		}
		for _, o := range m.Obstacles {
			words = append(words, strings.Join(o.Budgets, "+"))
		}
		words = append(words, m.Held, map[bool]string{true: "offline"}[m.Offline], map[bool]string{true: "OnDelete"}[m.WaitsOnDelete])
		if m.Window != nil {
			words = append(words, m.Window.OpensAt.Format("15:04Z07:00"), m.Window.TimeZone)
		}
		return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
	}
	return "absent"
}

// throughRecorder returns a flag that sends the plugin by way of a proxy, and the requests that came through it.
func throughRecorder(t *testing.T, c *lab.ControlPlane) (kubeconfigFlag string, requests func() []string) {
	target, err := url.Parse(c.Config.Host)
	succeed(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(c.Config)
	succeed(t, err)
	var (
		mu   sync.Mutex
		seen []string
	)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		seen = append(seen, r.Method+" "+r.URL.String())
		mu.Unlock()
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	kubeconfig := fmt.Sprintf(`{clusters: [{name: c, cluster: {server: %q}}], contexts: [{name: c, context: {cluster: c}}], current-context: c}`, server.URL)
	return "--kubeconfig=" + fileHolding(t, "# through the proxy\n"+kubeconfig), func() []string {
		mu.Lock()
		defer mu.Unlock()
		return seen
	}
}

func TestPluginPlans(t *testing.T) {
	t.Parallel()
	const rolling, ours = "updateStrategy: {type: RollingUpdate}", "version: v1.33.1"
	s := newStaged(t, "planned")
	c, plan := s.c, func(manifest string, code int, phrases ...string) {
		t.Helper()
		result := pluginSays(t, s.c, []string{"rollout", "plan", "-f", fileHolding(t, manifest)}, code, phrases...)
		t.Logf("\n%s%s", result.Stdout, result.Stderr)
	}
	plan(s.manifest("1", rolling, ours), 0, "is new", "No Machine follows")
	c.Apply(t, s.manifest("1", rolling, ours))
	held, doubly, nightly, own, pinned := s.join("held", "1"), s.join("doubly", "1"), s.join("nightly", "1"), s.join("own", "1"), s.join("pinned", "1")
	stranger := newWorker(t, c, "stranger", jointoken.Spec{})
	editMachine(t, c, pinned.name, fmt.Sprintf(`{"spec":{"configurationRef":{"name":%q,"version":1}}}`, s.name))
	// A window that is six hours off, whenever this runs.
	kolkata, err := time.LoadLocation("Asia/Kolkata")
	succeed(t, err)
	hour := time.Now().In(kolkata).Add(6 * time.Hour).Format("15")
	editMachine(t, c, nightly.name, fmt.Sprintf(`{"spec":{"maintenance":{"drain":false,"timeZone":"Asia/Kolkata","windows":[{"start":"%s:10","end":"%[1]s:50"}]}}}`, hour))
	s.reports(own, 1, "1", "hostOverrides: [image]")
	own.nodeIs(t, corev1.ConditionUnknown)

	c.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s}}`, s.name))
	c.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: pods, namespace: %s}}`, s.name))
	for budget, app := range map[string]string{"strict": "one", "first": "two", "second": "two"} {
		c.Apply(t, fmt.Sprintf(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: %s, namespace: %s},
            spec: {minAvailable: 5, selector: {matchLabels: {app: %s}}}}`, budget, s.name, app))
	}
	for on, app := range map[string]string{held.name: "one", nightly.name: "one", doubly.name: "two"} {
		c.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: %s, labels: {app: %s}},
            spec: {nodeName: %[1]s, serviceAccountName: pods, containers: [{name: c, image: none}]}}`, on, s.name, app))
		c.Kubectl(t, "patch", "pod", on, "-n", s.name, "--subresource=status", "-p", `{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}`)
	}

	s.push("1") // A moved tag is no change.
	recorded, requests := throughRecorder(t, c)
	window := " " + hour + ":10+05:30 Asia/Kolkata"
	upgrade := s.manifest("2", rolling, "version: v1.34.0")
	cases := map[string]map[*worker]string{
		s.manifest("1", rolling, ours): {&held: "v1", &own: "v1", &stranger: "absent"},
		s.manifest("1", rolling, ours+", nodeLabels: {node-role.kubernetes.io/shop: ''}"): {&nightly: "v2 Live labels", &pinned: "v1"},
		s.manifest("1", "", "version: v1.33.2, kubelet: {maxPods: 50}"): {
			&held: "v2 Restart kubernetesVersion kubelet.maxPods", &nightly: "v2 Restart kubernetesVersion kubelet.maxPods" + window,
		},
		s.manifest("2", "", ours): {&nightly: "v2 Repave image " + s.name + "/strict OnDelete", &own: "v2 [image]"},
		upgrade: {
			&held:    "v2 Repave image kubernetesVersion " + s.name + "/strict",
			&doubly:  "v2 Repave image kubernetesVersion " + s.name + "/first+" + s.name + "/second",
			&nightly: "v2 Repave image kubernetesVersion" + window,
			&own:     "v2 Repave [image] kubernetesVersion offline",
		},
	}
	for manifest, wants := range cases {
		fromWindows := "\ufeff" + strings.ReplaceAll("---\n{apiVersion: v1, kind: Secret}\n---\n"+manifest+"---\n# the end\n", "\n", "\r\n")
		report := pluginReport[planReport](t, c, "rollout", "plan", recorded, "-f", fileHolding(t, fromWindows))
		for w, want := range wants {
			if got := report.of(*w); got != want {
				t.Errorf("%s: got %q, want %q, for\n%s", w.name, got, want, manifest)
			}
		}
	}
	for _, request := range requests() {
		if !strings.HasPrefix(request, "GET ") && !strings.Contains(request, "dryRun=All") {
			t.Errorf("the plan sent %s", request)
		}
	}
	if n := len(requests()); n > 9*len(cases) {
		t.Errorf("%d plans took %d requests: %q", len(cases), n, requests())
	}
	s.has("1*:5")

	plan(upgrade, 0, "gets version 2", "allows no disruption", "never be evicted", "its window opens", "5 Machines in all: 4 Repave, 1 no change")
	plan(s.manifest("2", rolling, "version: v1.99.0"), 1, "newer than the API server", "would reject")
	plan(s.manifest("1", "updateStrategy: {type: Sudden}", "kubelet: {clusterDomain: x}"), 1, "Unsupported value", "clusterDomain")
	plan(s.manifest("1", "updateStrategy: {maxUnavailable: -1}", ours), 1, "maxUnavailable")
	plan(strings.Replace(s.manifest("1", rolling, ours), "profile: ", "nobody: ", 1), 0, "and 1 more: no change", "lost by "+s.name, "(pinned)")
	rival := strings.Replace(s.manifest("2", "priority: 1", ours), "name: ", "name: rival-", 1)
	plan(rival, 0, "moves from "+s.name+" to rival-"+s.name)

	// Somebody who may only read Berth's kinds and settings still gets a plan, and hears what it lacks.
	c.Apply(t, fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %s}, rules: [
        {apiGroups: [%s], resources: ["*"], verbs: [list]}, {apiGroups: [""], resources: [configmaps], verbs: [get]}]}`, s.name, v1alpha3.GroupVersion.Group))
	c.Kubectl(t, "create", "clusterrolebinding", s.name, "--clusterrole", s.name, "--user", s.name)
	lab.Await(t, "the role to count", func() error { return c.TryKubectl("", "get", "machines", "--as", s.name).Err() })
	pluginSays(t, c, []string{"rollout", "plan", "--as", s.name, "-f", fileHolding(t, upgrade)}, 0, "has not checked", "PodDisruptionBudgets were not checked", "4 Repave")
	s.rollout("pause --as "+s.name, 1, "nothing was done", "machineconfigurations/status")
}

func TestPluginKnowsWhereARolloutStands(t *testing.T) {
	t.Parallel()
	const rolling, ours = "updateStrategy: {type: RollingUpdate}", "version: v1.33.1"
	s := newStaged(t, "midway")
	first, second, third := s.manifest("1", rolling, ours), s.manifest("2", rolling, ours), s.manifest("3", rolling, ours)
	s.c.Apply(t, first)
	s.rollout("status", 0, "no Machine with a host follows it")
	w, canary := s.join("fleet", "1"), s.join("canary", "1")
	wants := func(manifest, want string) {
		t.Helper()
		if got := pluginReport[planReport](t, s.c, "rollout", "plan", "-f", fileHolding(t, manifest)).of(w); got != want {
			t.Errorf("got %q, want %q, for\n%s", got, want, manifest)
		}
	}
	s.has("1*:2")
	s.c.Apply(t, second)
	s.gives(w.name, 2)
	// An edit that is taken back keeps the digest that the hosts run.
	if text := pluginSays(t, s.c, []string{"rollout", "plan", "-f", fileHolding(t, first)}, 0, "2 no change").Stdout; strings.Contains(text, "tag has moved") {
		t.Errorf("the plan has lost the digest:\n%s", text)
	}

	s.rollout("pause", 0)
	wants(second, "v2 Repave image Paused")
	wants(s.manifest("2", "", ours), "v2 Repave image OnDelete")
	wants(s.manifest("3", "", ours), "v3 Repave image Paused OnDelete")

	// A version that only a pin has locked is not what the fleet goes back from.
	s.c.Apply(t, third)
	s.says(v1alpha3.ConfigurationConditionAccepted, "", "")
	editMachine(t, s.c, canary.name, fmt.Sprintf(`{"spec":{"configurationRef":{"name":%q,"version":3}}}`, s.name))
	s.gives(canary.name, 3)
	s.rollout("undo", 0, "back to version 1")
	wants(third, "v1")
	// An empty section changes no host, but it makes a version.
	pluginSays(t, s.c, []string{"rollout", "plan", "-f", fileHolding(t, third+"    host: {}\n")}, 0, "gets version 4", "ends the undo")
}

func TestPluginChecksRolloutsOffline(t *testing.T) {
	t.Parallel()
	c, old := lab.API(t), startOldCluster(t)
	head := "apiVersion: " + v1alpha3.GroupVersion.String() + "\nkind: MachineConfiguration\nmetadata: {name: a}\n"
	for manifest, says := range map[string]string{
		head + "spec: {template: {agent: {Image: a}}}":          `unknown field "spec.template.agent.Image"`,
		head + "spec: {template: {kubernetes: {version: 1.3}}}": "kubernetes.version",
		head + "spec: {}\nspec: {}":                             "already set",
		head + "---\n" + head:                                   "document 2: MachineConfiguration a is there twice",
		strings.Replace(head, "v1alpha3", "v1", 1):              "must have apiVersion",
		"kind: Pod":                    "there is no MachineConfiguration",
		"just some words":              "no Kubernetes object",
		strings.Repeat("#\n", 1<<19+1): "limit of 1 MiB",
	} {
		pluginSays(t, c, []string{"rollout", "plan", old.kubeconfigFlag, "-f", fileHolding(t, manifest)}, 1, says)
	}
	for line, says := range map[string]string{
		"rollout plan":                            "--file: is required",
		"rollout pause":                           "name one MachineConfiguration",
		"rollout resume node/a":                   "cannot be the name",
		"rollout undo a --to-version=0":           "--to-version: must be",
		"rollout undo a --to-version=1 --lift":    "does not go with --lift",
		"rollout status --no-wait --timeout=1s":   "has no effect",
		"node-repave a --settle=1h --up-to=maybe": "--up-to must be",
	} {
		pluginSays(t, c, append(strings.Fields(line), old.kubeconfigFlag), 1, says)
	}
	pluginSays(t, c, []string{"node-repave", "a", "--health-timeout=1m", "--dry-run", old.kubeconfigFlag}, 0, "NodeRepave", "healthTimeout: 1m0s")
	if n := old.requests.Load(); n > 0 {
		t.Errorf("the cluster got %d requests", n)
	}
}
