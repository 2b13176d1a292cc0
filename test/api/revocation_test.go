package api_test

import (
	"fmt"
	"strings"
	"testing"

	authnv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/test/lab"
)

func podWithSecret(node string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: node}, Spec: corev1.PodSpec{
		NodeName: node, Containers: []corev1.Container{{Name: "c", Image: "none"}}, ImagePullSecrets: []corev1.LocalObjectReference{{Name: node}},
	}}
}

func TestARevokedHostIsShutOut(t *testing.T) {
	c, ctx := lab.API(t), t.Context()
	stolen, bystander := newMember(t, c, "stolen", jointoken.Spec{}), newMember(t, c, "bystander", jointoken.Spec{})
	for _, m := range []member{stolen, bystander} {
		n := nodeNamed(m.name)
		if m.name == stolen.name {
			n.Finalizers = []string{"example.com/never"}
		}
		register(t, c, m.kubelet, n)
		awaitMark(t, c, m.wireHost)
	}
	pod, secret := podWithSecret(stolen.name), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: stolen.name}}
	succeed(t, c.Client.Create(ctx, secret))
	succeed(t, c.Client.Create(ctx, pod))
	readSecret := func() error { return stolen.kubelet.Get(ctx, client.ObjectKeyFromObject(secret), &corev1.Secret{}) }
	lab.Await(t, "the kubelet to read its pod's Secret", readSecret)
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "default"}}
	request := &authnv1.TokenRequest{Spec: authnv1.TokenRequestSpec{BoundObjectRef: &authnv1.BoundObjectReference{Kind: "Pod", APIVersion: "v1", Name: pod.Name, UID: pod.UID}}}
	succeed(t, c.Client.SubResource("token").Create(ctx, account, request))
	podConfig := rest.AnonymousClientConfig(c.Config)
	podConfig.BearerToken = request.Status.Token

	pluginSays(t, c, []string{"remove", stolen.name, "--revoke"}, 1, "FOR GOOD", "--yes")
	renews(t, stolen.wireHost)
	pluginSays(t, c, []string{"remove", stolen.name, "--revoke", "--yes", "--reason", "theft"}, 0, "Revoked "+string(stolen.key), "machine/"+stolen.name)
	for _, o := range []client.Object{machineNamed(stolen.name), nodeNamed(stolen.name), pod, fleet.Account(machineNamed(stolen.name))} {
		succeed(t, isGone(t, c, o))
	}

	t.Run("it can write nothing", func(t *testing.T) {
		event := &corev1.Event{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: stolen.name}, InvolvedObject: corev1.ObjectReference{Namespace: "default"}}
		for what, err := range map[string]error{
			"register again":        stolen.kubelet.Create(ctx, nodeNamed(stolen.name)),
			"renew its certificate": stolen.kubelet.Create(ctx, clientRequest(t, stolen.name)),
			"a serving certificate": stolen.kubelet.Create(ctx, servingRequest(t, stolen.name, "192.0.2.1")),
			"an Event":              stolen.kubelet.Create(ctx, event),
			"its Lease":             stolen.kubelet.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: stolen.name}}),
			"a new pod for it":      c.Client.Create(ctx, podWithSecret(stolen.name)),
		} {
			wantForbidden(t, what, err, "revoked")
		}
		// The API server's cache may still honour the token.
		if err := stolen.agent.Create(ctx, clientRequest(t, stolen.name)); !apierrors.IsUnauthorized(err) {
			wantForbidden(t, "its agent", err, "revoked")
		}
	})

	t.Run("its key and its name are refused", func(t *testing.T) {
		listed := freshName("listed")
		declareMachine(t, c, listed, fmt.Sprintf("{identity: {keyFileHash: %q}}", stolen.key))
		stolen.isRefused(t, "", enroll.ReasonKeyRevoked, "")
		stolen.named(listed).isRefused(t, "", enroll.ReasonKeyRevoked, "")
		stolen.named(freshName("alias")).isRefused(t, openToken(t, c), enroll.ReasonKeyRevoked, "")
		awaitPhase(t, c, listed, v1alpha3.MachinePhaseFailed, "revoked")
		keyFileHost(t, c, stolen.name).isRefused(t, openToken(t, c), enroll.ReasonNameTaken, "barred")
		pluginSays(t, c, []string{"export"}, 0, "kind: RevokedKey", "reason: theft")
	})

	t.Run("what it can still read", func(t *testing.T) {
		lab.Await(t, "the Secret and the tokens to be out of reach", func() error {
			asPod := clientFor(t, c, podConfig).Create(ctx, &authnv1.SelfSubjectReview{})
			asAgent := stolen.agent.List(ctx, &v1alpha3.SiteList{})
			if err := readSecret(); !apierrors.IsForbidden(err) || !apierrors.IsUnauthorized(asAgent) || !apierrors.IsUnauthorized(asPod) {
				return fmt.Errorf("the Secret: %w; the agent's token: %w; the pod's: %w", err, asAgent, asPod)
			}
			return nil
		})
		succeed(t, stolen.kubelet.List(ctx, &corev1.ServiceList{}))
		wantForbidden(t, "all pods", stolen.kubelet.List(ctx, &corev1.PodList{}), "")
		wantForbidden(t, "another Node", stolen.kubelet.Get(ctx, client.ObjectKey{Name: bystander.name}, &corev1.Node{}), "")
	})

	t.Run("others are not touched, and the name can be freed", func(t *testing.T) {
		renews(t, bystander.wireHost)
		succeed(t, bystander.kubelet.Patch(ctx, nodeNamed(bystander.name), mergePatch(`{"metadata": {"labels": {"a": "b"}}}`)))
		c.Kubectl(t, "patch", "revokedkey", v1alpha3.RevokedKeyName(string(stolen.key)), "--type=merge", "-p", `{"spec": {"freeNodeName": true}}`)
		heir, token := keyFileHost(t, c, stolen.name), openToken(t, c)
		lab.Await(t, "another host to take the name", func() error {
			g, err := heir.exchange(token, true)
			if err != nil {
				return err
			}
			return applyStatus(t, agentClient(t, c, g), "berth-agent", heir.name, "{agent: {version: v1}}")
		})
		stolen.isRefused(t, token, enroll.ReasonKeyRevoked, "")
	})
}

func TestRevocationBarsARestoredMachineAndSparesAForeignNode(t *testing.T) {
	c, ctx := lab.API(t), t.Context()
	stolen, foreign := keyFileHost(t, c, freshName("restored")), nodeNamed(freshName("foreign"))
	declareMachine(t, c, stolen.name, fmt.Sprintf("{identity: {keyFileHash: %q}}", stolen.key))
	pluginSays(t, c, []string{"remove", stolen.name, "--revoke", "--yes"}, 0)
	wantForbidden(t, "its Node", kubeletClient(t, c, stolen.name).Create(ctx, nodeNamed(stolen.name)), "revoked")

	register(t, c, c.Client, foreign)
	hash := string(keyFileHost(t, c, "typo").key)
	k := &v1alpha3.RevokedKey{ObjectMeta: metav1.ObjectMeta{Name: v1alpha3.RevokedKeyName(hash)}, Spec: v1alpha3.RevokedKeySpec{KeyHash: hash, NodeName: foreign.Name}}
	succeed(t, c.Client.Create(ctx, k))
	lab.Await(t, "the doubt to be reported", func() error {
		if succeed(t, c.Client.Get(ctx, client.ObjectKeyFromObject(k), k)); !strings.Contains(fmt.Sprint(k.Status.Conditions), "bears no mark") {
			return fmt.Errorf("the status is %+v", k.Status)
		}
		return nil
	})
	succeed(t, c.Client.Get(ctx, client.ObjectKeyFromObject(foreign), foreign))
}
