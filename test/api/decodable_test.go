package api_test

import (
	"errors"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/test/lab"
)

// awkwardValues holds JSON by schema format: first an ordinary value, then some that a schema may pass and Go not read.
var awkwardValues = map[string][]string{
	"date-time": {`"2026-01-01T00:00:00Z"`, `"2026-01-01t00:00:00z"`, `"2026-01-01T00:00:00+99:99"`, `"2026-01-01T00:00:00x5Z"`,
		`"2026-01-01T00:00:00ZTail"`, `"2026-02-30T00:00:00Z"`},
	"int32": {"1", "2147483648", "-2147483649", "1.0000000001"},
	"int64": {"4294967296", "9223372036854775808", "1.0000000001"},
}

func leastValue(s apiextensionsv1.JSONSchemaProps) string {
	switch {
	case len(s.Enum) > 0:
		return string(s.Enum[0].Raw)
	case s.Format != "":
		return awkwardValues[s.Format][0]
	case s.Type == "object":
		return leastObject(s, "", "")
	case strings.Contains(s.Pattern, "0-9A-Fa-f"):
		return `"` + strings.Repeat("0", 64) + `"`
	}
	return `"Word"`
}

// leastObject holds what the schema requires and, unless name is empty, one given field.
func leastObject(s apiextensionsv1.JSONSchemaProps, name, value string) string {
	var fields []string
	for _, required := range s.Required {
		if required != name {
			fields = append(fields, `"`+required+`":`+leastValue(s.Properties[required]))
		}
	}
	if name != "" {
		fields = append(fields, `"`+name+`":`+value)
	}
	return "{" + strings.Join(fields, ",") + "}"
}

// eachFormatted visits every field that has a format, with a function that builds a document around a value for it.
func eachFormatted(s apiextensionsv1.JSONSchemaProps, path string, around func(string) string, visit func(path, format string, around func(string) string)) {
	if s.Format != "" {
		visit(path, s.Format, around)
	}
	if s.Items != nil {
		eachFormatted(*s.Items.Schema, path, func(v string) string { return around("[" + v + "]") }, visit)
	}
	for name, field := range s.Properties {
		eachFormatted(field, path+"."+name, func(v string) string { return around(leastObject(s, name, v)) }, visit)
	}
}

// One object that cannot be decoded fails every list of its kind. The schema is walked so that no new field is missed.
func TestAgentStoresNothingThatCannotBeDecoded(t *testing.T) {
	c := lab.API(t)
	a := newMember(t, c, "a", jointoken.Spec{})
	op := &v1alpha3.MachineOperation{
		ObjectMeta: metav1.ObjectMeta{Name: a.name}, Spec: v1alpha3.MachineOperationSpec{MachineRef: a.name, OperationKind: "NodeReboot"},
	}
	succeed(t, c.Client.Create(t.Context(), op))
	ownCondition := map[string]string{"Machine": "NodeHealthy", "MachineOperation": "Completed"}
	for kind, o := range map[string]client.Object{"Machine": machineNamed(a.name), "MachineOperation": op} {
		var crd apiextensionsv1.CustomResourceDefinition
		succeed(t, c.Client.Get(t.Context(), client.ObjectKey{Name: strings.ToLower(kind) + "s." + v1alpha3.GroupVersion.Group}, &crd))
		document := func(status string) string {
			return `{"apiVersion":"` + v1alpha3.GroupVersion.String() + `","kind":"` + kind + `","metadata":{"name":"` + a.name + `"},"status":` + status + "}"
		}
		status := crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["status"]
		eachFormatted(status, kind, document, func(path, format string, around func(string) string) {
			if len(awkwardValues[format]) == 0 {
				t.Errorf("%s: there are no values to try for the format %s", path, format)
			}
			for i, value := range awkwardValues[format] {
				body := strings.ReplaceAll(around(value), `"type":"Word"`, `"type":"`+ownCondition[kind]+`"`)
				patch := client.RawPatch(types.ApplyPatchType, []byte(body))
				err := a.agent.Status().Patch(t.Context(), o.DeepCopyObject().(client.Object), patch,
					client.FieldOwner("berth-agent"), client.ForceOwnership, client.DryRunAll)
				_, refused := errors.AsType[*apierrors.StatusError](err)
				switch {
				case i > 0 && !refused:
					t.Errorf("%s: the API server took %s; decoding gave the error %v", path, value, err)
				case i == 0 && err != nil && !strings.Contains(err.Error(), "may change only agent"):
					t.Errorf("%s: %s: %v", path, value, err)
				}
			}
		})
	}
}
