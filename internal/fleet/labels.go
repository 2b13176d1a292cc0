package fleet

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/node"
)

// Wanted is what a Machine asks to have on its Node.
type Wanted struct {
	Labels map[string]string
	Taints []corev1.Taint
	// Invalid describes each entry of the spec that was left out.
	Invalid []string
	// InvalidTaint says that a taint is among those.
	InvalidTaint bool
}

// Inherited is what a Node has from its version's template. It is kept on the Node, since the version may be deleted.
type Inherited struct {
	Labels map[string]string `json:"labels,omitempty"`
	Taints []corev1.Taint    `json:"taints,omitempty"`
}

// The policy berth-node keeps kubelets from editing this.
const inheritedAnnotation = AnnotationPrefix + "inherited"

// Inherit notes on a Node which version it runs, and that version's labels and taints.
func Inherit(n *corev1.Node, v *v1alpha3.MachineConfigurationVersion) error {
	var from Inherited
	if k := v.Spec.Template.Kubernetes; k != nil {
		from.Labels = k.NodeLabels
		for _, t := range k.RegisterWithTaints {
			from.Taints = append(from.Taints, corev1.Taint{Key: t.Key, Value: t.Value, Effect: t.Effect})
		}
	}
	text, err := json.Marshal(from)
	metav1.SetMetaDataAnnotation(&n.ObjectMeta, inheritedAnnotation, string(text))
	metav1.SetMetaDataAnnotation(&n.ObjectMeta, v1alpha3.AnnotationConfigurationVersion, v.Name)
	return err
}

// InheritedBy reads what Inherit has noted.
func InheritedBy(n *corev1.Node) (from Inherited) {
	_ = json.Unmarshal([]byte(n.Annotations[inheritedAnnotation]), &from) // A Node without a version has no note.
	return from
}

// WantedOnNode lays the labels, taints and Site of a Machine over what its Node inherits.
func WantedOnNode(m *v1alpha3.Machine, under Inherited) Wanted {
	w := Wanted{Labels: map[string]string{}}
	for key, value := range under.Labels {
		if !strings.HasPrefix(key, v1alpha3.VerdictKeyPrefix) {
			w.Labels[key] = value
		}
	}
	if k := m.Spec.Kubernetes; k != nil {
		for _, key := range slices.Sorted(maps.Keys(k.NodeLabels)) {
			if err := node.CheckLabel(key, k.NodeLabels[key]); err != nil {
				w.Invalid = append(w.Invalid, "spec.kubernetes.nodeLabels: "+err.Error())
				delete(w.Labels, key)
				continue
			}
			w.Labels[key] = k.NodeLabels[key]
		}
		for _, text := range k.RegisterWithTaints {
			if err := w.addTaint(text); err != nil {
				w.Invalid, w.InvalidTaint = append(w.Invalid, "spec.kubernetes.registerWithTaints: "+err.Error()), true
			}
		}
	}
	for _, t := range under.Taints {
		if !w.hasTaint(t) && !strings.HasPrefix(t.Key, v1alpha3.VerdictKeyPrefix) {
			w.Taints = append(w.Taints, t)
		}
	}
	if site := m.Labels[v1alpha3.MachineSiteLabelKey]; site != "" {
		w.Labels[v1alpha3.MachineSiteLabelKey] = site
	} else if found := m.Status.Site; found != nil && node.CheckLabel(v1alpha3.MachineSiteLabelKey, found.Name) == nil {
		w.Labels[v1alpha3.MachineSiteLabelKey] = found.Name
	}
	return w
}

func (w *Wanted) addTaint(text string) error {
	parsed, err := node.ParseTaint(text)
	if err != nil {
		return err
	}
	t := corev1.Taint{Key: parsed.Key, Value: parsed.Value, Effect: corev1.TaintEffect(parsed.Effect)}
	if w.hasTaint(t) {
		return fmt.Errorf("taint %q repeats the key and effect of an earlier one", text)
	}
	w.Taints = append(w.Taints, t)
	return nil
}

func (w *Wanted) hasTaint(t corev1.Taint) bool {
	return slices.ContainsFunc(w.Taints, func(earlier corev1.Taint) bool { return earlier.MatchTaint(&t) })
}
