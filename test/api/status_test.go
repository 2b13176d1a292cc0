package api_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/test/lab"
)

func awaitPhase(t *testing.T, c *lab.ControlPlane, name string, phase v1alpha3.MachinePhase, says string) (m *v1alpha3.Machine) {
	t.Helper()
	lab.Await(t, fmt.Sprintf("%s with %q", phase, says), func() error {
		if m = readMachine(t, c, name); m.Status.Phase != phase || !strings.Contains(m.Status.Message, says) {
			return fmt.Errorf("%s: %s", m.Status.Phase, m.Status.Message)
		}
		return nil
	})
	if meta.IsStatusConditionTrue(m.Status.Conditions, v1alpha3.MachineConditionReady) != (phase == v1alpha3.MachinePhaseReady) ||
		meta.IsStatusConditionTrue(m.Status.Conditions, v1alpha3.MachineConditionProvisioning) != (phase == v1alpha3.MachinePhaseProvisioning) {
		t.Errorf("%s has the conditions %+v", phase, m.Status.Conditions)
	}
	return m
}

func awaitUnsupported(t *testing.T, c *lab.ControlPlane, name string, status metav1.ConditionStatus, says string) {
	t.Helper()
	lab.Await(t, "Unsupported to say "+says, func() error {
		got := meta.FindStatusCondition(readMachine(t, c, name).Status.Conditions, v1alpha3.MachineConditionUnsupported)
		if got == nil || got.Status != status || !strings.Contains(got.Message, says) {
			return fmt.Errorf("it is %+v", got)
		}
		return nil
	})
}

func TestPhaseFollowsTheHost(t *testing.T) {
	c := lab.API(t)
	h := keyFileHost(t, c, freshName("phase"))
	declareMachine(t, c, h.name, `{providerID: x, agent: {image: node, version: v1}}`)
	awaitPhase(t, c, h.name, v1alpha3.MachinePhasePending, "berth join")

	agent := agentClient(t, c, h.joins(t, storeToken(t, c, jointoken.Spec{Machine: h.name, AllowKeyFile: true})))
	kubelet := kubeletClient(t, c, h.name)
	agentSays := func(conditions ...string) {
		succeed(t, applyStatus(t, agent, "berth-agent", h.name, "{conditions: ["+strings.Join(conditions, ",")+"]}"))
	}
	nodeIs := func(status corev1.ConditionStatus, message string) {
		succeed(t, kubelet.Status().Patch(t.Context(), nodeNamed(h.name),
			mergePatch(fmt.Sprintf(`{"status":{"conditions":[{"type":"Ready","status":%q,"message":%q}]}}`, status, message))))
	}
	bootstrapped := conditionYAML("AgentBootstrapped", "True", "Succeeded", "")

	awaitPhase(t, c, h.name, v1alpha3.MachinePhaseProvisioning, "enrolled")
	agentSays(conditionYAML("AgentBootstrapped", "False", "ImageNotFound", "no such image"))
	awaitPhase(t, c, h.name, v1alpha3.MachinePhaseFailed, "no such image")
	agentSays(conditionYAML("AgentBootstrapped", "False", "Running", "unpacking"))
	awaitPhase(t, c, h.name, v1alpha3.MachinePhaseProvisioning, "unpacking")

	register(t, c, kubelet, nodeNamed(h.name))
	nodeIs(corev1.ConditionFalse, "cni plugin not initialized")
	agentSays(bootstrapped)
	awaitPhase(t, c, h.name, v1alpha3.MachinePhaseJoining, "cni plugin not initialized")
	nodeIs(corev1.ConditionTrue, "")
	awaitPhase(t, c, h.name, v1alpha3.MachinePhaseReady, "")

	awaitUnsupported(t, c, h.name, metav1.ConditionTrue, "does not act on spec.providerID")
	editMachine(t, c, h.name, `{"spec":{"providerID":null}}`)
	awaitUnsupported(t, c, h.name, metav1.ConditionFalse, "")
	m := readMachine(t, c, h.name)
	if got := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionProvisioned); got.Status != metav1.ConditionTrue || got.ObservedGeneration != 1 {
		t.Errorf("Provisioned is %+v, want True for generation 1", got)
	}

	nodeIs(corev1.ConditionFalse, "runtime is down")
	awaitPhase(t, c, h.name, v1alpha3.MachinePhaseFailed, "runtime is down")
	nodeIs(corev1.ConditionUnknown, "")
	awaitPhase(t, c, h.name, v1alpha3.MachinePhaseFailed, "silent")
	agentSays(bootstrapped, conditionYAML("NodeHealthy", "False", "DiskFull", "the disk is full"))
	awaitPhase(t, c, h.name, v1alpha3.MachinePhaseFailed, "the disk is full")
	agentSays(bootstrapped)
	nodeIs(corev1.ConditionTrue, "")
	awaitPhase(t, c, h.name, v1alpha3.MachinePhaseReady, "")
	succeed(t, c.Client.Delete(t.Context(), nodeNamed(h.name)))
	awaitPhase(t, c, h.name, v1alpha3.MachinePhaseFailed, "was deleted")
}

func TestLabelsAndTaintsFollowTheSpec(t *testing.T) {
	c := lab.API(t)
	const worker = "node-role.kubernetes.io/worker"
	a := newMember(t, c, "labels", jointoken.Spec{
		Site: "shop", NodeLabels: map[string]string{worker: "", "gpu": "yes"}, Taints: []string{"startup:NoSchedule", "team=a:NoSchedule"},
	})
	taint := func(key, value string) corev1.Taint {
		return corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffectNoSchedule}
	}
	n := nodeNamed(a.name)
	n.Labels = map[string]string{"gpu": "yes", "theirs": "kept"}
	n.Annotations = map[string]string{"theirs": "kept"}
	n.Spec = corev1.NodeSpec{ProviderID: "kept", Taints: []corev1.Taint{taint("startup", ""), taint("team", "a"), taint("theirs", "")}}
	register(t, c, a.kubelet, n)
	awaitNode(t, c, a.name, "the labels that a kubelet may not set", func(n *corev1.Node) bool {
		return metav1.HasLabel(n.ObjectMeta, worker) && n.Labels[v1alpha3.MachineSiteLabelKey] == "shop"
	})

	forged := mergePatch(`{"metadata":{"annotations":{"` + fleet.AnnotationPrefix + `applied-taints":"theirs:NoSchedule"}}}`)
	wantForbidden(t, "forging", a.kubelet.Patch(t.Context(), nodeNamed(a.name), forged), "berth-controller keeps")
	wantForbidden(t, "forging by status", a.kubelet.Status().Patch(t.Context(), nodeNamed(a.name), forged), "berth-controller keeps")

	succeed(t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		succeed(t, c.Client.Get(t.Context(), client.ObjectKeyFromObject(n), n))
		n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == "startup" })
		return c.Client.Update(t.Context(), n)
	}))
	editMachine(t, c, a.name, `{"metadata":{"labels":null},"spec":{"kubernetes":{
		"nodeLabels":{"gpu":null,"new":"1","bad key":"x"},"registerWithTaints":["startup:NoSchedule","team=b:NoSchedule","typo:Never"]}}}`)
	n = awaitNode(t, c, a.name, "the edit", func(n *corev1.Node) bool { return n.Labels["new"] == "1" })

	taints := slices.DeleteFunc(n.Spec.Taints, func(t corev1.Taint) bool { return strings.HasPrefix(t.Key, "node.kubernetes.io/") })
	if diff := cmp.Diff(map[string]string{worker: "", "new": "1", "theirs": "kept"}, n.Labels) +
		cmp.Diff([]corev1.Taint{taint("theirs", ""), taint("team", "b")}, taints); diff != "" {
		t.Error(diff)
	}
	if n.Annotations["theirs"] != "kept" || n.Spec.ProviderID != "kept" {
		t.Errorf("the Node lost what the controller does not cache: %+v", n)
	}
	awaitUnsupported(t, c, a.name, metav1.ConditionTrue, `"bad key"`)
	awaitUnsupported(t, c, a.name, metav1.ConditionTrue, `"typo:Never"`)
}
