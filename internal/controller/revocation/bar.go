package revocation

import (
	"context"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
)

// enforce returns nil only if the API server denies the writes of each name that k bars.
func (r reconciler) enforce(ctx context.Context, k *v1alpha3.RevokedKey) error {
	if err := r.publish(ctx); err != nil {
		return err
	}
	for _, manager := range clusterconfig.RevocationProbes(k.Status.BarredNodes, k.Status.BarredAgents) {
		err := r.client.Status().Patch(ctx, k.DeepCopy(), client.RawPatch(types.MergePatchType, []byte("{}")), client.FieldOwner(manager), client.DryRunAll)
		if err == nil {
			return fmt.Errorf("the API server does not enforce ValidatingAdmissionPolicy %s for this host yet; if this lasts, run `kubectl berth install`",
				clusterconfig.RevocationPolicy)
		} else if !clusterconfig.DeniedAsRevoked(err) {
			return fmt.Errorf("try the admission policy with a dry run: %w", err)
		}
	}
	return nil
}

// publish gives the policy the names of all RevokedKeys in one object, so that a request costs one evaluation.
func (r reconciler) publish(ctx context.Context) error {
	var keys v1alpha3.RevokedKeyList
	if err := r.client.List(ctx, &keys, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	var nodes, agents []string
	for _, k := range keys.Items {
		nodes, agents = append(nodes, k.Status.BarredNodes...), append(agents, k.Status.BarredAgents...)
	}
	var before corev1.Namespace
	if err := r.client.Get(ctx, client.ObjectKey{Name: clusterconfig.MachineNamespace}, &before); err != nil {
		return err
	}
	after := before.DeepCopy()
	for annotation, names := range map[string][]string{clusterconfig.BarredNodes: nodes, clusterconfig.BarredAgents: agents} {
		if list := strings.Join(sorted(names), " "); list != before.Annotations[annotation] {
			metav1.SetMetaDataAnnotation(&after.ObjectMeta, annotation, list)
		}
	}
	if maps.Equal(after.Annotations, before.Annotations) {
		return nil
	}
	if err := r.client.Patch(ctx, after, client.MergeFrom(&before)); err != nil {
		return fmt.Errorf("list the barred names on namespace %s, which has room for 256 KiB of them: %w", before.Name, err)
	}
	return nil
}
