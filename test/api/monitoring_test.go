package api_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	collector "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/berth-project/berth/test/lab"
)

const monitoring = "../../packaging/monitoring/"

// startCollector returns its URL, and a look at the spans so far, each as "PARENT > NAME".
func startCollector(t *testing.T) (url string, spans func() string) {
	var mu sync.Mutex
	names, parents := map[string]string{}, map[string]string{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var data collector.TracesData
		body, err := io.ReadAll(r.Body)
		if errors.Join(err, proto.Unmarshal(body, &data)) != nil || r.URL.Path != "/v1/traces" {
			w.WriteHeader(http.StatusBadRequest)
		}
		mu.Lock()
		defer mu.Unlock()
		for _, resource := range data.GetResourceSpans() {
			for _, scope := range resource.GetScopeSpans() {
				for _, span := range scope.GetSpans() {
					names[string(span.GetSpanId())], parents[string(span.GetSpanId())] = span.GetName(), string(span.GetParentSpanId())
				}
			}
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, func() (all string) {
		mu.Lock()
		defer mu.Unlock()
		for id, name := range names {
			all += names[parents[id]] + " > " + name + "\n"
		}
		return all
	}
}

func awaitLines(t *testing.T, what string, read func() string, lines ...string) (text string) {
	t.Helper()
	lab.Await(t, what, func() error {
		text = read()
		for _, line := range lines {
			if !strings.Contains("\n"+text, "\n"+line+"\n") {
				return fmt.Errorf("there is no line %q in:\n%s", line, text)
			}
		}
		return nil
	})
	return text
}

// The agents are real, so this is also the journey of a repair from its cause to its cure.
func TestRepairShowsInMetricsAndTraces(t *testing.T) {
	t.Parallel()
	c := lab.NewControlPlane(t)
	c.Install(t)
	address := lab.FreeAddress(t)
	collectorURL, spans := startCollector(t)
	c.StartController(t, "--metrics-listen", address, "--otlp-endpoint", collectorURL)
	metrics := func() string {
		response, err := http.Get("http://" + address + "/metrics")
		succeed(t, err)
		defer response.Body.Close()
		page, err := io.ReadAll(response.Body)
		succeed(t, err)
		return strings.Join(regexp.MustCompile(`(?m)^(# \w+ )?berth_.*\n`).FindAllString(string(page), -1), "")
	}
	c.Apply(t, lab.HollowConfiguration(1, "1"))
	c.StartHollow(t, 4)
	awaitLines(t, "a fleet", metrics, `berth_machines{phase="Ready",reason="NodeReady"} 4`, `berth_rollout_state{configuration="hollow",state="Complete"} 1`,
		`berth_enrolment_requests_total{reason="Succeeded",step="grant"} 4`, `berth_machine_versions{program="kubelet",version="v`+lab.Kubernetes+`"} 4`)

	t.Log("While two of four are down, repair holds back.")
	nodeIs := func(name, status string) {
		c.Kubectl(t, "patch", "node", name, "--subresource=status", "--patch", fmt.Sprintf(
			`{"status": {"conditions": [{"type": "Ready", "status": %q, "message": "PLEG is not healthy", "lastTransitionTime": %q}]}}`, status, time.Now().UTC().Format(time.RFC3339)))
	}
	nodeIs("hollow-0000", "False")
	nodeIs("hollow-0001", "False")
	c.Kubectl(t, "patch", "machineconfiguration/hollow", "--type=merge", "--patch", `{"spec": {"repair": {"enabled": true, "afterSeconds": 1}}}`)
	pages := awaitLines(t, "repair to hold back", metrics, `berth_repairs{reason="TooManyUnhealthy"} 2`)
	pluginSays(t, c, []string{"status", "hollow-0000"}, 0, "Sick", "PLEG is not healthy", "TooManyUnhealthy")
	if got := c.Kubectl(t, "get", "machineoperations", "-o", "name"); got != "" {
		t.Errorf("it has ordered %s", got)
	}

	t.Log("Once one is back, the other gets a bundle and a reboot.")
	nodeIs("hollow-0001", "True")
	awaitLines(t, "the repair", metrics, `berth_machines{phase="Ready",reason="NodeReady"} 4`,
		`berth_operations_total{kind="SupportBundle",phase="Complete"} 1`, `berth_operations_total{kind="NodeReboot",phase="Complete"} 1`,
		`berth_operation_step_duration_seconds_count{kind="NodeReboot",step="RestartMachine"} 1`, `berth_operation_duration_seconds_count{kind="NodeReboot"} 1`)
	awaitField(t, c, "machine/hollow-0000", `{.status.conditions[?(@.type=="Repairing")].reason}`, "")
	bundle := lab.Unpack(t, pluginSays(t, c, []string{"support-bundle", "hollow-0000", "--last", "--file=-"}, 0).Stdout)
	if !strings.Contains(bundle["operations.json"], "repair-hollow-0000") || strings.Contains(bundle["operations.json"], "NodeReboot") {
		t.Errorf("the bundle is not from before the reboot:\n%s", bundle["operations.json"])
	}
	awaitLines(t, "the traces", spans, "POST /v1/grant > POST", "NodeReboot > RestartMachine")

	t.Log("The rules and the dashboard ask only for what is there.")
	c.Kubectl(t, "patch", "machine/hollow-0002", "--type=merge", "--patch", `{"spec": {"configurationRef": {"name": "missing"}}}`)
	c.Plugin(t, "node-repave", "hollow-0003", "--settle=30m", "--no-wait")
	last := awaitLines(t, "a problem and an open operation", metrics,
		`berth_machine_problems{condition="ConfigurationPending"} 1`, `berth_operations{kind="NodeRepave",phase="InProgress"} 1`)
	succeed(t, lab.Promtool(t, last, "check", "metrics").Err())
	if strings.Contains(last, "hollow-0") {
		t.Errorf("a series names a Machine:\n%s", last)
	}
	wantKnownMetrics(t, pages+last)
}

func wantKnownMetrics(t *testing.T, pages string) {
	for _, file := range []string{"alerts.yaml", "dashboard.json"} {
		text, err := os.ReadFile(monitoring + file)
		succeed(t, err)
		for _, name := range regexp.MustCompile(`berth_\w+`).FindAllString(string(text), -1) {
			if !regexp.MustCompile(`(?m)^` + name + `[{ ]`).MatchString(pages) {
				t.Errorf("%s asks for %s, which the controller does not serve", file, name)
			}
		}
	}
}

func TestAlertsAndDashboard(t *testing.T) {
	t.Parallel()
	succeed(t, lab.Promtool(t, "", "check", "rules", "--lint-fatal", monitoring+"alerts.yaml").Err())
	succeed(t, lab.Promtool(t, "", "test", "rules", monitoring+"alerts_test.yaml").Err())

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	text, err := os.ReadFile(monitoring + "dashboard.json")
	succeed(t, errors.Join(err, json.Unmarshal(text, &dashboard)))
	rules := "groups:\n- name: panels\n  rules:\n"
	for i, panel := range dashboard.Panels {
		rules += fmt.Sprintf("  - {record: panel_%d, expr: %q}\n", i, strings.ReplaceAll(panel.Targets[0].Expr, "$__rate_interval", "5m"))
	}
	if result := lab.Promtool(t, "", "check", "rules", fileHolding(t, rules)); result.Code != 0 || len(dashboard.Panels) == 0 {
		t.Errorf("of %d panels: %s", len(dashboard.Panels), result)
	}
}
