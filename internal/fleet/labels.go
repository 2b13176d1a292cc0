package fleet

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/node"
)

// Wanted is what a Machine asks to have on its Node.
type Wanted struct {
	Labels map[string]string
	Taints []corev1.Taint
	// Invalid describes each entry of the spec that was left out.
	Invalid []string
}

// WantedOnNode reads the labels, taints and Site of a Machine.
func WantedOnNode(m *v1alpha3.Machine) Wanted {
	w := Wanted{Labels: map[string]string{}}
	if k := m.Spec.Kubernetes; k != nil {
		for _, key := range slices.Sorted(maps.Keys(k.NodeLabels)) {
			if err := node.CheckLabel(key, k.NodeLabels[key]); err != nil {
				w.Invalid = append(w.Invalid, "spec.kubernetes.nodeLabels: "+err.Error())
				continue
			}
			w.Labels[key] = k.NodeLabels[key]
		}
		for _, text := range k.RegisterWithTaints {
			if err := w.addTaint(text); err != nil {
				w.Invalid = append(w.Invalid, "spec.kubernetes.registerWithTaints: "+err.Error())
			}
		}
	}
	if site := m.Labels[v1alpha3.MachineSiteLabelKey]; site != "" {
		w.Labels[v1alpha3.MachineSiteLabelKey] = site
	}
	return w
}

func (w *Wanted) addTaint(text string) error {
	parsed, err := node.ParseTaint(text)
	if err != nil {
		return err
	}
	t := corev1.Taint{Key: parsed.Key, Value: parsed.Value, Effect: corev1.TaintEffect(parsed.Effect)}
	if slices.ContainsFunc(w.Taints, func(earlier corev1.Taint) bool { return earlier.MatchTaint(&t) }) {
		return fmt.Errorf("taint %q repeats the key and effect of an earlier one", text)
	}
	w.Taints = append(w.Taints, t)
	return nil
}
