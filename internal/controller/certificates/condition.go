package certificates

import (
	"context"
	"sync"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
)

// servingCondition shows on a Machine that its kubelet has no serving certificate. Its Node stays Ready, so nothing
// else would tell why logs and exec fail.
type servingCondition struct {
	client client.Client
	live   client.Reader
	// approved holds, by Machine name, when the request that was last approved was made.
	approved sync.Map
}

// update records a denial, or an approval if no is nil.
func (s *servingCondition) update(ctx context.Context, csr *certv1.CertificateSigningRequest, m *v1alpha3.Machine, no *denial) error {
	if m == nil || csr.Spec.SignerName != certv1.KubeletServingSignerName {
		return nil
	}
	if no == nil {
		s.approved.Store(m.Name, csr.CreationTimestamp.Time)
	} else if s.overtaken(csr, m) && no.mayPass {
		return nil
	}
	return client.IgnoreNotFound(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		var current v1alpha3.Machine // The cache may not hold the last answer yet.
		if err := s.live.Get(ctx, client.ObjectKeyFromObject(m), &current); err != nil {
			return err
		}
		var status v1alpha3.MachineStatus
		if old := meta.FindStatusCondition(current.Status.Conditions, v1alpha3.MachineConditionServingCertificateDenied); old != nil {
			status.Conditions = []metav1.Condition{*old}
		}
		changed := len(status.Conditions) > 0
		if no == nil {
			status.Conditions = nil
		} else {
			changed = meta.SetStatusCondition(&status.Conditions, metav1.Condition{
				Type: v1alpha3.MachineConditionServingCertificateDenied, Status: metav1.ConditionTrue, Reason: "Denied",
				Message: "`kubectl logs` and `exec` need the kubelet's serving certificate: " + no.cause, ObservedGeneration: current.Generation,
			})
		}
		if !changed {
			return nil
		}
		return fleet.ApplyStatus(ctx, s.client, &current, "certificates", status)
	}))
}

// overtaken reports whether the kubelet has since made a request that was approved, as it does when its address changes.
func (s *servingCondition) overtaken(csr *certv1.CertificateSigningRequest, m *v1alpha3.Machine) bool {
	stored, _ := s.approved.Load(m.Name)
	made, known := stored.(time.Time)
	return known && !made.Before(csr.CreationTimestamp.Time)
}
