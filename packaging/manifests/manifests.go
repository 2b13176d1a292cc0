// Package manifests holds the objects that make up Berth in a cluster.
package manifests

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/version"
	"github.com/berth-project/berth/packaging/crds"
)

// VersionAnnotation holds, on the ConfigMap, the version of Berth that the objects are from.
const VersionAnnotation = "berth.unbounded-cloud.io/version"

//go:embed *.yaml
var files embed.FS

// Objects returns all that an installation consists of, in the order to apply it. The policies come before the role
// that they narrow, so that agents are never unconfined, whether this is applied forwards or deleted backwards.
func Objects(c clusterconfig.Config) ([]*unstructured.Unstructured, error) {
	names, err := fs.Glob(crds.FS, "*.yaml")
	if err != nil {
		return nil, err
	}
	kinds, err := read(crds.FS, names...)
	if err != nil {
		return nil, err
	}
	namespaces, err := render(valuesOf(c), "namespaces.yaml")
	if err != nil {
		return nil, err
	}
	access, err := read(files, "controller.yaml")
	if err != nil {
		return nil, err
	}
	policies, err := Policies()
	if err != nil {
		return nil, err
	}
	agents, err := read(files, "agent.yaml")
	if err != nil {
		return nil, err
	}
	settings, err := configMap(c)
	if err != nil {
		return nil, err
	}
	chosen, err := optional(c)
	return slices.Concat(kinds, namespaces, access, policies, agents, []*unstructured.Unstructured{settings}, chosen), err
}

func configMap(c clusterconfig.Config) (*unstructured.Unstructured, error) {
	text, err := yaml.Marshal(c)
	if err != nil {
		return nil, err
	}
	o := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "ConfigMap"}}
	o.SetNamespace(clusterconfig.Namespace)
	o.SetName(clusterconfig.ConfigMap)
	o.SetAnnotations(map[string]string{VersionAnnotation: version.Version})
	return o, unstructured.SetNestedField(o.Object, string(text), "data", clusterconfig.ConfigKey)
}

func read(from fs.FS, names ...string) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	for _, name := range names {
		text, err := fs.ReadFile(from, name)
		if err != nil {
			return nil, err
		}
		decoded, err := decode(name, text)
		if err != nil {
			return nil, err
		}
		objects = append(objects, decoded...)
	}
	return objects, nil
}

func decode(name string, text []byte) (objects []*unstructured.Unstructured, err error) {
	for decoder := utilyaml.NewYAMLToJSONDecoder(bytes.NewReader(text)); ; {
		var o *unstructured.Unstructured
		if err := decoder.Decode(&o); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if o != nil {
			objects = append(objects, o)
		}
	}
}
