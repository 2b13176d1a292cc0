package api_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/test/lab"
)

// freshName keeps tests apart on the shared control plane, also when they run more than once.
func freshName(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:6]) }

func storeToken(t *testing.T, c *lab.ControlPlane, spec jointoken.Spec) string {
	t.Helper()
	if spec.ExpiresAt.IsZero() {
		spec.ExpiresAt = time.Now().Add(time.Hour)
	}
	token, secret, err := jointoken.New(spec)
	succeed(t, err)
	succeed(t, c.Client.Create(t.Context(), secret))
	return token.Reveal()
}

func openToken(t *testing.T, c *lab.ControlPlane) string {
	t.Helper()
	return storeToken(t, c, jointoken.Spec{AllowKeyFile: true})
}

func storedToken(t *testing.T, c *lab.ControlPlane, token string) (*corev1.Secret, jointoken.Record) {
	t.Helper()
	parsed, _ := enroll.ParseToken(token)
	var secret corev1.Secret
	succeed(t, c.Client.Get(t.Context(), fleet.SystemObject(jointoken.SecretName(parsed.ID)), &secret))
	record, err := jointoken.FromSecret(&secret)
	succeed(t, err)
	return &secret, record
}

func wantUses(t *testing.T, c *lab.ControlPlane, token string, want int) {
	t.Helper()
	if _, record := storedToken(t, c, token); record.Used() != want {
		t.Errorf("the token has %d uses, want %d", record.Used(), want)
	}
}

func machineNamed(name string) *v1alpha3.Machine {
	return &v1alpha3.Machine{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func declareMachine(t *testing.T, c *lab.ControlPlane, name, spec string) {
	t.Helper()
	c.Apply(t, fmt.Sprintf("apiVersion: %s\nkind: Machine\nmetadata: {name: %s}\nspec: %s", v1alpha3.GroupVersion, name, spec))
}

func readMachine(t *testing.T, c *lab.ControlPlane, name string) *v1alpha3.Machine {
	t.Helper()
	m := machineNamed(name)
	succeed(t, c.Client.Get(t.Context(), client.ObjectKeyFromObject(m), m))
	return m
}

func mergePatch(text string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(text)) }

func editMachine(t *testing.T, c *lab.ControlPlane, name, patch string) {
	t.Helper()
	succeed(t, c.Client.Patch(t.Context(), machineNamed(name), mergePatch(patch)))
}

func isGone(t *testing.T, c *lab.ControlPlane, o client.Object) error {
	if err := c.Client.Get(t.Context(), client.ObjectKeyFromObject(o), o); !apierrors.IsNotFound(err) {
		return fmt.Errorf("%T %s should not exist, but reading it gave the error %w", o, o.GetName(), err)
	}
	return nil
}

// member is an enrolled host, with the clients of its agent and its kubelet.
type member struct {
	wireHost
	grant          enroll.Grant
	agent, kubelet client.Client
}

func newMember(t *testing.T, c *lab.ControlPlane, prefix string, spec jointoken.Spec) member {
	t.Helper()
	spec.AllowKeyFile = true
	h := keyFileHost(t, c, freshName(prefix))
	g := h.joins(t, storeToken(t, c, spec))
	return member{h, g, agentClient(t, c, g), kubeletClient(t, c, g.NodeName)}
}

func nodeNamed(name string, ips ...string) *corev1.Node {
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	for _, ip := range ips {
		n.Status.Addresses = append(n.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip})
	}
	return n
}

func register(t *testing.T, c *lab.ControlPlane, as client.Client, n *corev1.Node) {
	t.Helper()
	succeed(t, as.Create(t.Context(), n))
	t.Cleanup(func() { succeed(t, client.IgnoreNotFound(c.Client.Delete(context.Background(), n))) })
}

func awaitNode(t *testing.T, c *lab.ControlPlane, name, what string, holds func(*corev1.Node) bool) *corev1.Node {
	t.Helper()
	var n *corev1.Node
	lab.Await(t, what, func() error {
		n = nodeNamed(name)
		if err := c.Client.Get(t.Context(), client.ObjectKeyFromObject(n), n); err != nil || holds(n) {
			return err
		}
		return fmt.Errorf("labels %v, annotations %v, taints %v", n.Labels, n.Annotations, n.Spec.Taints)
	})
	return n
}

// applyStatus writes a Machine's status as an agent does. The status is in YAML's flow style.
func applyStatus(t *testing.T, as client.Client, manager, name, status string) error {
	body := fmt.Sprintf("apiVersion: %s\nkind: Machine\nmetadata: {name: %s}\nstatus: %s", v1alpha3.GroupVersion, name, status)
	return as.Status().Patch(t.Context(), machineNamed(name), client.RawPatch(types.ApplyPatchType, []byte(body)),
		client.FieldOwner(manager), client.ForceOwnership)
}

func conditionYAML(kind, status, reason, message string) string {
	return fmt.Sprintf(`{type: %s, status: %q, reason: %s, message: %q, lastTransitionTime: "2026-01-01T00:00:00Z"}`, kind, status, reason, message)
}

func awaitEvent(t *testing.T, c *lab.ControlPlane, machine, reason string) {
	t.Helper()
	lab.Await(t, "the Event "+reason, func() error {
		var events corev1.EventList
		err := c.Client.List(t.Context(), &events, client.MatchingFields{"involvedObject.name": machine, "reason": reason})
		if err == nil && len(events.Items) == 0 {
			err = errors.New("there is none")
		}
		return err
	})
}
