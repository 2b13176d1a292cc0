package certificates

import (
	"context"
	"slices"

	certv1 "k8s.io/api/certificates/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
)

// checkNotRevoked denies the requests that a revoked host made before the admission policy stopped it. m is nil if
// its Machine has gone.
func (r reconciler) checkNotRevoked(ctx context.Context, m *v1alpha3.Machine, nodeName string) error {
	barring, err := fleet.Barring(ctx, r.client, nodeName)
	revoked := slices.ContainsFunc(barring, func(k v1alpha3.RevokedKey) bool { return slices.Contains(k.Status.BarredNodes, nodeName) })
	if err == nil && !revoked && m != nil {
		revoked, err = fleet.Revoked(ctx, r.live, fleet.KeyHash(m))
	}
	if revoked {
		return deny("the key of node %s is revoked", nodeName)
	}
	return err
}

// pendingOf finds the unanswered requests of a RevokedKey's nodes, which may have been left to another approver.
func (r reconciler) pendingOf(ctx context.Context, k client.Object) (requests []ctrl.Request) {
	for _, name := range k.(*v1alpha3.RevokedKey).Status.BarredNodes {
		var list certv1.CertificateSigningRequestList
		if err := r.client.List(ctx, &list, client.MatchingFields{byRequester: nodePrefix + name}); err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "cannot find the certificate requests of a node", "node", name)
		}
		for _, csr := range list.Items {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKey{Name: csr.Name}})
		}
	}
	return requests
}

// byRequester indexes unanswered requests only, since the cache drops the spec of all others.
const byRequester = "requester"

func requester(o client.Object) []string {
	return []string{o.(*certv1.CertificateSigningRequest).Spec.Username}
}
