package api_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/internal/recorded"
	"github.com/berth-project/berth/internal/swtpm"
	"github.com/berth-project/berth/test/lab"
)

// applyPolicy makes a TrustPolicy for the Machines that the returned token creates.
func applyPolicy(t *testing.T, c *lab.ControlPlane, requirements string) (name, token string) {
	t.Helper()
	name = freshName("policy")
	c.Apply(t, fmt.Sprintf("{apiVersion: %s, kind: TrustPolicy, metadata: {name: %s}, spec: {machineSelector: {matchLabels: {policy: %[2]s}}, %s}}",
		v1alpha3.GroupVersion, name, requirements))
	return name, storeToken(t, c, jointoken.Spec{AllowKeyFile: true, Labels: map[string]string{"policy": name}})
}

func awaitAttested(t *testing.T, c *lab.ControlPlane, name string, status metav1.ConditionStatus, says string) {
	t.Helper()
	lab.Await(t, "the condition Attested", func() error {
		found := meta.FindStatusCondition(readMachine(t, c, name).Status.Conditions, v1alpha3.MachineConditionAttested)
		if found == nil || found.Status != status || !strings.Contains(found.Message, says) {
			return fmt.Errorf("it is %+v, want %s with %q", found, status, says)
		}
		return nil
	})
}

func awaitVerdict(t *testing.T, c *lab.ControlPlane, name string, attested, tainted bool) *corev1.Node {
	t.Helper()
	return awaitNode(t, c, name, "the verdict", func(n *corev1.Node) bool {
		return (n.Labels[v1alpha3.LabelAttested] == "true") == attested &&
			slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.ToString() == v1alpha3.TaintUntrusted+":NoSchedule" }) == tainted
	})
}

func TestOnlyATrustedMakersTPMIsVerified(t *testing.T) {
	c := lab.API(t)
	trusted, other := swtpm.NewMaker(t), swtpm.NewMaker(t)
	genuine, foreign := hostOn(t, c, freshName("genuine"), trusted.Make(t)), hostOn(t, c, freshName("foreign"), other.Make(t))
	for h, maker := range map[*wireHost]swtpm.Maker{&genuine: trusted, &foreign: other} {
		var err error
		h.evidence.Certificates.Issuers, err = os.ReadFile(maker.IssuerFile())
		succeed(t, err)
	}
	pluginSays(t, c, []string{"tpm", "trust", "--replace", trusted.RootFile()}, 0, "makers: 1")
	pluginSays(t, c, []string{"tpm", "trust"}, 0, "swtpm-localca-rootca")
	_, token := applyPolicy(t, c, "mode: Enforce, requireVerifiedTPM: true")

	lab.Await(t, "the controller to trust the maker", func() error {
		_, err := genuine.exchange(token, true)
		return err
	})
	if got := wantPin(t, c, genuine, v1alpha3.KeyTypeTPM, v1alpha3.AdmittedByJoinToken).Status.TPM.Certificate; got.State != v1alpha3.CertificateVerified || got.Model != "swtpm" {
		t.Errorf("the certificate is shown as %+v", got)
	}
	awaitAttested(t, c, genuine.name, metav1.ConditionTrue, "passes")

	borrower, damaged, bare := foreign, foreign, foreign
	borrower.evidence, damaged.evidence.Certificates.EK, bare.evidence = genuine.evidence, []byte("junk"), enroll.Evidence{}
	for says, h := range map[string]wireHost{
		"no trusted CA": foreign, "for another key": borrower, "cannot be read": damaged, "holds no certificate": bare,
		"proved no TPM": keyFileHost(t, c, foreign.name),
	} {
		h.isRefused(t, token, enroll.ReasonPolicyFailed, says)
		wantNothingMade(t, c, h)
	}

	// Without a policy, the verdict is only shown.
	foreign.joins(t, openToken(t, c))
	if got := readMachine(t, c, foreign.name).Status.TPM.Certificate; got.State != v1alpha3.CertificateUntrusted {
		t.Errorf("the certificate is shown as %+v", got)
	}
	for _, h := range []wireHost{genuine, foreign} {
		code, args := 0, []string{"tpm", "verify-ek", fileHolding(t, string(h.evidence.Certificates.EK)), "--ca", trusted.IssuerFile()}
		if h.key == foreign.key {
			code = 1
		}
		pluginSays(t, c, args, code, string(h.key))
	}
}

func TestABootIsHeldToItsPolicy(t *testing.T) {
	c, sim := lab.API(t), swtpm.New(t)
	boot := func(loader string, secure bool) []byte {
		return sim.Boot(t, swtpm.Event{PCR: 0, Data: []byte("firmware")}, swtpm.Event{PCR: 4, Data: []byte(loader)}, swtpm.SecureBoot(secure))
	}
	good, policy := boot("good", true), freshName("boot")
	h := hostOn(t, c, freshName("booted"), sim)
	h.evidence.EventLog = good
	c.Apply(t, pluginSays(t, c, []string{"tpm", "replay", fileHolding(t, string(good)), "--policy", policy, "-l", "policy=" + policy, "--pcrs", "0,4"}, 0).Stdout)
	h.joins(t, storeToken(t, c, jointoken.Spec{Labels: map[string]string{"policy": policy}}))
	kubelet := kubeletClient(t, c, h.name)
	register(t, c, kubelet, nodeNamed(h.name))
	if n := awaitVerdict(t, c, h.name, true, false); n.Labels[v1alpha3.LabelPolicyPrefix+policy] != "true" {
		t.Errorf("the labels are %v", n.Labels)
	}

	h.evidence.EventLog = boot("evil", true)
	renews(t, h)
	awaitAttested(t, c, h.name, metav1.ConditionFalse, "PCR 4 (boot loader and kernel)")
	awaitVerdict(t, c, h.name, false, false)
	lab.Await(t, "the policy's counts", func() error {
		var p v1alpha3.TrustPolicy
		succeed(t, c.Client.Get(t.Context(), client.ObjectKey{Name: policy}, &p))
		if p.Status.Passing != 0 || p.Status.Failing != 1 || !slices.Equal(p.Status.FailingMachines, []string{h.name}) {
			return fmt.Errorf("they are %+v", p.Status)
		}
		return nil
	})

	c.Kubectl(t, "patch", "trustpolicy", policy, "--type=merge", "-p", `{"spec": {"mode": "Enforce"}}`)
	h.isRefused(t, "", enroll.ReasonPolicyFailed, "PCR 4")
	awaitVerdict(t, c, h.name, false, true)

	t.Run("the verdict cannot be forged", func(t *testing.T) {
		label := fmt.Sprintf(`{%q: "true"}`, v1alpha3.LabelAttested)
		wantForbidden(t, "the label", kubelet.Patch(t.Context(), nodeNamed(h.name), mergePatch(`{"metadata": {"labels": `+label+`}}`)), "labels")
		wantForbidden(t, "the taint", kubelet.Patch(t.Context(), nodeNamed(h.name), mergePatch(`{"spec": {"taints": null}}`)), "taints")
		editMachine(t, c, h.name, `{"spec": {"kubernetes": {"nodeLabels": `+label+`}}}`)
		editMachine(t, c, h.name, `{"spec": {"kubernetes": {"nodeLabels": {"seen": "yes"}}}}`)
		if n := awaitNode(t, c, h.name, "the edit", func(n *corev1.Node) bool { return n.Labels["seen"] != "" }); n.Labels[v1alpha3.LabelAttested] != "" {
			t.Error("a Machine's spec has set the label")
		}
	})

	h.evidence.EventLog = good
	h.isRefused(t, "", enroll.ReasonPolicyFailed, "does not replay to the sha256 PCRs [4]")
	h.evidence.EventLog = boot("good", false)
	h.isRefused(t, "", enroll.ReasonPolicyFailed, "Secure Boot is off")
	awaitAttested(t, c, h.name, metav1.ConditionFalse, "Secure Boot is off")

	h.evidence.EventLog = boot("good", true)
	renews(t, h)
	awaitVerdict(t, c, h.name, true, false)

	c.Kubectl(t, "delete", "machine", h.name)
	awaitVerdict(t, c, h.name, false, false)
}

func TestAHostCannotDodgeTheTaint(t *testing.T) {
	c, sim := lab.API(t), swtpm.New(t)
	_, token := applyPolicy(t, c, "mode: Enforce, requireSecureBoot: true")
	log := sim.Boot(t, swtpm.SecureBoot(true))
	h := hostOn(t, c, freshName("dodger"), sim)
	h.evidence.EventLog = log
	agent, kubelet := agentClient(t, c, h.joins(t, token)), kubeletClient(t, c, h.name)
	register(t, c, kubelet, nodeNamed(h.name))
	awaitMark(t, c, h)
	awaitVerdict(t, c, h.name, true, false)
	exported := pluginSays(t, c, []string{"export", h.name}, 0).Stdout

	// An honest reset takes the Node away. One that comes back has no mark, and brings a weaker taint of its own.
	succeed(t, applyStatus(t, agent, "berth-agent", h.name, fmt.Sprintf(
		`{conditions: [{type: AgentBootstrapped, status: "False", reason: %s, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}]}`, v1alpha3.ReasonReset)))
	awaitGone(t, c, nodeNamed(h.name))
	n := nodeNamed(h.name)
	n.Spec.Taints = []corev1.Taint{{Key: v1alpha3.TaintUntrusted, Effect: corev1.TaintEffectPreferNoSchedule}}
	register(t, c, kubelet, n)
	awaitVerdict(t, c, h.name, false, true)

	h.joins(t, "")
	awaitMark(t, c, h)
	awaitVerdict(t, c, h.name, true, false)
	c.Kubectl(t, "delete", "machine", h.name)
	c.Apply(t, exported)
	awaitVerdict(t, c, h.name, false, true)
	h.joins(t, "")
	awaitVerdict(t, c, h.name, true, false)
}

func TestDeletingAPolicyLiftsItsVerdict(t *testing.T) {
	c := lab.API(t)
	policy, token := applyPolicy(t, c, "requireSecureBoot: true")
	h := keyFileHost(t, c, freshName("audited"))
	h.joins(t, token)
	register(t, c, kubeletClient(t, c, h.name), nodeNamed(h.name))
	c.Kubectl(t, "patch", "trustpolicy", policy, "--type=merge", "-p", `{"spec": {"mode": "Enforce"}}`)
	awaitVerdict(t, c, h.name, false, true)
	awaitAttested(t, c, h.name, metav1.ConditionFalse, "proved no TPM")
	c.Kubectl(t, "delete", "trustpolicy", policy)
	awaitVerdict(t, c, h.name, false, false)
	lab.Await(t, "the condition to go", func() error {
		if meta.FindStatusCondition(readMachine(t, c, h.name).Status.Conditions, v1alpha3.MachineConditionAttested) != nil {
			return errors.New("it is still there")
		}
		return nil
	})
}

func TestTPMCommandsOnRecordedData(t *testing.T) {
	c, dir := lab.API(t), recorded.Dir(t, "tpm")
	pluginSays(t, c, []string{"tpm", "verify-ek", dir + "/ek/stmicro/ek-rsa-padded.der", "--ca", dir + "/ca-bundle/tpm-intermediate-ca-certificates.pem"}, 0, "STM", "Verified by")
	log := dir + "/eventlog/go-tpm-tools/debian-10.bin"
	pluginSays(t, c, []string{"tpm", "replay", log}, 0, "Secure Boot: Enabled", "9e6c57e850f371c2a7fe02bca552149363952318")
	logs, _ := filepath.Glob(dir + "/eventlog/*/*.pcrs.json")
	for _, name := range logs {
		var got struct{ PCRs map[string]map[int]string }
		var want map[string]map[int]string
		text, err := os.ReadFile(name)
		printed := pluginSays(t, c, []string{"tpm", "replay", strings.TrimSuffix(name, "pcrs.json") + "bin", "-o", "json"}, 0).Stdout
		succeed(t, errors.Join(err, json.Unmarshal(text, &want), json.Unmarshal([]byte(printed), &got)))
		for bank, values := range want {
			for index, value := range values {
				if got.PCRs[bank][index] != value {
					t.Errorf("%s: %s PCR %d is %q, want %s", name, bank, index, got.PCRs[bank][index], value)
				}
			}
		}
	}
	pluginSays(t, c, []string{"tpm", "replay", log, "--bank", "sha256"}, 1, "only [sha1]")
	pluginSays(t, c, []string{"tpm", "replay", dir + "/ek/stmicro/ek-ecc.der"}, 1, "cannot be read")
	policy := pluginSays(t, c, []string{"tpm", "replay", log, "--policy", "debian"}, 0, "allowSHA1: true").Stdout
	succeed(t, c.TryKubectl(policy, "apply", "--dry-run=server", "-f", "-").Err())
}
