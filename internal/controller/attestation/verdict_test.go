package attestation

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
)

func TestAHostThatStopsRenewingLosesItsVerdict(t *testing.T) {
	proved := metav1.Now()
	m := &v1alpha3.Machine{Status: v1alpha3.MachineStatus{
		Identity: &v1alpha3.IdentityStatus{KeyType: v1alpha3.KeyTypeTPM, KeyHash: "key"},
		TPM:      &v1alpha3.TPMStatus{Certificate: &v1alpha3.EKCertificate{State: v1alpha3.CertificateVerified}, Boot: &v1alpha3.BootStatus{}, AttestedAt: &proved},
	}}
	policies := []v1alpha3.TrustPolicy{{Spec: v1alpha3.TrustPolicySpec{Mode: v1alpha3.TrustModeEnforce, RequireVerifiedTPM: true}}}
	if v := judge(policies, m, proved.Add(shelfLife-time.Second)); v.untrusted || len(v.passed) != 1 || v.condition.Status != metav1.ConditionTrue {
		t.Errorf("with fresh evidence: %+v, %v", v, v.condition)
	}
	if v := judge(policies, m, proved.Add(shelfLife)); !v.untrusted || len(v.passed) != 0 || v.condition.Status != metav1.ConditionUnknown {
		t.Errorf("with stale evidence: %+v, %v", v, v.condition)
	}
}
