package agent

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestPodsToDrain(t *testing.T) {
	now := time.Now()
	ownedBy := func(kind string) []metav1.OwnerReference {
		return []metav1.OwnerReference{{Kind: kind, Controller: new(true)}}
	}
	pods := []corev1.Pod{
		{ObjectMeta: metav1.ObjectMeta{Name: "bare"}},
		{ObjectMeta: metav1.ObjectMeta{Name: "replica", OwnerReferences: ownedBy("ReplicaSet")}},
		{ObjectMeta: metav1.ObjectMeta{Name: "daemon", OwnerReferences: ownedBy("DaemonSet")}},
		{ObjectMeta: metav1.ObjectMeta{Name: "static", Annotations: map[string]string{corev1.MirrorPodAnnotationKey: ""}}},
		{ObjectMeta: metav1.ObjectMeta{Name: "despite the cordon", CreationTimestamp: metav1.NewTime(now)}},
		{ObjectMeta: metav1.ObjectMeta{Name: "done"}, Status: corev1.PodStatus{Phase: corev1.PodSucceeded}},
		{ObjectMeta: metav1.ObjectMeta{Name: "ending", DeletionTimestamp: new(metav1.NewTime(now.Add(time.Minute)))}},
		{ObjectMeta: metav1.ObjectMeta{Name: "overdue", DeletionTimestamp: new(metav1.NewTime(now.Add(-time.Minute)))}},
	}
	for ready, want := range map[bool][]string{true: {"bare", "replica", "ending", "overdue"}, false: {"bare", "replica", "ending"}} {
		var got []string
		for _, pod := range podsToDrain(slices.Clone(pods), ready, now.Add(-time.Minute), now) {
			got = append(got, pod.Name)
		}
		if !slices.Equal(got, want) {
			t.Errorf("on a node with Ready=%v: got %v, want %v", ready, got, want)
		}
	}
}
