package api_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/test/lab"
)

// agentMay is all that an agent's token is authorised for. The admission policy narrows the writes further.
var agentMay = map[string]string{
	"machines": "get list watch", "machines/status": "patch", "machineoperations": "get list watch", "machineoperations/status": "patch",
	"machineconfigurations": "get list watch", "machineconfigurationversions": "get list watch", "sites": "get list watch",
	"sitenodeslices": "get list watch", "berth-machines/leases": "create patch",
	"certificatesigningrequests": "create get list watch", "berth-system/configmaps": "get",
	// Kubernetes gives these to every account.
	"selfsubjectaccessreviews": "create", "selfsubjectrulesreviews": "create", "selfsubjectreviews": "create",
}

var methods = map[string]string{
	"get": http.MethodGet, "list": http.MethodGet, "watch": http.MethodGet, "create": http.MethodPost, "update": http.MethodPut,
	"patch": http.MethodPatch, "delete": http.MethodDelete, "deletecollection": http.MethodDelete,
}

// verbURL addresses the one object that an agent may read by name. Nothing else has that name.
func verbURL(groupVersion, namespace string, r metav1.APIResource, verb string) string {
	url := "/apis/" + groupVersion
	if groupVersion == "v1" {
		url = "/api/v1"
	}
	if namespace != "" {
		url = path.Join(url, "namespaces", namespace)
	}
	resource, sub, _ := strings.Cut(r.Name, "/")
	if url = path.Join(url, resource); sub != "" || slices.Contains([]string{"get", "update", "patch", "delete"}, verb) {
		url = path.Join(url, clusterconfig.ConfigMap, sub)
	}
	if verb == "watch" {
		return url + "?watch=true"
	}
	return url + "?dryRun=All"
}

func TestAgentIsAuthorisedForItsAllowListAlone(t *testing.T) {
	c := lab.API(t)
	g := newMember(t, c, "prober", jointoken.Spec{}).grant
	web, err := rest.HTTPClientFor(&rest.Config{BearerToken: g.Token, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(g.APIServer.CA)}})
	succeed(t, err)
	_, groups, err := discovery.NewDiscoveryClientForConfigOrDie(c.Config).ServerGroupsAndResources()
	succeed(t, err)
	tried, got := 0, map[string]string{}
	for _, group := range groups {
		for _, r := range group.APIResources {
			namespaces := []string{""}
			if r.Namespaced {
				namespaces = []string{"", "default", "kube-system", clusterconfig.Namespace, clusterconfig.MachineNamespace, clusterconfig.MetalNamespace, clusterconfig.SupportNamespace}
			}
			for _, namespace := range namespaces {
				for _, verb := range slices.Sorted(slices.Values(r.Verbs)) {
					request, err := http.NewRequestWithContext(t.Context(), methods[verb], g.APIServer.URL+verbURL(group.GroupVersion, namespace, r, verb), nil)
					succeed(t, err)
					response, err := web.Do(request)
					succeed(t, err)
					succeed(t, response.Body.Close())
					if tried++; response.StatusCode != http.StatusForbidden {
						what := path.Join(namespace, r.Name)
						got[what] = strings.TrimSpace(got[what] + " " + verb)
					}
				}
			}
		}
	}
	if diff := cmp.Diff(agentMay, got); diff != "" || tried < 1000 {
		t.Errorf("of %d requests (-allowed +let through):\n%s", tried, diff)
	}
}

// machineConditions reads the types from the API's source, so that a new one is tried too.
func machineConditions(t *testing.T) (types []string) {
	files, err := filepath.Glob("../../api/v1alpha3/*.go")
	succeed(t, err)
	for _, file := range files {
		source, err := os.ReadFile(file)
		succeed(t, err)
		for _, found := range regexp.MustCompile(`MachineCondition\w+ += "(\w+)"`).FindAllSubmatch(source, -1) {
			types = append(types, string(found[1]))
		}
	}
	return types
}

func TestAgentWritesOnlyItsAllowedFieldsAndConditions(t *testing.T) {
	c := lab.API(t)
	a := newMember(t, c, "writer", jointoken.Spec{})
	awaitPhase(t, c, a.name, v1alpha3.MachinePhaseProvisioning, "first report")
	reference := v1alpha3.MachineConfigurationRefStatus{Name: "x"}
	forged, err := json.Marshal(v1alpha3.MachineStatus{
		Phase: "Ready", Message: "x", CordonedNode: "x", ObservedProvisioningFormat: "Ignition", Configuration: &reference, DesiredConfiguration: &reference,
		Identity: &v1alpha3.IdentityStatus{KeyHash: "x"}, TPM: &v1alpha3.TPMStatus{Certificate: &v1alpha3.EKCertificate{State: "Verified"}},
		Bootstrap: &v1alpha3.BootstrapStatus{NodeName: "x"}, Agent: &v1alpha3.AgentStatus{Version: "x"},
		Inventory: &v1alpha3.Inventory{Vendor: "x"}, Site: &v1alpha3.SiteMembership{Name: "x"},
		SSH: &v1alpha3.SSHStatus{Fingerprint: "x"}, Redfish: &v1alpha3.RedfishStatus{CertFingerprint: "x"},
	})
	succeed(t, err)
	var fields map[string]json.RawMessage
	succeed(t, json.Unmarshal(forged, &fields))
	if want := reflect.TypeFor[v1alpha3.MachineStatus]().NumField() - 1; len(fields) != want {
		t.Fatalf("the status has %d fields beside its conditions, and only %v are tried", want, slices.Sorted(maps.Keys(fields)))
	}
	writes := map[string]string{}
	for name, value := range fields {
		writes[name] = fmt.Sprintf("{%s: %s}", name, value)
	}
	for _, kind := range append(machineConditions(t), "OfALaterVersion") {
		writes[kind] = "{conditions: [" + conditionYAML(kind, "Unknown", "Claimed", "") + "]}"
	}
	var accepted []string
	for _, what := range slices.Sorted(maps.Keys(writes)) {
		if err := applyStatus(t, a.agent, "berth-agent", a.name, writes[what]); err == nil {
			accepted = append(accepted, what)
		} else {
			wantForbidden(t, what, err, "an agent may change only")
		}
	}
	want := []string{
		"AgentBootstrapped", "CredentialRenewed", "NodeHealthy", "NodeUpdated", "PackageAccepted", "PeersReachable", "PodNetworkReady", "RepavePending",
		"agent", "configuration", "inventory", "observedProvisioningFormat",
	}
	if diff := cmp.Diff(want, accepted); diff != "" || writes[v1alpha3.MachineConditionAttested] == "" {
		t.Errorf("of %d writes (-allowed +accepted):\n%s", len(writes), diff)
	}
}
