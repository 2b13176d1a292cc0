package manifests

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
)

// SiteMetal returns the Deployment that the controller keeps for a Site. Nil replicas means one.
func SiteMetal(c clusterconfig.Config, site string, replicas *int32) (*unstructured.Unstructured, error) {
	// The policy has one pod for all Sites, so only the options for all apply.
	general := func(options []clusterconfig.MetalOption) []clusterconfig.MetalOption {
		return slices.DeleteFunc(slices.Clone(options), func(o clusterconfig.MetalOption) bool { return !o.AllSites })
	}
	c.Metal.Sites, c.Metal.SitesOnly, c.Metal.Args, c.Metal.NodeSelector = []string{site}, true, general(c.Metal.Args), general(c.Metal.NodeSelector)
	objects, err := render(valuesOf(c), "metal-deployment.yaml")
	if err == nil {
		err = markOptional(objects)
	}
	if err != nil {
		return nil, err
	}
	o := objects[0]
	o.SetLabels(map[string]string{OptionalLabel: "true", v1alpha3.LabelSiteComponent: site})
	if replicas == nil {
		return o, nil
	}
	// All but the leader are never ready, so an update could wait for none of them.
	return o, errors.Join(unstructured.SetNestedField(o.Object, int64(*replicas), "spec", "replicas"),
		unstructured.SetNestedField(o.Object, "100%", "spec", "strategy", "rollingUpdate", "maxUnavailable"))
}

// anySite stands for the Site's name in the pod from which the policy is made.
const anySite = "the-name-of-any-site"

// siteMetalRule is a CEL expression that holds only for the pod of SiteMetal.
func siteMetalRule(c clusterconfig.Config) (string, error) {
	o, err := SiteMetal(c, anySite, nil)
	if err != nil {
		return "", err
	}
	pod, _, err := unstructured.NestedMap(o.Object, "spec", "template")
	return strings.Join(sameAs("variables.pod", pod), " && "), err
}

// sameAs lists the conditions under which what is at path equals a value decoded from JSON.
func sameAs(path string, value any) (conditions []string) {
	switch value := value.(type) {
	case map[string]any:
		keys := slices.Sorted(maps.Keys(value))
		allowed := make([]string, len(keys))
		for i, key := range keys {
			allowed[i] = strconv.Quote(key)
		}
		conditions = append(conditions, fmt.Sprintf("%s.all(k, k in [%s] || k in variables.defaults)", path, strings.Join(allowed, ",")))
		for _, key := range keys {
			conditions = append(conditions, sameAs(fmt.Sprintf("%s[%q]", path, key), value[key])...)
		}
	case []any:
		conditions = append(conditions, fmt.Sprintf("size(%s) == %d", path, len(value)))
		for i, item := range value {
			conditions = append(conditions, sameAs(fmt.Sprintf("%s[%d]", path, i), item)...)
		}
	case string:
		text := strings.ReplaceAll(strconv.Quote(value), anySite, `" + variables.site + "`)
		if value == clusterconfig.MetalName(anySite) {
			text = "object.metadata.name"
		}
		conditions = append(conditions, path+" == "+text)
	default:
		conditions = append(conditions, fmt.Sprint(path, " == ", value))
	}
	return conditions
}
