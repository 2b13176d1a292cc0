package controllerlink

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/berth-project/berth/api/v1alpha3"
)

// Cordon keeps new pods off the Node. A cordon that is already there stays its owner's.
func (n *Node) Cordon(ctx context.Context, operation types.UID) error {
	node, err := n.nodes.get(ctx, n.name)
	if err != nil || node.Spec.Unschedulable {
		return ignoreNotFound(err)
	}
	return n.patch(ctx, node, new(string(operation)), true)
}

// CordonedFor returns the operation for which the Node, as last seen, was cordoned, if any.
func (n *Node) CordonedFor() types.UID {
	if node := n.Latest(); node != nil {
		return types.UID(node.Annotations[v1alpha3.AnnotationCordonedFor])
	}
	return ""
}

// Uncordon lifts the cordon that Cordon set for this operation, and no other.
func (n *Node) Uncordon(ctx context.Context, operation types.UID) error {
	node, err := n.nodes.get(ctx, n.name)
	if err != nil || node.Annotations[v1alpha3.AnnotationCordonedFor] != string(operation) {
		return ignoreNotFound(err)
	}
	// Someone who lifts the cordon and sets it anew leaves the annotation, but takes the field over.
	others := slices.ContainsFunc(node.ManagedFields, func(f metav1.ManagedFieldsEntry) bool {
		fields, _ := json.Marshal(f.FieldsV1)
		return f.Manager != fieldManager && bytes.Contains(fields, []byte(`"f:unschedulable"`))
	})
	return n.patch(ctx, node, nil, node.Spec.Unschedulable && others)
}

// patch sets the cordon and its owner in one write, which fails if the Node is no longer as given.
func (n *Node) patch(ctx context.Context, node *corev1.Node, owner *string, cordoned bool) error {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
		Spec struct {
			Unschedulable bool `json:"unschedulable"`
		} `json:"spec"`
	}
	patch.Metadata.ResourceVersion, patch.Spec.Unschedulable = node.ResourceVersion, cordoned
	patch.Metadata.Annotations = map[string]*string{v1alpha3.AnnotationCordonedFor: owner}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	request := n.nodes.request(n.nodes.client.Patch(types.MergePatchType)).Name(n.name).Param("fieldManager", fieldManager)
	_, err = n.nodes.do(ctx, request.Body(body))
	return ignoreNotFound(err)
}

// Pods lists the Node's pods.
func (n *Node) Pods(ctx context.Context) ([]corev1.Pod, error) {
	pods := resource[corev1.PodList]{client: n.nodes.client, name: "pods"}
	list, err := pods.do(ctx, pods.request(pods.client.Get()).Param("fieldSelector", "spec.nodeName="+n.name))
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// Evict asks for a pod to go. The API server refuses with status 429 if a disruption budget forbids it.
func (n *Node) Evict(ctx context.Context, pod *corev1.Pod) error {
	return evict(ctx, n.nodes.client.Post(), pod)
}

// TryEvict answers as Evict would, and does nothing.
func (n *Node) TryEvict(ctx context.Context, pod *corev1.Pod) error {
	return evict(ctx, n.nodes.client.Post().Param("dryRun", metav1.DryRunAll), pod)
}

func evict(ctx context.Context, request *rest.Request, pod *corev1.Pod) error {
	eviction := struct {
		metav1.TypeMeta
		Metadata      metav1.ObjectMeta     `json:"metadata"`
		DeleteOptions *metav1.DeleteOptions `json:"deleteOptions"`
	}{
		metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"},
		metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		metav1.NewPreconditionDeleteOptions(string(pod.UID)),
	}
	return sendToPod(ctx, request.SubResource("eviction"), pod, eviction)
}

// Delete ends a pod whatever its budget says. It still gets its grace period.
func (n *Node) Delete(ctx context.Context, pod *corev1.Pod) error {
	return sendToPod(ctx, n.nodes.client.Delete(), pod, metav1.NewPreconditionDeleteOptions(string(pod.UID)))
}

func sendToPod[T any](ctx context.Context, request *rest.Request, pod *corev1.Pod, body T) error {
	raw, err := json.Marshal(body)
	if err != nil {
		return err
	}
	// client-go would sit out each refusal, while the caller has a deadline and something to report.
	return ignoreNotFound(plain(request.Namespace(pod.Namespace).Resource("pods").Name(pod.Name).MaxRetries(0).
		Timeout(requestTimeout).SetHeader("Content-Type", "application/json").Body(raw).Do(ctx).Error()))
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
