package assign

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/berth-project/berth/api/v1alpha3"
)

// TemplateHash is equal for two templates unless going from one to the other makes a version.
func TemplateHash(t v1alpha3.MachineConfigurationTemplate) string {
	text, _ := json.Marshal(t) // It came as JSON.
	return fmt.Sprintf("sha256:%x", sha256.Sum256(text))
}

// ImageOf returns the image that a template names, or "".
func ImageOf(t v1alpha3.MachineConfigurationTemplate) string {
	if t.Agent == nil {
		return ""
	}
	return strings.TrimSpace(t.Agent.Image)
}

// KubernetesOf returns the Kubernetes version that a template names, or "".
func KubernetesOf(t v1alpha3.MachineConfigurationTemplate) string {
	if t.Kubernetes == nil {
		return ""
	}
	return strings.TrimSpace(t.Kubernetes.Version)
}

// Outdated reports whether a configuration's template is not what its latest version holds.
func Outdated(c *v1alpha3.MachineConfiguration, h History) bool {
	want := TemplateHash(c.Spec.Template)
	if v := h.Number(c.Status.LatestVersion); v != nil {
		return TemplateHash(v.Spec.Template) != want
	}
	// A deleted version is made again, but not one that was undone: its successor would end the undo.
	return Undo(c) == nil || c.Status.Latest == nil || c.Status.Latest.TemplateHash != want
}

// Inherited returns what an earlier version has settled for the template's image, so that a moved tag and a newer
// control plane change nothing. inUse tells whether any Machine has the version of a number.
func Inherited(c *v1alpha3.MachineConfiguration, h History, inUse func(number int32) bool) (digest, kubernetes string) {
	t, latest, target := c.Spec.Template, h.Number(c.Status.LatestVersion), Target(c, h)
	if record := c.Status.Latest; latest == nil && record != nil && record.TemplateHash == TemplateHash(t) {
		return record.ImageDigest, record.KubernetesVersion
	}
	sources := History{latest, h.Number(target)}
	// An edit that is taken back must leave alone the hosts that it never reached.
	if v := h.WayBack(c, target); v != nil && inUse(v.Spec.Version) {
		sources = append(sources, v)
	}
	kubernetes = KubernetesOf(t)
	for _, v := range sources {
		if v == nil || ImageOf(v.Spec.Template) != ImageOf(t) {
			continue
		}
		if digest = cmp.Or(digest, v.Spec.ImageDigest); KubernetesOf(v.Spec.Template) == "" {
			kubernetes = cmp.Or(kubernetes, v.Spec.KubernetesVersion)
		}
	}
	return digest, kubernetes
}
