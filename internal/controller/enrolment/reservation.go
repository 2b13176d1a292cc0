package enrolment

import (
	"context"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
)

// reservation keeps one key from being pinned to two Machines, which no write to either Machine could. It is a Lease
// named after the key and held by a Machine's name. It has no owner while the join is under way.
type reservation struct {
	client client.Client
	lease  *coordinationv1.Lease
}

func (s *server) reserve(ctx context.Context, host proven) (*reservation, error) {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Namespace: clusterconfig.MachineNamespace, Name: strings.Replace(string(host.key()), ":", "-", 1),
	}}
	if err := s.live.Get(ctx, client.ObjectKeyFromObject(lease), lease); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	if err := s.checkKeyFree(ctx, host, lease); err != nil {
		return nil, err
	}
	lease.OwnerReferences = nil
	lease.Spec = coordinationv1.LeaseSpec{HolderIdentity: &host.name, AcquireTime: new(metav1.NowMicro())}
	var err error
	if lease.ResourceVersion == "" {
		err = s.client.Create(ctx, lease)
	} else {
		err = s.client.Update(ctx, lease)
	}
	if err != nil {
		return nil, err
	}
	return &reservation{s.client, lease}, nil
}

func (s *server) checkKeyFree(ctx context.Context, host proven, lease *coordinationv1.Lease) error {
	// The index finds pins that were restored from a backup without their Lease.
	suspects, err := fleet.PinnedTo(ctx, s.client, string(host.key()))
	if err != nil {
		return err
	}
	holder := ptr.Deref(lease.Spec.HolderIdentity, host.name)
	for _, name := range append(suspects, holder) {
		if name == host.name {
			continue
		}
		m, err := s.machine(ctx, name)
		if err != nil {
			return err
		}
		if m != nil && fleet.KeyHash(m) == string(host.key()) {
			return refuse(enroll.ReasonKeyMismatch, "this host's key is pinned to Machine %s; join with --name %[1]s, or delete "+
				"that Machine first; if this host is a clone, give it a TPM or key file of its own", name)
		}
	}
	if since := lease.Spec.AcquireTime; holder != host.name && len(lease.OwnerReferences) == 0 && since != nil && time.Since(since.Time) < 2*workTimeout {
		return refuse(enroll.ReasonUnavailable, "this host's key is just now joining as %s; try again shortly", holder)
	}
	return nil
}

// keepFor makes the reservation last as long as the Machine. Like release, it does nothing on a nil reservation.
func (r *reservation) keepFor(ctx context.Context, m *v1alpha3.Machine) error {
	if r == nil {
		return nil
	}
	r.lease.OwnerReferences = fleet.OwnedBy(m)
	return fleet.IgnoreStale(r.client.Update(ctx, r.lease))
}

func (r *reservation) release(ctx context.Context) error {
	if r == nil {
		return nil
	}
	return fleet.IgnoreStale(r.client.Delete(ctx, r.lease, client.Preconditions{ResourceVersion: &r.lease.ResourceVersion}))
}
