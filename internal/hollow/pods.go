package hollow

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"
)

// runPods makes budgets and drains behave as on real nodes. What fails is tried again at the next resync.
func (k *kubelet) runPods(ctx context.Context) {
	tend := func(object any) {
		pod := object.(*corev1.Pod)
		switch pods := k.core.Pods(pod.Namespace); {
		case pod.DeletionTimestamp != nil:
			_ = pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: &metav1.Preconditions{UID: &pod.UID}})
		case pod.Status.Phase == corev1.PodPending:
			_, _ = pods.UpdateStatus(ctx, running(pod), metav1.UpdateOptions{})
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(k.core.RESTClient(), "pods", "", fields.OneTermEqualSelector("spec.nodeName", k.run.Spec.Name)),
		ObjectType:    &corev1.Pod{}, ResyncPeriod: 10 * time.Second,
		Handler: cache.ResourceEventHandlerFuncs{AddFunc: tend, UpdateFunc: func(_, object any) { tend(object) }},
	})
	informer.RunWithContext(ctx)
}

func running(pending *corev1.Pod) *corev1.Pod {
	pod, now := pending.DeepCopy(), metav1.Now()
	pod.Status.Phase, pod.Status.StartTime, pod.Status.Conditions = corev1.PodRunning, &now, nil
	for _, kind := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now})
	}
	for _, c := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, Ready: true, Started: new(true), State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
		})
	}
	return pod
}
