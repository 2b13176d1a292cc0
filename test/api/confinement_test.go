package api_test

import (
	"fmt"
	"strings"
	"testing"

	authnv1 "k8s.io/api/authentication/v1"
	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/test/lab"
)

// wantForbidden also checks the cause, since a policy that fails to evaluate denies as well.
func wantForbidden(t *testing.T, what string, err error, says string) {
	t.Helper()
	if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), says) {
		t.Errorf("%s: got %v, want it forbidden with %q", what, err, says)
	}
}

func TestAgentWritesOnlyWhatItObserves(t *testing.T) {
	c := lab.API(t)
	a, b := newMember(t, c, "a", jointoken.Spec{}), newMember(t, c, "b", jointoken.Spec{})
	own := `{agent: {version: v1}, configuration: {name: x}, observedProvisioningFormat: Ignition, conditions: [` +
		conditionYAML("AgentBootstrapped", "False", "Running", "") + "," + conditionYAML("NodeHealthy", "True", "Healthy", "") + `]}`
	succeed(t, applyStatus(t, a.agent, "berth-agent", a.name, own))
	succeed(t, applyStatus(t, a.agent, "berth-agent", a.name, `{agent: {version: v2}}`))
	awaitPhase(t, c, a.name, v1alpha3.MachinePhaseProvisioning, "first report")

	wantForbidden(t, "B's status", applyStatus(t, a.agent, "berth-agent", b.name, own), "its own Machine")
	wantForbidden(t, "the controller's name", applyStatus(t, a.agent, "berth-controller-other", a.name, own), "field manager")
	for _, kind := range []string{"Ready", "Provisioned", "SomethingNew"} {
		status := "{conditions: [" + conditionYAML(kind, "True", "Claimed", "") + "]}"
		wantForbidden(t, kind, applyStatus(t, a.agent, "berth-agent", a.name, status), "only the conditions")
	}
	for status, says := range map[string]string{
		`{"identity":{"keyHash":"` + string(b.key) + `"}}`: "may change only",
		`{"identity":null}`:                       "may change only",
		`{"bootstrap":{"nodeName":"other"}}`:      "may change only",
		`{"tpm":{"ekPublicKey":"x"}}`:             "may change only",
		`{"redfish":{"certFingerprint":"other"}}`: "may change only",
		`{"phase":"Ready"}`:                       "may change only",
		`null`:                                    "may change only",
		`{"conditions":null}`:                     "only the conditions",
	} {
		wantForbidden(t, status, a.agent.Status().Patch(t.Context(), machineNamed(a.name), mergePatch(`{"status":`+status+`}`)), says)
	}

	// The status route must not carry anything else along.
	succeed(t, a.agent.Status().Patch(t.Context(), machineNamed(a.name),
		mergePatch(`{"metadata":{"labels":{"x":"y"},"managedFields":[{}]},"spec":{"providerID":"x"}}`)))
	if m := readMachine(t, c, a.name); len(m.Labels) > 0 || m.Spec.ProviderID != "" || len(m.ManagedFields) < 3 {
		t.Errorf("a status write changed more than status: %+v", m)
	}
}

func TestAgentReachesNothingElse(t *testing.T) {
	c, ctx := lab.API(t), t.Context()
	a := newMember(t, c, "a", jointoken.Spec{})
	succeed(t, a.agent.Get(ctx, fleet.SystemObject(clusterconfig.ConfigMap), &corev1.ConfigMap{}))
	succeed(t, a.agent.List(ctx, &v1alpha3.SiteList{}))
	for what, err := range map[string]error{
		"edit its spec":       a.agent.Patch(ctx, machineNamed(a.name), mergePatch(`{"spec":{"providerID":"x"}}`)),
		"create a Machine":    a.agent.Create(ctx, machineNamed("new")),
		"delete its Machine":  a.agent.Delete(ctx, machineNamed(a.name)),
		"read the CA":         a.agent.Get(ctx, fleet.SystemObject(clusterconfig.CAName), &corev1.Secret{}),
		"list Secrets":        a.agent.List(ctx, &corev1.SecretList{}, client.InNamespace(clusterconfig.MachineNamespace)),
		"list credentials":    a.agent.List(ctx, &v1alpha3.MachineOperationCredentialList{}),
		"create a Node":       a.agent.Create(ctx, nodeNamed(a.name)),
		"mint itself a token": a.agent.SubResource("token").Create(ctx, fleet.Account(machineNamed(a.name)), &authnv1.TokenRequest{}),
	} {
		wantForbidden(t, what, err, "cannot")
	}
	for _, signer := range []string{certv1.KubeAPIServerClientSignerName, certv1.KubeletServingSignerName} {
		csr := clientRequest(t, a.name)
		csr.Spec.SignerName = signer
		wantForbidden(t, signer, a.agent.Create(ctx, csr), "only a kubelet's client certificate")
	}
}

func TestAgentReportsOnlyItsOwnInHostOperations(t *testing.T) {
	c := lab.API(t)
	a := newMember(t, c, "a", jointoken.Spec{})
	report := func(spec v1alpha3.MachineOperationSpec) error {
		op := &v1alpha3.MachineOperation{ObjectMeta: metav1.ObjectMeta{GenerateName: "op-"}, Spec: spec}
		succeed(t, c.Client.Create(t.Context(), op))
		defer func() { succeed(t, c.Client.Delete(t.Context(), op)) }()
		return a.agent.Status().Patch(t.Context(), op, mergePatch(`{"status":{"phase":"InProgress"}}`))
	}
	for _, kind := range []v1alpha3.OperationKind{"NodeReboot", "HostSoftReboot", "AgentUpgrade", "AgentReset", "NodeRepave"} {
		succeed(t, report(v1alpha3.MachineOperationSpec{MachineRef: a.name, OperationKind: kind}))
	}
	for _, spec := range []v1alpha3.MachineOperationSpec{
		{MachineRef: a.name, OperationKind: "HostPowerOff"},
		{MachineRef: "other", OperationKind: "NodeReboot"},
		{MachineSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"a": "b"}}, OperationKind: "NodeReboot"},
	} {
		wantForbidden(t, fmt.Sprint(spec), report(spec), "in-host operations")
	}
}

func TestAJoinTokenIsWorthlessAgainstTheAPIServer(t *testing.T) {
	c := lab.API(t)
	config := rest.AnonymousClientConfig(c.Config)
	config.BearerToken = openToken(t, c)
	if err := clientFor(t, c, config).Create(t.Context(), &authnv1.SelfSubjectReview{}); !apierrors.IsUnauthorized(err) {
		t.Errorf("got %v, want it unknown to the API server", err)
	}
}

func TestControllerHoldsNoMoreThanItNeeds(t *testing.T) {
	c, ctx := lab.API(t), t.Context()
	config, err := clientcmd.BuildConfigFromFlags("", c.ControllerKubeconfig)
	succeed(t, err)
	controller := clientFor(t, c, config)
	for what, err := range map[string]error{
		"read others' Secrets": controller.List(ctx, &corev1.SecretList{}, client.InNamespace("kube-system")),
		"read BMC passwords":   controller.Get(ctx, client.ObjectKey{Namespace: clusterconfig.MetalNamespace, Name: "any"}, &corev1.Secret{}),
		"edit a spec":          controller.Patch(ctx, machineNamed("any"), mergePatch(`{}`)),
		"delete a Machine":     controller.Delete(ctx, machineNamed("any")),
		"lift a revocation":    controller.Delete(ctx, &v1alpha3.RevokedKey{ObjectMeta: metav1.ObjectMeta{Name: "any"}}),
		"edit a policy":        controller.Patch(ctx, &v1alpha3.TrustPolicy{ObjectMeta: metav1.ObjectMeta{Name: "any"}}, mergePatch(`{}`)),
		"list pods":            controller.List(ctx, &corev1.PodList{}),
	} {
		wantForbidden(t, what, err, "cannot")
	}
}
