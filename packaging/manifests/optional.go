package manifests

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth-project/berth/internal/clusterconfig"
)

// OptionalLabel is on each object that only some settings bring, and on its pods. It shows that the object is Berth's
// to delete.
const OptionalLabel = "berth.unbounded-cloud.io/optional"

// Optional returns one of each object that only some settings bring. Only their kinds, names and order mean anything,
// and the one Deployment in the metal namespace stands for those of all sites.
func Optional() ([]*unstructured.Unstructured, error) {
	objects, err := optional(clusterconfig.Config{
		Controller: clusterconfig.Controller{Image: "any", SSHInstaller: clusterconfig.SSHInstaller{Enabled: true, KeyNamespaces: []string{"any"}}},
		Metal:      clusterconfig.Metal{Enabled: true},
	})
	seen := sets.New[string]()
	return slices.DeleteFunc(objects, func(o *unstructured.Unstructured) bool {
		key := o.GetKind() + " " + o.GetName()
		defer seen.Insert(key)
		return seen.Has(key)
	}), err
}

func optional(c clusterconfig.Config) ([]*unstructured.Unstructured, error) {
	v := valuesOf(c)
	if c.DeploysMetal() {
		var err error
		if v.SiteMetalRule, err = siteMetalRule(c); err != nil {
			return nil, err
		}
	}
	objects, err := render(v, "deployment.yaml", "ssh-installer.yaml", "metal-policy.yaml", "metal-access.yaml", "site-metal.yaml", "metal-deployment.yaml")
	return objects, errors.Join(err, markOptional(objects))
}

func markOptional(objects []*unstructured.Unstructured) error {
	for _, o := range objects {
		o.SetLabels(map[string]string{OptionalLabel: "true"})
		if o.GetKind() == "Deployment" {
			if err := unstructured.SetNestedField(o.Object, "true", "spec", "template", "metadata", "labels", OptionalLabel); err != nil {
				return err
			}
		}
	}
	return nil
}

type values struct {
	clusterconfig.Controller
	HostNetwork bool
	ExposedPort uint16
	// ServedMetricsPort is 0 for none.
	ServedMetricsPort uint16
	ImagePullSecret   string

	Metal      clusterconfig.Metal
	MetalRoles []types.NamespacedName
	MetalSites []metalSite
	// SiteMetalRule confines the Deployments of Sites.
	SiteMetalRule string
}

func valuesOf(c clusterconfig.Config) values {
	v := values{
		Controller: c.Controller, HostNetwork: c.Controller.Expose == clusterconfig.HostNetwork,
		ExposedPort: c.ExposedPort(), ImagePullSecret: cmp.Or(c.Controller.PullSecret, c.PullSecret),
		Metal: c.Metal, MetalRoles: metalRoles(c.Metal),
	}
	if v.ServedMetricsPort = v.MetricsPort; !v.HostNetwork {
		v.ServedMetricsPort = cmp.Or(v.MetricsPort, 8080)
	}
	v.MetalSites = metalSites(c, v)
	return v
}

var functions = template.FuncMap{
	"json": func(v any) (string, error) {
		text, err := json.Marshal(v)
		return string(text), err
	},
	// literal keeps the kubelet from expanding $(NAME) in an argument.
	"literal": func(s string) string { return strings.ReplaceAll(s, "$", "$$") },
}

func render(v values, names ...string) (objects []*unstructured.Unstructured, err error) {
	templates, err := template.New("").Funcs(functions).ParseFS(files, append(names, "pod.yaml")...)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		var text bytes.Buffer
		if err := templates.ExecuteTemplate(&text, name, v); err != nil {
			return nil, err
		}
		decoded, err := decode(name, text.Bytes())
		if err != nil {
			return nil, err
		}
		objects = append(objects, decoded...)
	}
	return objects, nil
}

var notInTags = regexp.MustCompile(`[^A-Za-z0-9_.-]`)

// Tag is the tag of the controller's image of a version of Berth.
func Tag(version string) string { return notInTags.ReplaceAllString(version, "_") }
