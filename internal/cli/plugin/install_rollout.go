package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth-project/berth/internal/clusterconfig"
)

// errStarting is the obstacle of a rollout in which nothing is known to be wrong.
var errStarting = errors.New("its pods are still starting")

// awaitRollout waits until all of a Deployment's pods are new and ready, and tells each obstacle when it appears.
func (c *cluster) awaitRollout(cmd *cobra.Command, o *unstructured.Unstructured, settings clusterconfig.Controller, timeout time.Duration) error {
	ctx := cmd.Context()
	var pods []corev1.Pod
	var told []string
	err := await(ctx, timeout, func() (err error) {
		if pods, err = c.rollout(ctx, o, settings); err == nil {
			return nil
		}
		news := "Waiting for " + describe(o) + ": " + err.Error()
		if !slices.Contains(told, news) {
			told = append(told, news)
			say(cmd, "%s", news)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("%s is applied but not ready; %w%s", describe(o), err, c.lastWords(ctx, pods))
	}
	var nodes []string
	for _, pod := range pods {
		nodes = append(nodes, fmt.Sprintf("%s (%s)", pod.Spec.NodeName, pod.Status.HostIP))
	}
	say(cmd, "%s is ready on %s.", describe(o), strings.Join(slices.Compact(slices.Sorted(slices.Values(nodes))), " and "))
	return nil
}

// rollout returns the Deployment's current pods, and what keeps it from being complete.
func (c *cluster) rollout(ctx context.Context, o *unstructured.Unstructured, settings clusterconfig.Controller) ([]corev1.Pod, error) {
	live, err := c.resource(o).Get(ctx, o.GetName(), metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	var d appsv1.Deployment
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, &d); err != nil {
		return nil, err
	}
	if d.Status.ObservedGeneration < d.Generation {
		return nil, errStarting
	}
	pods, err := c.currentPods(ctx, &d)
	if err != nil {
		return nil, err
	}
	if want := *d.Spec.Replicas; d.Status.UpdatedReplicas == want && d.Status.Replicas == want && d.Status.AvailableReplicas == want {
		return pods, nil
	}
	if d.Spec.Paused {
		return pods, fmt.Errorf("it is paused; run `kubectl -n %s rollout resume deployment %s`", d.Namespace, d.Name)
	}
	for _, cond := range d.Status.Conditions {
		if cond.Type == appsv1.DeploymentReplicaFailure && cond.Status == corev1.ConditionTrue {
			// The message names a new pod at each try.
			_, cause, _ := strings.Cut(cond.Message, "forbidden: ")
			return pods, errors.New("the cluster refuses its pods: " + cmp.Or(cause, cond.Message))
		}
	}
	for _, pod := range pods {
		if err := obstacle(pod, settings); err != nil {
			return pods, err
		}
	}
	return pods, errStarting
}

// currentPods leaves out those of earlier revisions, which may have the very fault that this install mends.
func (c *cluster) currentPods(ctx context.Context, d *appsv1.Deployment) ([]corev1.Pod, error) {
	const revision = "deployment.kubernetes.io/revision"
	selected := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(d.Spec.Selector)}
	sets, err := c.dynamic.Resource(appsv1.SchemeGroupVersion.WithResource("replicasets")).Namespace(d.Namespace).List(ctx, selected)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(sets.Items, func(s unstructured.Unstructured) bool {
		return metav1.IsControlledBy(&s, d) && s.GetAnnotations()[revision] == d.Annotations[revision]
	})
	if i < 0 {
		return nil, errStarting
	}
	pods, err := c.core.Pods(d.Namespace).List(ctx, selected)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(pods.Items, func(p corev1.Pod) bool {
		return !metav1.IsControlledBy(&p, &sets.Items[i]) || p.DeletionTimestamp != nil || p.Status.Phase == corev1.PodFailed
	}), nil
}

// obstacle returns nil for a pod that is ready, or on its way.
func obstacle(pod corev1.Pod, settings clusterconfig.Controller) error {
	for _, cond := range pod.Status.Conditions {
		if cond.Type != corev1.PodScheduled || cond.Status != corev1.ConditionFalse {
			continue
		}
		cause, _, _ := strings.Cut(cond.Message, " preemption:")
		if !settings.OnBerthNodes && strings.Contains(cause, "affinity") {
			cause += " It keeps off Berth's own nodes unless you give --controller-on-berth-nodes."
		}
		return errors.New("no node can take a pod: " + cause)
	}
	for _, s := range pod.Status.ContainerStatuses {
		waiting := cmp.Or(s.State.Waiting, &corev1.ContainerStateWaiting{})
		switch ended := cmp.Or(s.State.Terminated, s.LastTerminationState.Terminated); {
		case s.Ready:
		case strings.Contains(waiting.Reason, "Image"):
			return fmt.Errorf("node %s cannot pull %s; check --%s and --controller-pull-secret: %s",
				pod.Spec.NodeName, pod.Spec.Containers[0].Image, imageFlag, cmp.Or(waiting.Message, waiting.Reason))
		case ended != nil:
			return fmt.Errorf("pod %s crashed (%s, exit code %d): %s", pod.Name, ended.Reason, ended.ExitCode, lastLine(ended.Message))
		case waiting.Message != "":
			return fmt.Errorf("pod %s cannot start (%s): %s", pod.Name, waiting.Reason, waiting.Message)
		}
	}
	return nil
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return text[strings.LastIndex(text, "\n")+1:]
}

// lastWords quotes the end of an unready pod's log, or else its latest warning, as far as either can be read.
func (c *cluster) lastWords(ctx context.Context, pods []corev1.Pod) string {
	for _, pod := range pods {
		statuses := pod.Status.ContainerStatuses
		if len(statuses) == 0 || statuses[0].Ready {
			continue
		}
		if statuses[0].State.Running != nil {
			if log, err := c.core.Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{TailLines: new(int64(5))}).DoRaw(ctx); err == nil {
				return fmt.Sprintf("\nThe log of pod %s ends with:\n%s", pod.Name, strings.TrimSpace(string(log)))
			}
		}
		events, err := c.core.Events(pod.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.uid=" + string(pod.UID)})
		if err == nil && len(events.Items) > 0 {
			latest := slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
			return fmt.Sprintf("\nThe latest warning about pod %s is: %s", pod.Name, latest.Message)
		}
	}
	return ""
}
