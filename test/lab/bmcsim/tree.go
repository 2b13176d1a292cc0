package bmcsim

import (
	_ "embed"
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/recorded"
)

const root = "/redfish/v1"

//go:embed tree.json
var builtIn []byte

// Tree holds a BMC's resources by their paths, which have no final slash.
type Tree map[string]Object

// Object is a JSON object. Vendors' resources have no common shape.
type Object map[string]any

// At returns the object under the given keys, or nil.
func (o Object) At(keys ...string) Object {
	for _, key := range keys {
		switch inner := o[key].(type) {
		case map[string]any:
			o = inner
		case Object:
			o = inner
		default:
			return nil
		}
	}
	return o
}

func (o Object) text(key string) string {
	s, _ := o[key].(string)
	return s
}

func (o Object) has(key string) bool {
	_, ok := o[key]
	return ok
}

func (o Object) list(key string) []string {
	if texts, ok := o[key].([]string); ok {
		return texts
	}
	items, _ := o[key].([]any)
	var texts []string
	for _, item := range items {
		if s, ok := item.(string); ok {
			texts = append(texts, s)
		}
	}
	return texts
}

// link returns the path that the reference under the given keys points to.
func (o Object) link(keys ...string) string { return clean(o.At(keys...).text("@odata.id")) }

func (o Object) is(schema string) bool {
	return strings.HasPrefix(o.text("@odata.type"), "#"+schema+".")
}

func ref(path string) Object { return Object{"@odata.id": path} }

func clean(path string) string { return strings.TrimSuffix(path, "/") }

// Vendors lists the recorded trees, by the names that Recorded takes.
func Vendors(t testing.TB) []string {
	t.Helper()
	entries, err := os.ReadDir(recorded.Dir(t, "redfish"))
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names
}

// Recorded returns the folder of a vendor's recorded tree.
func Recorded(t testing.TB, vendor string) string {
	t.Helper()
	return recorded.Dir(t, filepath.Join("redfish", vendor))
}

// load reads DIR/redfish/v1/**/index.json, or the built-in tree if dir is empty.
func load(dir string) (Tree, error) {
	tree := Tree{}
	if dir == "" {
		err := json.Unmarshal(builtIn, &tree)
		return tree, err
	}
	files := os.DirFS(dir)
	err := fs.WalkDir(files, "redfish", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() != "index.json" {
			return err
		}
		data, err := fs.ReadFile(files, name)
		if err != nil {
			return err
		}
		resource := Object{}
		tree["/"+path.Dir(name)] = resource
		return json.Unmarshal(data, &resource)
	})
	return tree, err
}

// host finds the system that has a server behind it: the first by name that can be reset and booted.
func (t Tree) host() string {
	for _, path := range slices.Sorted(maps.Keys(t)) {
		if r := t[path]; r.is("ComputerSystem") && r.At("Actions", resetAction) != nil && r.has("Boot") {
			return path
		}
	}
	return ""
}

// parameter returns what an action's ActionInfo says of one parameter.
func (t Tree) parameter(action Object, name string) Object {
	parameters, _ := t[clean(action.text("@Redfish.ActionInfo"))]["Parameters"].([]any)
	for _, p := range parameters {
		if p, ok := p.(map[string]any); ok && p["Name"] == name {
			return p
		}
	}
	return nil
}
