package contract_test

import (
	"fmt"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/internal/golden"
	"github.com/berth-project/berth/packaging/crds"
)

type schema = apiextensions.JSONSchemaProps

func kinds(t *testing.T) (all []apiextensions.CustomResourceDefinition) {
	names, err := fs.Glob(crds.FS, "*.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range names {
		var crd apiextensions.CustomResourceDefinition
		text, err := fs.ReadFile(crds.FS, name)
		if err == nil {
			err = yaml.Unmarshal(text, &crd)
		}
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, crd)
	}
	return all
}

// eachField goes on into a field only if visit returns true.
func eachField(path string, s schema, visit func(path string, field schema, required bool) bool) {
	if s.Items != nil {
		path, s = path+"[]", *s.Items.Schema
	}
	for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
		if path == "" && name != "spec" && name != "status" {
			continue
		}
		if inner := strings.TrimPrefix(path+"."+name, "."); visit(inner, s.Properties[name], slices.Contains(s.Required, name)) {
			eachField(inner, s.Properties[name], visit)
		}
	}
}

func typeOf(s schema) string {
	switch {
	case s.XIntOrString:
		return "integer or string"
	case s.Items != nil:
		return "list of " + typeOf(*s.Items.Schema)
	case s.AdditionalProperties != nil:
		return "map of " + typeOf(*s.AdditionalProperties.Schema)
	}
	return s.Type
}

func TestFieldsStay(t *testing.T) {
	var lines []string
	for _, crd := range kinds(t) {
		kind, version := crd.Spec.Names.Kind, crd.Spec.Versions[0]
		lines = append(lines, fmt.Sprint(kind, " is ", crd.Name, "/", version.Name, " ", crd.Spec.Names.ShortNames))
		for _, f := range version.SelectableFields {
			lines = append(lines, kind+" is selected by "+f.JSONPath)
		}
		eachField("", *version.Schema.OpenAPIV3Schema, func(path string, f schema, required bool) bool {
			line := fmt.Sprintf("%s %s: %s", kind, path, typeOf(f))
			if !required {
				line += ", optional"
			}
			if f.Default != nil {
				line += ", by default " + string(f.Default.Raw)
			}
			lines = append(lines, line)
			for _, value := range f.Enum {
				lines = append(lines, fmt.Sprintf("%s %s takes %s", kind, path, value.Raw))
			}
			return !strings.HasSuffix(path, "conditions")
		})
	}
	golden.Grows(t, "fields.txt", lines)
}

// What the page says of a field is what `kubectl explain` says, so none may go without a description.
func TestManualHasEachField(t *testing.T) {
	var page strings.Builder
	page.WriteString("# Fields\n\n`make generate` writes this page from the CRDs; `kubectl explain` says the same. [The API](api.md) has the conditions, and\n" +
		"the fields on which Berth does not act.\n")
	type place struct {
		name   string
		fields map[string]schema
	}
	var shown []place
	prose := strings.NewReplacer("\n", " ", "|", `\|`, "*", `\*`, "<", "&lt;")
	for _, crd := range kinds(t) {
		kind, root := crd.Spec.Names.Kind, *crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		fmt.Fprintf(&page, "\n## %s\n\n%s\n\n| Field | Type | Meaning |\n|---|---|---|\n", kind, prose.Replace(root.Description))
		eachField("", root, func(path string, f schema, required bool) bool {
			if f.Description == "" {
				t.Errorf("%s %s has no description", kind, path)
			}
			facts, meaning := typeOf(f), prose.Replace(f.Description)
			if required {
				facts += ", required"
			}
			if f.Default != nil {
				facts += ", default `" + string(f.Default.Raw) + "`"
			}
			var values []string
			for _, value := range f.Enum {
				values = append(values, "`"+strings.Trim(string(value.Raw), `"`)+"`")
			}
			if values != nil {
				meaning += " One of " + strings.Join(values, ", ") + "."
			}
			same := slices.IndexFunc(shown, func(p place) bool { return reflect.DeepEqual(p.fields, f.Properties) })
			if same >= 0 {
				meaning += " Its fields are those of " + shown[same].name + "."
			} else if len(f.Properties) > 3 {
				shown = append(shown, place{kind + " `" + path + "`", f.Properties})
			}
			fmt.Fprintf(&page, "| `%s` | %s | %s |\n", path, facts, meaning)
			return same < 0 && !strings.HasSuffix(path, "conditions") && !strings.HasSuffix(path, "Selector")
		})
	}
	golden.CheckFile(t, "../../docs/fields.md", page.String())
}
