package api_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	lua "github.com/yuin/gopher-lua"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/test/lab"
)

func TestExamples(t *testing.T) {
	t.Parallel()
	c := lab.NewControlPlane(t)
	c.InstallMetal(t)
	c.StartController(t)
	registry := c.StartLoopbackRegistry(t)
	files, err := os.ReadDir("../../examples")
	succeed(t, err)
	for _, file := range files {
		text, err := os.ReadFile("../../examples/" + file.Name())
		succeed(t, err)
		// The controller asks an image's registry for its digest.
		local := strings.ReplaceAll(string(text), "registry.example.com", registry)
		if result := c.TryKubectl(local, "apply", "--validate=strict", "--warnings-as-errors", "-f", "-"); result.Code != 0 {
			t.Errorf("%s: %s", file.Name(), result)
		}
	}
	c.Kubectl(t, "wait", "machineconfigurations", "--all", "--for=condition=Accepted")
	c.Kubectl(t, "wait", "machineconfigurations", "--all", "--for=condition=RolledOut")
	c.Kubectl(t, "wait", "machines,machineconfigurations,sites", "--all", "--for=condition=Unsupported=False")
	c.Kubectl(t, "wait", "sites", "--all", "--for=condition=NetReady")
	c.Kubectl(t, "wait", "machineoperations", "--all", "--for=condition=Completed")

	t.Log("The role for those on call is enough, and shows them no Secret.")
	onCall := []string{"--as=pat", "--as-group=on-call"}
	pluginSays(t, c, append(onCall, "status"), 0, "3 Machines: 3 NoHost")
	pluginSays(t, c, append(onCall, "status", "rack-7"), 0, "kubectl berth replace rack-7")
	pluginSays(t, c, append(onCall, "support-bundle", "rack-7", "--last"), 1, "no support bundle of rack-7")
	pluginSays(t, c, append(onCall, "token", "list"), 1, "forbidden")

	t.Log("The health checks run in the interpreter that Argo CD has.")
	var checks corev1.ConfigMap
	succeed(t, yaml.Unmarshal([]byte(c.Kubectl(t, "get", "configmap/berth-argocd-health", "-o", "yaml")), &checks))
	for object, want := range map[string]string{
		"Machine/rack-7": "Suspended", "MachineConfiguration/shops": "Healthy", "Site/shop-12": "Healthy", "MachineOperation/reboot-rack-9": "Degraded",
	} {
		kind, _, _ := strings.Cut(object, "/")
		script := checks.Data["resource.customizations.health.unbounded-cloud.io_"+kind]
		if got := argoHealth(t, script, c.Kubectl(t, "get", object, "-o", "json")); got != want {
			t.Errorf("%s is %s, want %s", object, got, want)
		}
		if got := argoHealth(t, script, `{"metadata": {"generation": 1}}`); got != "Progressing" {
			t.Errorf("a new %s is %s", kind, got)
		}
	}
}

func argoHealth(t *testing.T, script, object string) string {
	state := lua.NewState()
	defer state.Close()
	var convert func(any) lua.LValue
	convert = func(value any) lua.LValue {
		table := state.NewTable()
		switch v := value.(type) {
		case string:
			return lua.LString(v)
		case float64:
			return lua.LNumber(v)
		case []any:
			for _, item := range v {
				table.Append(convert(item))
			}
		case map[string]any:
			for key, item := range v {
				table.RawSetString(key, convert(item))
			}
		}
		return table
	}
	var decoded any
	succeed(t, json.Unmarshal([]byte(object), &decoded))
	state.SetGlobal("obj", convert(decoded))
	succeed(t, state.DoString(script))
	return state.GetField(state.Get(-1), "status").String()
}
