package api_test

import (
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/test/lab"
)

func wantPin(t *testing.T, c *lab.ControlPlane, h wireHost, kind v1alpha3.KeyType, by v1alpha3.Admission) *v1alpha3.Machine {
	t.Helper()
	m := readMachine(t, c, h.name)
	if pin := m.Status.Identity; pin == nil || pin.KeyHash != string(h.key) || pin.KeyType != kind || pin.AdmittedBy != by {
		t.Fatalf("the pin is %+v, want the %s key %s by %s", pin, kind, h.key, by)
	}
	return m
}

func wantNothingMade(t *testing.T, c *lab.ControlPlane, h wireHost) {
	t.Helper()
	succeed(t, isGone(t, c, machineNamed(h.name)))
	succeed(t, isGone(t, c, fleet.Account(machineNamed(h.name))))
	succeed(t, isGone(t, c, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Namespace: clusterconfig.MachineNamespace, Name: strings.Replace(string(h.key), ":", "-", 1),
	}}))
}

func TestJoinTokenCreatesAndPinsAMachine(t *testing.T) {
	c := lab.API(t)
	h := tpmHost(t, c, freshName("first"))
	token := c.Token(t, "--label", "rack=7", "--node-label", "gpu=yes", "--taint", "gpu:NoSchedule", "--site", "shop")
	g := h.joins(t, token.Token)

	m := wantPin(t, c, h, v1alpha3.KeyTypeTPM, v1alpha3.AdmittedByJoinToken)
	if diff := cmp.Diff(map[string]string{"rack": "7", v1alpha3.MachineSiteLabelKey: "shop"}, m.Labels) + cmp.Diff(&v1alpha3.KubernetesSpec{
		NodeLabels: map[string]string{"gpu": "yes"}, RegisterWithTaints: []string{"gpu:NoSchedule"},
	}, m.Spec.Kubernetes); diff != "" {
		t.Error(diff)
	}
	if ek, _ := pem.Decode([]byte(m.Status.TPM.EKPublicKey)); enroll.HashKey(ek.Bytes) != h.key {
		t.Error("status.tpm.ekPublicKey is not the host's EK")
	}
	if g.MachineUID != string(m.UID) || g.NodeName != h.name || g.Controller.URL != c.Endpoint ||
		!strings.Contains(g.ClientCA, "CERTIFICATE") || g.ExpiresAt.Sub(g.IssuedAt).Round(time.Minute) != 24*time.Hour {
		t.Errorf("unexpected grant: %+v", g)
	}
	awaitEvent(t, c, h.name, "Enrolled")

	h.joins(t, token.Token)
	wantUses(t, c, token.Token, 1)

	before := readMachine(t, c, h.name).Status.Bootstrap
	renewed, err := h.exchange("", false)
	succeed(t, err)
	succeed(t, agentClient(t, c, renewed).Get(t.Context(), client.ObjectKeyFromObject(m), m))
	if diff := cmp.Diff(before, m.Status.Bootstrap); diff != "" {
		t.Errorf("a renewal changed status.bootstrap: %s", diff)
	}

	tpmHost(t, c, h.name).isRefused(t, storeToken(t, c, jointoken.Spec{Machine: h.name}), enroll.ReasonKeyMismatch, "pinned to another key")
	keyFileHost(t, c, h.name).isRefused(t, openToken(t, c), enroll.ReasonKeyFileNotAllowed, "bound to a TPM")
	h.named(freshName("alias")).isRefused(t, openToken(t, c), enroll.ReasonKeyMismatch, "pinned to Machine "+h.name)
	awaitEvent(t, c, h.name, string(enroll.ReasonKeyMismatch))
	wantPin(t, c, h, v1alpha3.KeyTypeTPM, v1alpha3.AdmittedByJoinToken)
}

func TestListedTPMNeedsNoTokenAndExcludesOthers(t *testing.T) {
	c := lab.API(t)
	h := tpmHost(t, c, freshName("listed"))
	digits := strings.TrimPrefix(string(h.key), "sha256:")
	declareMachine(t, c, h.name, fmt.Sprintf(`{identity: {ekHash: "sha256:%s", allowKeyFile: true}}`, strings.ToUpper(digits)))
	token := storeToken(t, c, jointoken.Spec{Machine: h.name, AllowKeyFile: true})

	tpmHost(t, c, h.name).isRefused(t, token, enroll.ReasonKeyMismatch, "spec.identity.ekHash")
	keyFileHost(t, c, h.name).isRefused(t, token, enroll.ReasonKeyFileNotAllowed, "bound to a TPM")
	h.joins(t, "")
	wantPin(t, c, h, v1alpha3.KeyTypeTPM, v1alpha3.AdmittedByListing)
	wantUses(t, c, token, 0)
}

func TestOnlyANamedTokenAdmitsToAnExistingMachine(t *testing.T) {
	c := lab.API(t)
	h := keyFileHost(t, c, freshName("named"))
	declareMachine(t, c, h.name, `{identity: {allowKeyFile: true}}`)

	h.isRefused(t, openToken(t, c), enroll.ReasonNameTaken, "--machine "+h.name)
	h.joins(t, storeToken(t, c, jointoken.Spec{Machine: h.name}))
	if m := wantPin(t, c, h, v1alpha3.KeyTypeKeyFile, v1alpha3.AdmittedByJoinToken); m.Status.TPM != nil {
		t.Errorf("a key file gave status.tpm %+v", m.Status.TPM)
	}
}

func TestKubeadmTokenWorksOnlyThroughItsReference(t *testing.T) {
	c := lab.API(t)
	id, secret := strings.ToLower(rand.Text()[:6]), strings.ToLower(rand.Text()[:16])
	succeed(t, c.Client.Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "bootstrap-token-" + id}, Type: corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{"token-id": id, "token-secret": secret, "usage-bootstrap-authentication": "true"},
	}))
	h, token := tpmHost(t, c, freshName("kubeadm")), id+"."+secret

	h.isRefused(t, token, enroll.ReasonTokenInvalid, "bootstrapTokenRef")
	declareMachine(t, c, h.name, `{kubernetes: {bootstrapTokenRef: {name: bootstrap-token-`+id+`}}}`)
	h.isRefused(t, id+".0000000000000000", enroll.ReasonTokenInvalid, "does not accept")
	keyFileHost(t, c, h.name).isRefused(t, token, enroll.ReasonKeyFileNotAllowed, "allowKeyFile")
	h.joins(t, token)
	wantPin(t, c, h, v1alpha3.KeyTypeTPM, v1alpha3.AdmittedByBootstrapToken)
}

func TestRefusedJoinNamesItsCauseAndChangesNothing(t *testing.T) {
	c := lab.API(t)
	h := keyFileHost(t, c, freshName("refused"))
	open, spent := openToken(t, c), storeToken(t, c, jointoken.Spec{Uses: 1, AllowKeyFile: true})
	keyFileHost(t, c, freshName("spender")).joins(t, spent)
	foreign, wanted := freshName("foreign"), freshName("wanted")
	register(t, c, c.Client, nodeNamed(foreign))
	claimant := freshName("claimant")
	declareMachine(t, c, claimant, `{kubernetes: {nodeRef: {name: `+wanted+`}}}`)
	awaitPhase(t, c, claimant, v1alpha3.MachinePhasePending, "")

	for title, tc := range map[string]struct {
		name, token string
		reason      enroll.Reason
		says        string
	}{
		"not a token":    {h.name, "hunter2", enroll.ReasonTokenInvalid, "not a join token"},
		"unknown token":  {h.name, enroll.NewToken().Reveal(), enroll.ReasonTokenInvalid, "unknown"},
		"wrong secret":   {h.name, open[:len(open)-26] + strings.Repeat("a", 26), enroll.ReasonTokenInvalid, "unknown"},
		"expired":        {h.name, storeToken(t, c, jointoken.Spec{ExpiresAt: time.Now().Add(-7 * 24 * time.Hour)}), enroll.ReasonTokenExpired, "expired at"},
		"used up":        {h.name, spent, enroll.ReasonTokenUsedUp, "1 of 1"},
		"other Machine":  {h.name, storeToken(t, c, jointoken.Spec{Machine: "other"}), enroll.ReasonTokenInvalid, "--name other"},
		"absent Machine": {h.name, storeToken(t, c, jointoken.Spec{Machine: h.name}), enroll.ReasonNotAdmitted, "does not exist"},
		"key file":       {h.name, storeToken(t, c, jointoken.Spec{}), enroll.ReasonKeyFileNotAllowed, "--allow-key-file"},
		"foreign Node":   {foreign, open, enroll.ReasonNameTaken, "kubectl delete node " + foreign},
		"another's name": {wanted, open, enroll.ReasonNameTaken, "belongs to Machine " + claimant},
		"reserved name":  {"default", open, enroll.ReasonNameTaken, "another name"},
	} {
		t.Run(title, func(t *testing.T) {
			h.named(tc.name).isRefused(t, tc.token, tc.reason, tc.says)
			if succeed(t, isGone(t, c, machineNamed(tc.name))); tc.name != "default" {
				wantNothingMade(t, c, h.named(tc.name))
			}
		})
	}
	wantUses(t, c, open, 0)
}

func TestInterruptedJoinFinishesWithASingleUseToken(t *testing.T) {
	c := lab.API(t)
	for _, created := range []bool{false, true} {
		h := keyFileHost(t, c, freshName("cut"))
		token := storeToken(t, c, jointoken.Spec{Uses: 1, AllowKeyFile: true})
		// This is what a controller leaves if it dies after the claim, or after creating the Machine.
		secret, record := storedToken(t, c, token)
		record.Claim(jointoken.Claim{Name: h.name, Key: h.key})
		succeed(t, record.StoreUses(secret))
		succeed(t, c.Client.Update(t.Context(), secret))
		if created {
			m := machineNamed(h.name)
			m.Annotations = map[string]string{fleet.AnnotationPrefix + "created-by-token": record.ID, v1alpha3.AnnotationKeyHash: string(h.key)}
			succeed(t, c.Client.Create(t.Context(), m))
		}

		keyFileHost(t, c, h.name).isRefused(t, token, enroll.ReasonTokenUsedUp, "")
		h.joins(t, token)
		wantUses(t, c, token, 1)
	}
}

func TestDeletingAMachineEndsItsTokenAndLeavesItsNode(t *testing.T) {
	c := lab.API(t)
	h, token := keyFileHost(t, c, freshName("leaver")), storeToken(t, c, jointoken.Spec{Uses: 1, AllowKeyFile: true})
	old := agentClient(t, c, h.joins(t, token))
	register(t, c, kubeletClient(t, c, h.name), nodeNamed(h.name))
	marked := func(n *corev1.Node) bool { return n.Annotations[v1alpha3.AnnotationKeyHash] == string(h.key) }
	node := awaitNode(t, c, h.name, "the key on the Node", marked)

	// Orphaning rules the garbage collector out.
	c.Kubectl(t, "delete", "machine", h.name, "--cascade=orphan")
	lab.Await(t, "the account to go", func() error { return isGone(t, c, fleet.Account(machineNamed(h.name))) })
	h.waits(t)
	h.isRefused(t, token, enroll.ReasonTokenUsedUp, "")
	keyFileHost(t, c, h.name).isRefused(t, openToken(t, c), enroll.ReasonNameTaken, "kubectl delete node")

	h.joins(t, openToken(t, c))
	if awaitNode(t, c, h.name, "the Node", marked).UID != node.UID {
		t.Error("the Node was replaced")
	}
	lab.Await(t, "the old token to end", func() error {
		if err := old.Get(t.Context(), client.ObjectKey{Name: h.name}, machineNamed("")); !apierrors.IsUnauthorized(err) {
			return fmt.Errorf("using it gave the error %w", err)
		}
		return nil
	})
}

func TestNodeNameIsFixedByTheFirstBootstrap(t *testing.T) {
	c := lab.API(t)
	h, first := keyFileHost(t, c, freshName("ref")), freshName("node")
	declareMachine(t, c, h.name, `{kubernetes: {nodeRef: {name: `+first+`}}}`)
	h.joins(t, storeToken(t, c, jointoken.Spec{Machine: h.name, AllowKeyFile: true}))
	editMachine(t, c, h.name, `{"spec":{"kubernetes":{"nodeRef":{"name":"control-plane"}}}}`)
	if g := h.joins(t, ""); g.NodeName != first {
		t.Errorf("the node name is %s, want %s", g.NodeName, first)
	}
	awaitUnsupported(t, c, h.name, metav1.ConditionTrue, "spec.kubernetes.nodeRef")
}

func TestLongExpiredTokensAreSwept(t *testing.T) {
	c := lab.API(t)
	recent := storeToken(t, c, jointoken.Spec{ExpiresAt: time.Now().Add(-29 * 24 * time.Hour)})
	_, old, err := jointoken.New(jointoken.Spec{ExpiresAt: time.Now().Add(-31 * 24 * time.Hour)})
	succeed(t, err)
	succeed(t, c.Client.Create(t.Context(), old))
	lab.Await(t, "the sweep", func() error { return isGone(t, c, old) })
	keyFileHost(t, c, freshName("late")).isRefused(t, recent, enroll.ReasonTokenExpired, "token create")
}
