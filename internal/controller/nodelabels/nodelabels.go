// Package nodelabels keeps the labels and taints of a Machine and of its version on its Node, including those that a
// kubelet may not set, and marks the Node with that version and its host's key.
package nodelabels

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/vitals"
)

// These record what came from the Machine. Field ownership cannot: the kubelet co-owns the labels that it registered
// with, and a Node's taints are one atomic list. The policy berth-node keeps kubelets from editing them.
const (
	appliedLabels = fleet.AnnotationPrefix + "applied-labels"
	appliedTaints = fleet.AnnotationPrefix + "applied-taints"
)

type reconciler struct{ client client.Client }

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager) error {
	return fleet.ReconcileWithNode(mgr, "nodelabels", reconciler{mgr.GetClient()})
}

func (r reconciler) Reconcile(ctx context.Context, m *v1alpha3.Machine) (ctrl.Result, error) {
	before, err := fleet.NodeOf(ctx, r.client, m)
	if before == nil || fleet.KeyHash(m) == "" || m.WasReset() {
		return ctrl.Result{}, err
	}
	after := before.DeepCopy()
	if err := r.inherit(ctx, m, after); err != nil {
		return ctrl.Result{}, err
	}
	after = desired(m, after)
	if equality.Semantic.DeepEqual(before, after) {
		return ctrl.Result{}, nil
	}
	patch := client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})
	return ctrl.Result{}, fleet.IgnoreStale(r.client.Patch(ctx, after, patch))
}

func (r reconciler) inherit(ctx context.Context, m *v1alpha3.Machine, n *corev1.Node) error {
	if m.Status.DesiredConfiguration == nil {
		return nil
	}
	versions, err := fleet.VersionsNamedAfter(ctx, r.client, m.Status.DesiredConfiguration.Name)
	if v := versionRun(m, n, versions); v != nil {
		return fleet.Inherit(n, v)
	}
	return err
}

func desired(m *v1alpha3.Machine, current *corev1.Node) *corev1.Node {
	n, want := current.DeepCopy(), fleet.WantedOnNode(m, fleet.InheritedBy(current))
	setLabels(n, m, want.Labels)
	setTaints(n, m, want)
	metav1.SetMetaDataAnnotation(&n.ObjectMeta, v1alpha3.AnnotationKeyHash, fleet.KeyHash(m))
	return n
}

func setLabels(n *corev1.Node, m *v1alpha3.Machine, want map[string]string) {
	applied := slices.Collect(maps.Keys(want))
	for _, key := range strings.Fields(n.Annotations[appliedLabels]) {
		if _, wanted := want[key]; wanted {
			continue
		}
		if listsLabel(m, key) {
			applied = append(applied, key) // A mistyped value leaves the last good one in place.
		} else {
			delete(n.Labels, key)
		}
	}
	for key, value := range want {
		metav1.SetMetaDataLabel(&n.ObjectMeta, key, value)
	}
	record(n, appliedLabels, applied)
}

func listsLabel(m *v1alpha3.Machine, key string) (listed bool) {
	if k := m.Spec.Kubernetes; k != nil {
		_, listed = k.NodeLabels[key]
	}
	return listed
}

// setTaints applies each edit of the spec once, so that a startup taint stays off after its owner has removed it.
func setTaints(n *corev1.Node, m *v1alpha3.Machine, all fleet.Wanted) {
	want, wanted := all.Taints, texts(all.Taints)
	text, seen := n.Annotations[appliedTaints]
	applied := strings.Fields(text)
	// A new Node was registered with the spec's taints. One that it lacks was either removed by its owner or added to
	// the spec during the join; the latter needs an edited spec, and the former is unlikely before the Node is Ready.
	if !seen && (m.Generation == 1 || vitals.IsReady(n)) {
		applied = wanted
		// That holds for a version's taints only if it is the version that the host says it runs.
		if said := m.Status.Configuration; said == nil || said.VersionName != n.Annotations[v1alpha3.AnnotationConfigurationVersion] {
			applied = texts(fleet.WantedOnNode(m, fleet.Inherited{}).Taints)
		}
	}
	// An invalid entry may be a slip in any of the taints that seem to have left, so they stay until it is corrected.
	if all.InvalidTaint {
		wanted = append(wanted, unmentioned(applied, want)...)
	}
	n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, func(t corev1.Taint) bool {
		return slices.Contains(applied, t.ToString()) && !slices.Contains(wanted, t.ToString())
	})
	for _, t := range want {
		if slices.Contains(applied, t.ToString()) {
			continue
		}
		if i := slices.IndexFunc(n.Spec.Taints, func(on corev1.Taint) bool { return on.MatchTaint(&t) }); i >= 0 {
			n.Spec.Taints[i].Value = t.Value
		} else {
			n.Spec.Taints = append(n.Spec.Taints, t)
		}
	}
	record(n, appliedTaints, wanted)
}

func texts(taints []corev1.Taint) (all []string) {
	for _, t := range taints {
		all = append(all, t.ToString())
	}
	return all
}

// unmentioned returns the applied taints whose key and effect no wanted one has.
func unmentioned(applied []string, want []corev1.Taint) []string {
	return slices.DeleteFunc(slices.Clone(applied), func(text string) bool {
		old, err := node.ParseTaint(text)
		return err != nil || slices.ContainsFunc(want, func(t corev1.Taint) bool { return t.Key == old.Key && string(t.Effect) == old.Effect })
	})
}

func record(n *corev1.Node, annotation string, entries []string) {
	slices.Sort(entries)
	metav1.SetMetaDataAnnotation(&n.ObjectMeta, annotation, strings.Join(entries, " "))
}
