package enrolment

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
)

// queue keeps a JoinRequest for each host that nothing admits. Anyone who can reach the controller can make a key, so
// all that this stores is bounded, and none of it is believed but the key.
type queue struct {
	client client.Client
	// adding makes this replica count and add in one step.
	adding sync.Mutex
}

const otherWaysIn = "join with a token from `kubectl berth token create`, or list a TPM's key in the Machine's spec.identity.ekHash"

// admitByApproval returns nil if an operator has approved this key for this Machine, and otherwise has the host wait.
func (s *server) admitByApproval(ctx context.Context, a *attempt, adm *admission, said enroll.Hardware) error {
	host := adm.host
	request := &v1alpha3.JoinRequest{}
	if err := s.live.Get(ctx, client.ObjectKey{Name: host.key().Fingerprint()}, request); client.IgnoreNotFound(err) != nil {
		return err
	}
	asks := v1alpha3.JoinRequestSpec{MachineName: host.name, KeyType: host.keyType, KeyHash: string(host.key()), Approved: request.Spec.Approved}
	if request.Spec == asks && asks.Approved {
		if adm.by = v1alpha3.AdmittedByApproval; adm.machine == nil {
			return refuse(enroll.ReasonAwaitingApproval, "this host is approved, but Machine %s does not exist; "+
				"`kubectl berth approve %s` creates it", host.name, request.Name)
		}
		return nil
	}
	settings, err := fleet.Settings(ctx, s.client)
	if err != nil {
		return err
	}
	if settings.NoApprovalQueue {
		return refuse(enroll.ReasonNotAdmitted, "no Machine %s knows this host's key, %s; %s", host.name, host.key(), otherWaysIn)
	}
	status, err := s.queue.describe(ctx, a, adm, said)
	if err != nil {
		return err
	}
	switch {
	case request.Name == "":
		err = s.queue.add(ctx, asks, status)
	case request.Spec != asks:
		// The host has taken another name, for which no approval was meant.
		asks.Approved = false
		if err = s.client.Delete(ctx, request, client.Preconditions{UID: &request.UID}); client.IgnoreNotFound(err) == nil {
			err = s.queue.add(ctx, asks, status)
		}
	default:
		err = s.queue.refresh(ctx, request, status)
	}
	if err != nil {
		return err
	}
	return refuse(enroll.ReasonAwaitingApproval, "this host waits for approval as Machine %s, with the fingerprint %s; "+
		"in the cluster, run `kubectl berth approve %[2]s`", host.name, host.key().Fingerprint())
}

func (q *queue) describe(ctx context.Context, a *attempt, adm *admission, said enroll.Hardware) (v1alpha3.JoinRequestStatus, error) {
	status := v1alpha3.JoinRequestStatus{SerialNumber: shown(said.SerialNumber, 64), Address: network(a.source), LastSeenAt: metav1.Now()}
	for _, text := range said.MACs[:min(len(said.MACs), maxMACs)] {
		if mac, err := net.ParseMAC(text); err == nil {
			status.MACs = append(status.MACs, mac.String())
		}
	}
	if adm.evidence != nil {
		status.Certificate = adm.evidence.Certificate
	}
	var n corev1.Node
	nodeName := adm.host.name
	if adm.machine != nil {
		nodeName = fleet.NodeName(adm.machine)
	}
	err := q.client.Get(ctx, client.ObjectKey{Name: nodeName}, &n)
	// A Machine that has its node name but no pin has not lost the key: an operator has made it forget.
	forgotten := adm.machine != nil && fleet.OwnsNode(adm.machine)
	status.Known = n.Annotations[v1alpha3.AnnotationKeyHash] == string(adm.host.key()) && !forgotten
	return status, client.IgnoreNotFound(err)
}

// refresh writes seldom, whatever a host says: only the controller's own findings are worth a write at once.
func (q *queue) refresh(ctx context.Context, request *v1alpha3.JoinRequest, status v1alpha3.JoinRequestStatus) error {
	verified := func(s v1alpha3.JoinRequestStatus) bool {
		return s.Certificate != nil && s.Certificate.State == v1alpha3.CertificateVerified
	}
	before := request.Status
	if time.Since(before.LastSeenAt.Time).Abs() < noteEvery && before.Known == status.Known && (verified(before) || !verified(status)) {
		return nil
	}
	status.Address = before.Address
	request.Status = status
	return fleet.IgnoreStale(q.client.Update(ctx, request))
}

func (q *queue) add(ctx context.Context, spec v1alpha3.JoinRequestSpec, status v1alpha3.JoinRequestStatus) error {
	// There are no more known hosts than Nodes, and strangers must not crowd them out.
	if !status.Known {
		// Waiting for a turn would hold a place that renewals need.
		if !q.adding.TryLock() {
			return refuse(enroll.ReasonRateLimited, "other hosts are just now being queued for approval; try again shortly")
		}
		defer q.adding.Unlock()
		if err := q.checkRoom(ctx, status.Address); err != nil {
			return err
		}
	}
	request := &v1alpha3.JoinRequest{ObjectMeta: metav1.ObjectMeta{Name: enroll.Hash(spec.KeyHash).Fingerprint()}, Spec: spec, Status: status}
	if err := q.client.Create(ctx, request); err != nil {
		return fmt.Errorf("queue the host for approval: %w", err)
	}
	// The next count must see this one. If the cache is that far behind, the pause bounds the excess instead.
	_ = wait.PollUntilContextTimeout(ctx, 2*time.Millisecond, 2*time.Second, true, func(ctx context.Context) (bool, error) {
		return q.client.Get(ctx, client.ObjectKeyFromObject(request), &v1alpha3.JoinRequest{}) == nil, nil
	})
	return nil
}

func (q *queue) checkRoom(ctx context.Context, address string) error {
	var all v1alpha3.JoinRequestList
	if err := q.client.List(ctx, &all, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	var strangers, neighbours int
	for i := range all.Items {
		if status := &all.Items[i].Status; !status.Known {
			if strangers++; status.Address == address {
				neighbours++
			}
		}
	}
	if strangers >= maxWaiting || neighbours >= maxSourceWaiting {
		return refuse(enroll.ReasonRateLimited, "the queue for approval is full (%d hosts, or %d from one address); "+
			"approve or delete some of `kubectl get joinrequests`, or %s", maxWaiting, maxSourceWaiting, otherWaysIn)
	}
	return nil
}

// leave deletes the request of a key that is pinned now, so that its approval is used once.
func (q *queue) leave(ctx context.Context, host proven, approved bool) error {
	request := &v1alpha3.JoinRequest{ObjectMeta: metav1.ObjectMeta{Name: host.key().Fingerprint()}}
	if !approved {
		if err := q.client.Get(ctx, client.ObjectKeyFromObject(request), request); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	return client.IgnoreNotFound(q.client.Delete(ctx, request))
}
