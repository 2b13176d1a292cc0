package fleet

import (
	"context"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
)

// byBarredNode indexes RevokedKeys by the node names that they bar, or ask to.
const byBarredNode = "barredNode"

func barredNodes(o client.Object) []string {
	k := o.(*v1alpha3.RevokedKey)
	if k.Spec.FreeNodeName {
		return nil
	}
	return append(slices.Clone(k.Status.BarredNodes), k.Spec.NodeName)
}

// Revoked reports whether a RevokedKey names a key. A host without a key has none.
func Revoked(ctx context.Context, r client.Reader, keyHash string) (bool, error) {
	if keyHash == "" {
		return false, nil
	}
	err := r.Get(ctx, client.ObjectKey{Name: v1alpha3.RevokedKeyName(keyHash)}, &v1alpha3.RevokedKey{})
	return err == nil, client.IgnoreNotFound(err)
}

// Barring returns the RevokedKeys that bar a node name, or are about to.
func Barring(ctx context.Context, cache client.Reader, nodeName string) ([]v1alpha3.RevokedKey, error) {
	var list v1alpha3.RevokedKeyList
	err := cache.List(ctx, &list, client.MatchingFields{byBarredNode: nodeName})
	return list.Items, err
}

// ApplyRevokedKeyStatus is ApplyStatus for a RevokedKey.
func ApplyRevokedKeyStatus(ctx context.Context, c client.Client, k *v1alpha3.RevokedKey, fields v1alpha3.RevokedKeyStatus) error {
	return applyStatus(ctx, c, k, "RevokedKey", "revocation", &fields)
}
