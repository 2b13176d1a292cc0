package controllerlink

import (
	"context"
	"encoding/json"
	"log/slog"
	"math/rand/v2"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
)

const (
	// beatEvery is stretched at random by up to a quarter. A beat that fails is repeated after a sixth of that.
	beatEvery = 90 * time.Second
	// beatLasts lets the cluster be out of reach for two minutes.
	beatLasts = 4 * time.Minute
)

// beat renews the agent's Lease, by which the cluster tells a dead agent from one that has nothing to say.
func (l *Link) beat(ctx context.Context) {
	for warned := false; ; {
		pause := beatEvery
		if c := l.Credential(); c == nil || l.Machine() == nil {
			pause = time.Second
		} else if err := l.renewLease(ctx, c); err != nil {
			if pause = beatEvery / 6; !warned && ctx.Err() == nil && l.api.unreachable() == nil {
				slog.Warn("the heartbeat was not written", "error", err)
				warned = true
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause + rand.N(pause/4)):
		}
	}
}

func (l *Link) renewLease(ctx context.Context, c *Credential) error {
	lease := coordinationv1.Lease{
		TypeMeta: metav1.TypeMeta{APIVersion: coordinationv1.SchemeGroupVersion.String(), Kind: "Lease"},
		ObjectMeta: metav1.ObjectMeta{
			Name: clusterconfig.HeartbeatPrefix + l.opts.Name, Namespace: clusterconfig.MachineNamespace,
			Annotations: map[string]string{clusterconfig.TokenExpiresAnnotation: c.Grant.ExpiresAt.Format(time.RFC3339)},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: v1alpha3.GroupVersion.String(), Kind: "Machine", Name: l.opts.Name, UID: types.UID(c.Grant.MachineUID),
			}},
		},
		Spec: coordinationv1.LeaseSpec{LeaseDurationSeconds: new(int32(beatLasts.Seconds())), RenewTime: new(metav1.NewMicroTime(l.Now()))},
	}
	body, err := json.Marshal(lease)
	if err != nil {
		return err
	}
	return plain(l.api.core.Patch(types.ApplyPatchType).AbsPath("/apis", lease.APIVersion, "namespaces", lease.Namespace, "leases", lease.Name).
		Param("fieldManager", fieldManager).Param("force", "true").Body(body).Timeout(requestTimeout).Do(ctx).Error())
}
