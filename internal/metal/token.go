package metal

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/internal/metal/order"
	"github.com/berth-project/berth/internal/operation"
)

// needsToken is false for a Machine that knows its host's TPM, and admits no other.
func needsToken(m *v1alpha3.Machine) bool { return len(order.Keys(m)) == 0 }

// issueToken makes the token in the seed admit one host, to this Machine.
func (s *site) issueToken(ctx context.Context, r *record, m *v1alpha3.Machine) error {
	if !needsToken(m) {
		return nil
	}
	life := operation.RunLimit(operation.Parameters{Metal: r.timeouts}) // The operation's end deletes it long before.
	secret, err := jointoken.SecretFor(s.keys.joinToken(r.op.UID), jointoken.Spec{Machine: m.Name, Uses: 1, ExpiresAt: time.Now().UTC().Add(life)})
	if err != nil {
		return err
	}
	secret.Labels = map[string]string{managedBy: clusterconfig.MetalAccount}
	secret.OwnerReferences = []metav1.OwnerReference{{APIVersion: v1alpha3.GroupVersion.String(), Kind: "MachineOperation", Name: r.op.Name, UID: r.op.UID}}
	if err := client.IgnoreAlreadyExists(s.client.Create(ctx, secret, fieldOwner)); err != nil {
		return fmt.Errorf("make a join token: %w", err)
	}
	return nil
}

func (s *site) withdrawToken(ctx context.Context, op types.UID) error {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: clusterconfig.Namespace, Name: jointoken.SecretName(s.keys.joinToken(op).ID)}}
	return client.IgnoreNotFound(s.client.Delete(ctx, secret))
}
