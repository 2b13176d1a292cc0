package phase

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
)

func TestFailureBeforeTheFirstReadyReturnsToJoining(t *testing.T) {
	m := &v1alpha3.Machine{Status: v1alpha3.MachineStatus{
		Identity:   &v1alpha3.IdentityStatus{KeyHash: "sha256:1"},
		Conditions: []metav1.Condition{{Type: v1alpha3.MachineConditionAgentBootstrapped, Status: metav1.ConditionTrue}},
	}}
	for i, step := range []struct {
		healthy metav1.ConditionStatus
		ready   corev1.ConditionStatus
		want    v1alpha3.MachinePhase
	}{
		{"True", "False", v1alpha3.MachinePhaseJoining},
		{"False", "False", v1alpha3.MachinePhaseFailed},
		{"True", "False", v1alpha3.MachinePhaseJoining},
		{"True", "True", v1alpha3.MachinePhaseReady},
		{"False", "True", v1alpha3.MachinePhaseFailed},
		{"True", "False", v1alpha3.MachinePhaseFailed},
	} {
		meta.SetStatusCondition(&m.Status.Conditions, metav1.Condition{
			Type: v1alpha3.MachineConditionNodeHealthy, Status: step.healthy, Message: strings.Repeat("é", 32768),
		})
		n := &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: step.ready}}}}
		status, changed, err := summarise(m, judge(m, n))
		if err != nil || !changed || status.Phase != step.want || len(status.Message) > 8192 {
			t.Fatalf("step %d: got %s with %d bytes of message, changed %v, error %v", i, status.Phase, len(status.Message), changed, err)
		}
		m.Status.Phase, m.Status.Message = status.Phase, status.Message
		for _, c := range status.Conditions {
			meta.SetStatusCondition(&m.Status.Conditions, c)
		}
		if _, changed, _ := summarise(m, judge(m, n)); changed {
			t.Fatalf("step %d: the same facts cause another write", i)
		}
	}
}

func TestUnsupportedNamesOnlyWhatIsIgnored(t *testing.T) {
	got, err := unsupported(&v1alpha3.Machine{Spec: v1alpha3.MachineSpec{
		SSH:        &v1alpha3.SSHSpec{Host: "h"},
		Agent:      &v1alpha3.AgentSpec{Image: "i", URL: "u", LocalDNS: &v1alpha3.LocalDNSSpec{Enabled: true}},
		Host:       &v1alpha3.HostSpec{Image: "i", ProvisioningFormat: v1alpha3.ProvisioningFormatIgnition},
		Provider:   "p",
		Identity:   &v1alpha3.IdentitySpec{AllowKeyFile: true},
		Kubernetes: &v1alpha3.KubernetesSpec{Version: "v1.34.0", RegisterWithTaints: []string{"a=1:NoSchedule", "a=2:NoSchedule"}},
	}})
	const want = `Berth does not act on spec.host.image, spec.provider; spec.kubernetes.registerWithTaints: taint "a=2:NoSchedule" repeats`
	if err != nil || got.Status != metav1.ConditionTrue || !strings.HasPrefix(got.Message, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}
