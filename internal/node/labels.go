package node

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Taint is a Kubernetes taint.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}

// ParseTaint reads "key=value:Effect" or "key:Effect".
func ParseTaint(s string) (Taint, error) {
	pair, effect, _ := strings.Cut(strings.TrimSpace(s), ":")
	key, value, _ := strings.Cut(pair, "=")
	t := Taint{Key: key, Value: value, Effect: effect}
	if err := t.Check(); err != nil {
		return Taint{}, err
	}
	return t, nil
}

// Check reports a taint that a Node cannot have.
func (t Taint) Check() error {
	if !slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, t.Effect) {
		return fmt.Errorf("taint %q must end in :NoSchedule, :PreferNoSchedule or :NoExecute", t)
	}
	if err := CheckLabel(t.Key, t.Value); err != nil {
		return fmt.Errorf("taint %q: %w", t, err)
	}
	return nil
}

// Replaces reports whether both have one key and effect, so that a Node can have only one of them.
func (t Taint) Replaces(o Taint) bool { return t.Key == o.Key && t.Effect == o.Effect }

func (t Taint) String() string {
	return strings.TrimSuffix(strings.TrimSuffix(t.Key+"="+t.Value, "=")+":"+t.Effect, ":")
}

func (r Registration) labelPairs() (pairs []string) {
	for _, key := range slices.Sorted(maps.Keys(r.Labels)) {
		pairs = append(pairs, key+"="+r.Labels[key])
	}
	return pairs
}

// CheckLabel applies Kubernetes' rules for a label, which also hold for a taint's key and value.
func CheckLabel(key, value string) error {
	if len(validation.IsQualifiedName(key)) > 0 {
		return fmt.Errorf("key %q must be an optional domain and '/', then %s", key, labelRule)
	}
	if strings.HasPrefix(key, verdictKeyPrefix) {
		return fmt.Errorf("key %q is the controller's own, for its verdict on a host", key)
	}
	if len(validation.IsValidLabelValue(value)) > 0 {
		return fmt.Errorf("value %q of %s must be empty or %s", value, key, labelRule)
	}
	return nil
}

const verdictKeyPrefix = "node-restriction.kubernetes.io/berth-"

const labelRule = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"

var kubeletLabels = []string{
	"kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch",
	"topology.kubernetes.io/zone", "topology.kubernetes.io/region",
	"failure-domain.beta.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/region",
	"beta.kubernetes.io/instance-type", "beta.kubernetes.io/os", "beta.kubernetes.io/arch",
}

// KubeletMaySet reports whether a kubelet may put this label on its own Node. It refuses to start with any other.
func KubeletMaySet(key string) bool {
	domain, _, found := strings.Cut(key, "/")
	within := func(parent string) bool { return domain == parent || strings.HasSuffix(domain, "."+parent) }
	if !found || (!within("kubernetes.io") && !within("k8s.io")) {
		return true
	}
	return within("kubelet.kubernetes.io") || within("node.kubernetes.io") || slices.Contains(kubeletLabels, key)
}
