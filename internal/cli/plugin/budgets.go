package plugin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// drainObstacle is why the API server would refuse to evict some of a node's pods.
type drainObstacle struct {
	// Budgets holds one PodDisruptionBudget that allows no disruption now, or several that cover the same pods.
	Budgets []string `json:"budgets"`
	Pods    []string `json:"pods"`
}

func (o drainObstacle) String() string {
	if len(o.Budgets) == 1 {
		return "PodDisruptionBudget " + o.Budgets[0] + " allows no disruption now"
	}
	return fmt.Sprintf("PodDisruptionBudgets %s cover the same pods, which therefore can never be evicted", strings.Join(o.Budgets, " and "))
}

type budget struct {
	policyv1.PodDisruptionBudget
	selector labels.Selector
}

// obstacles returns, by the name of a node, what would block its drain now.
func (c *cluster) obstacles(ctx context.Context) (map[string][]drainObstacle, error) {
	all, err := listAll[policyv1.PodDisruptionBudget](ctx, c, policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets"), metav1.ListOptions{}, nil)
	if err != nil || len(all) == 0 {
		return nil, err
	}
	budgets := map[string][]budget{}
	for _, b := range all {
		if selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector); err == nil {
			budgets[b.Namespace] = append(budgets[b.Namespace], budget{b, selector})
		}
	}
	found := map[string][]drainObstacle{}
	running := metav1.ListOptions{FieldSelector: "spec.nodeName!=,status.phase!=Pending,status.phase!=Succeeded,status.phase!=Failed"}
	_, err = listAll(ctx, c, corev1.SchemeGroupVersion.WithResource("pods"), running, func(pod *corev1.Pod) bool {
		if names := holders(pod, budgets[pod.Namespace]); len(names) > 0 {
			known := found[pod.Spec.NodeName]
			i := slices.IndexFunc(known, func(o drainObstacle) bool { return slices.Equal(o.Budgets, names) })
			if i < 0 {
				i, known = len(known), append(known, drainObstacle{Budgets: names})
			}
			known[i].Pods = append(known[i].Pods, pod.Namespace+"/"+pod.Name)
			found[pod.Spec.NodeName] = known
		}
		return false
	})
	return found, err
}

// evictable reports whether a drain would ask a running pod to leave.
func evictable(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	owner := metav1.GetControllerOf(pod)
	return !mirror && (owner == nil || owner.Kind != "DaemonSet") && pod.DeletionTimestamp == nil
}

// holders names the budgets that keep a drain from evicting a running pod, by the API server's own rules.
func holders(pod *corev1.Pod, budgets []budget) (names []string) {
	if !evictable(pod) {
		return nil
	}
	lets := true
	for _, b := range budgets {
		if b.selector.Matches(labels.Set(pod.Labels)) {
			names, lets = append(names, b.Namespace+"/"+b.Name), b.lets(pod)
		}
	}
	if len(names) == 1 && lets {
		return nil
	}
	return names
}

func (b budget) lets(pod *corev1.Pod) bool {
	ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	policy, s := b.Spec.UnhealthyPodEvictionPolicy, b.Status
	if !ready && ((policy != nil && *policy == policyv1.AlwaysAllow) || (s.DesiredHealthy > 0 && s.CurrentHealthy >= s.DesiredHealthy)) {
		return true
	}
	return s.ObservedGeneration >= b.Generation && s.DisruptionsAllowed > 0
}
