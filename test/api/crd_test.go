package api_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/test/lab"
)

// TestSchema has a control plane without a controller, so that all it sees is the API server's doing.
func TestSchema(t *testing.T) {
	c := lab.NewControlPlane(t)
	c.Install(t)
	s := &schemaBench{ControlPlane: c}
	t.Run("defaults", s.defaults)
	t.Run("enums", s.enums)
	t.Run("bounds", s.bounds)
	t.Run("creation", s.creation)
	t.Run("transitions", s.transitions)
	t.Run("deployed version", s.deployedVersion)
	t.Run("conditions merge", s.conditionsMerge)
	t.Run("field selector", s.fieldSelector)
	t.Run("columns", s.columns)
}

type schemaBench struct {
	*lab.ControlPlane
	made int
}

func flowYAML(t *testing.T, text string) (value map[string]any) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return value
}

// create makes an object from the fields of its spec, and fails on any that the schema lacks.
func (s *schemaBench) create(t *testing.T, kind, spec string) (*unstructured.Unstructured, error) {
	t.Helper()
	o := &unstructured.Unstructured{Object: map[string]any{}}
	if spec != "" {
		o.Object["spec"] = flowYAML(t, "{"+spec+"}")
	}
	o.SetGroupVersionKind(v1alpha3.GroupVersion.WithKind(kind))
	s.made++
	o.SetName(fmt.Sprint("case-", s.made))
	return o, s.Client.Create(t.Context(), o, client.FieldValidation("Strict"))
}

func (s *schemaBench) mustCreate(t *testing.T, kind, spec string) *unstructured.Unstructured {
	t.Helper()
	o, err := s.create(t, kind, spec)
	if err != nil {
		t.Fatalf("%s {%s}: %v", kind, spec, err)
	}
	return o
}

// patch merges top-level fields into an object, or into its status if they start with that.
func (s *schemaBench) patch(t *testing.T, o *unstructured.Unstructured, fields string) error {
	t.Helper()
	body, err := json.Marshal(flowYAML(t, "{"+fields+"}"))
	if err != nil {
		t.Fatal(err)
	}
	patch := client.RawPatch(types.MergePatchType, body)
	if strings.HasPrefix(fields, "status:") {
		return s.Client.Status().Patch(t.Context(), o, patch, client.FieldValidation("Strict"))
	}
	return s.Client.Patch(t.Context(), o, patch, client.FieldValidation("Strict"))
}

// wantVerdict wants an error that holds the refusal, or none if that is empty.
func wantVerdict(t *testing.T, what string, err error, refusal string) {
	t.Helper()
	switch {
	case refusal == "" && err != nil:
		t.Errorf("%s was refused: %v", what, err)
	case refusal != "" && (err == nil || !strings.Contains(err.Error(), refusal)):
		t.Errorf("%s: got %v, want a refusal with %q", what, err, refusal)
	}
}

func (s *schemaBench) defaults(t *testing.T) {
	for _, tc := range []struct{ kind, given, stored string }{{
		"Machine",
		`ssh: {host: h, privateKeyRef: {name: a, namespace: b}, bastion: {host: j, privateKeyRef: {name: a, namespace: b}}}`,
		`ssh: {host: h, username: azureuser, privateKeyRef: {name: a, namespace: b, key: ssh-privatekey},
		  bastion: {host: j, username: azureuser, privateKeyRef: {name: a, namespace: b, key: ssh-privatekey}}}`,
	}, {
		"Machine",
		`host: {netboot: {image: i, ` + someBMC + `, cloudInit: {userDataConfigMapRef: {name: a, namespace: b}}}}`,
		`host: {netboot: {image: i, architecture: amd64, bootProtocol: PXE,
		  redfish: {url: u, username: r, deviceID: "1", passwordRef: {name: a, namespace: b, key: password}},
		  cloudInit: {userDataConfigMapRef: {name: a, namespace: b, key: user-data}}}}`,
	}, {
		"Machine", `pxe: {image: i}`, `pxe: {image: i, architecture: amd64, bootProtocol: PXE}`,
	}, {
		// A default here would hide what a configuration or the cluster says.
		"Machine", `agent: {localDNS: {enabled: true}}, kubernetes: {}`, `agent: {localDNS: {enabled: true}}, kubernetes: {}`,
	}, {
		"MachineConfiguration", `template: {}`,
		`template: {}, priority: 0, revisionHistoryLimit: 10, updateStrategy: {type: OnDelete}`,
	}, {
		"MachineConfiguration", `template: {}, revisionHistoryLimit: 0, updateStrategy: {maxUnavailable: 2}`,
		`template: {}, priority: 0, revisionHistoryLimit: 0, updateStrategy: {type: OnDelete, maxUnavailable: 2}`,
	}, {
		"Site", someSite, `nodeCidrs: [10.0.0.0/24], podCidrAssignments: [{cidrBlocks: [10.1.0.0/16], priority: 100}]`,
	}, {
		"Site",
		`nodeCidrs: [a], podCidrAssignments: [{cidrBlocks: [b], nodeBlockSizes: {}}], healthCheckSettings: {}, components: {}`,
		`nodeCidrs: [a], podCidrAssignments: [{cidrBlocks: [b], nodeBlockSizes: {ipv4: 24}, priority: 100}],
		  healthCheckSettings: {enabled: true, detectMultiplier: 3},
		  components: {gantry: {enabled: true}, tokenRefresher: {enabled: true}}`,
	}} {
		stored, err := json.Marshal(s.mustCreate(t, tc.kind, tc.given).Object["spec"])
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(flowYAML(t, "{"+tc.stored+"}"), flowYAML(t, string(stored))); diff != "" {
			t.Errorf("%s {%s} (-want +stored):\n%s", tc.kind, tc.given, diff)
		}
	}
}

func (s *schemaBench) deployedVersion(t *testing.T) {
	o := s.mustCreate(t, "MachineConfigurationVersion", `version: 1, template: {agent: {image: a}}`)
	for _, step := range []struct{ patch, refusal string }{
		{`spec: {template: {agent: {image: b}}}`, ""},
		{`status: {deployed: true}`, ""},
		{`spec: {template: {agent: {image: c}}}`, "a deployed version is immutable"},
		{`spec: null`, "a deployed version is immutable"},
		{`status: {deployed: false}`, "stays deployed"},
		{`status: null`, "stays deployed"},
		{`status: {deployedMachines: 3}`, ""},
		{`metadata: {labels: {a: b}}`, ""},
	} {
		wantVerdict(t, step.patch, s.patch(t, o, step.patch), step.refusal)
	}
}

func (s *schemaBench) conditionsMerge(t *testing.T) {
	for kind, spec := range map[string]string{
		"Machine": "", "MachineConfiguration": `template: {}`, "MachineConfigurationVersion": `version: 1, template: {}`,
		"MachineOperation": someOperation, "Site": someSite,
	} {
		made := s.mustCreate(t, kind, spec)
		var o *unstructured.Unstructured
		for _, writer := range []string{"First", "Second"} {
			o = &unstructured.Unstructured{Object: flowYAML(t, `status: {conditions: [{type: `+writer+
				`, status: "True", reason: Seen, message: "", lastTransitionTime: "2020-01-01T00:00:00Z"}]}`)}
			o.SetGroupVersionKind(made.GroupVersionKind())
			o.SetName(made.GetName())
			err := s.Client.Status().Apply(t.Context(), client.ApplyConfigurationFromUnstructured(o), client.FieldOwner(writer))
			wantVerdict(t, "a condition of a "+kind, err, "")
		}
		if conditions, _, _ := unstructured.NestedSlice(o.Object, "status", "conditions"); len(conditions) != 2 {
			t.Errorf("two writers left a %s with the conditions %v", kind, conditions)
		}
	}
}

func (s *schemaBench) fieldSelector(t *testing.T) {
	mine := s.mustCreate(t, "MachineOperation", `operationKind: NodeReboot, machineRef: selected`)
	s.mustCreate(t, "MachineOperation", `operationKind: NodeReboot, machineRef: passed-over`)
	var list v1alpha3.MachineOperationList
	err := s.Client.List(t.Context(), &list, client.MatchingFields{"spec.machineRef": "selected"})
	if err != nil || len(list.Items) != 1 || list.Items[0].Name != mine.GetName() {
		t.Errorf("got %v, %v; want only %s", list.Items, err, mine.GetName())
	}
}

func (s *schemaBench) columns(t *testing.T) {
	for _, tc := range []struct {
		kind, short, spec string
		patches           []string
		before, after     string // the wide row, on either side of the age
	}{{
		"Machine", "mach", "", []string{`metadata: {labels: {unbounded-cloud.io/site: shop}}`,
			`status: {phase: Ready, message: fine, bootstrap: {nodeName: n1}, identity: {keyType: TPM},
			  agent: {kubernetesVersion: v1.34.3, image: img, nodeIP: 10.0.0.7, version: v0.1.0}}`},
		"Ready n1 v1.34.3 fine", "img 10.0.0.7 TPM v0.1.0 shop",
	}, {
		"MachineConfiguration", "mc", `template: {kubernetes: {version: v1.34.3}, agent: {image: img}}`,
		[]string{`status: {latestVersion: 4, targetVersion: 3, latest: {kubernetesVersion: v1.34.3}}`}, "4 3 v1.34.3 OnDelete 0", "img",
	}, {
		"MachineConfigurationVersion", "mcv", `version: 4, kubernetesVersion: v1.34.3, template: {agent: {image: img}}`,
		[]string{`metadata: {labels: {unbounded-cloud.io/machine-configuration: shops}}`, `status: {deployed: true, deployedMachines: 9}`},
		"shops 4 v1.34.3 true 9", "img",
	}, {
		"MachineOperation", "mop", someOperation, []string{`status: {phase: Failed, message: why}`}, "NodeReboot m Failed why", "",
	}, {
		"MachineOperationCredential", "mocred", `siteName: s, provider: p, auth: {mode: WorkloadIdentity}`, nil,
		"s p WorkloadIdentity", "",
	}, {
		"Site", "st", someSite + `, tunnelProtocol: VXLAN, tunnelMTU: 1400`, []string{`status: {nodeCount: 2}`},
		`2 ["10.0.0.0/24"] ["10.1.0.0/16"]`, "VXLAN 1400",
	}} {
		o := s.mustCreate(t, tc.kind, tc.spec)
		for _, patch := range tc.patches {
			wantVerdict(t, patch, s.patch(t, o, patch), "")
		}
		row := strings.Join(strings.Fields(s.Kubectl(t, "get", tc.short, o.GetName(), "-o", "wide", "--no-headers")), " ")
		if !strings.HasPrefix(row, o.GetName()+" "+tc.before+" ") || !strings.HasSuffix(row, tc.after) {
			t.Errorf("kubectl get %s: got %q, want %q, an age and %q", tc.short, row, tc.before, tc.after)
		}
	}
}
