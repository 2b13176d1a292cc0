package api_test

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/test/lab"
)

// waits asks as a host does, which comes back while another is being queued.
func (h wireHost) waits(t *testing.T) {
	t.Helper()
	lab.Await(t, "a place in the queue", func() error {
		_, err := h.exchange("", true)
		if refusedWith(err, enroll.ReasonRateLimited, "just now") != nil {
			succeed(t, refusedWith(err, enroll.ReasonAwaitingApproval, "approve "+h.key.Fingerprint()))
			return nil
		}
		return err
	})
}

func requestOf(h wireHost) *v1alpha3.JoinRequest {
	return &v1alpha3.JoinRequest{ObjectMeta: metav1.ObjectMeta{Name: h.key.Fingerprint()}}
}

func awaitMark(t *testing.T, c *lab.ControlPlane, h wireHost) *corev1.Node {
	t.Helper()
	return awaitNode(t, c, h.name, "the key on the Node", func(n *corev1.Node) bool { return n.Annotations[v1alpha3.AnnotationKeyHash] == string(h.key) })
}

func TestApprovalAdmitsOneKeyUnderOneName(t *testing.T) {
	c := lab.API(t)
	h := tpmHost(t, c, freshName("asker"))
	h.hardware = enroll.Hardware{SerialNumber: "SN-7\x1b[2J", MACs: []string{"02:00:00:00:00:AB", "junk"}}
	rival := keyFileHost(t, c, h.name)
	h.waits(t)
	rival.waits(t)
	wantNothingMade(t, c, h)
	pluginSays(t, c, []string{"approve"}, 0, h.key.Fingerprint(), "SN-7?[2J", "02:00:00:00:00:ab ", "certificate missing")
	pluginSays(t, c, []string{"approve", h.name}, 1, "no host waits")
	pluginSays(t, c, []string{"approve", rival.key.Fingerprint()}, 1, "--allow-key-file")
	pluginSays(t, c, []string{"approve", h.key.Fingerprint(), rival.key.Fingerprint(), "--allow-key-file"}, 1, "both")
	succeed(t, isGone(t, c, machineNamed(h.name)))

	pluginSays(t, c, []string{"approve", strings.ToUpper(h.key.Fingerprint()), "--site", "shop"}, 0, "Approved")
	rival.waits(t)
	other := freshName("other")
	declareMachine(t, c, other, "{}")
	h.named(other).waits(t)
	h.waits(t)

	pluginSays(t, c, []string{"approve", string(h.key)}, 0, "Approved")
	h.joins(t, "")
	if m := wantPin(t, c, h, v1alpha3.KeyTypeTPM, v1alpha3.AdmittedByApproval); m.Labels[v1alpha3.MachineSiteLabelKey] != "shop" {
		t.Errorf("the labels are %v", m.Labels)
	}
	succeed(t, isGone(t, c, requestOf(h)))
	pluginSays(t, c, []string{"approve", rival.key.Fingerprint(), "--allow-key-file"}, 1, "forget-key")
}

func TestAHostWithADeadTokenCanBeApproved(t *testing.T) {
	c := lab.API(t)
	h, token := tpmHost(t, c, freshName("late")), storeToken(t, c, jointoken.Spec{Uses: 1})
	tpmHost(t, c, freshName("early")).joins(t, token)
	lab.Await(t, "a place in the queue", func() error {
		_, err := h.exchange(token, true)
		return refusedWith(err, enroll.ReasonTokenUsedUp, "approve "+h.key.Fingerprint())
	})
	pluginSays(t, c, []string{"approve", h.key.Fingerprint()}, 0, "Approved")
	h.joins(t, token)
	wantPin(t, c, h, v1alpha3.KeyTypeTPM, v1alpha3.AdmittedByApproval)
}

func TestALostPinIsRecoveredWithoutAVisit(t *testing.T) {
	c := lab.API(t)
	for _, h := range []wireHost{tpmHost(t, c, freshName("pruned")), keyFileHost(t, c, freshName("pruned"))} {
		h.joins(t, openToken(t, c))
		register(t, c, kubeletClient(t, c, h.name), nodeNamed(h.name))
		node, keyType := awaitMark(t, c, h), readMachine(t, c, h.name).Status.Identity.KeyType
		exported := pluginSays(t, c, []string{"export", h.name}, 0, string(h.key)).Stdout
		if strings.Contains(exported, "status") || strings.Contains(exported, "uid") {
			t.Errorf("the export holds more than Git should:\n%s", exported)
		}

		c.Kubectl(t, "delete", "machine", h.name)
		impostor := keyFileHost(t, c, h.name)
		impostor.waits(t)
		h.waits(t)
		pluginSays(t, c, []string{"approve", "--known"}, 1, "Apply your Machines first")
		pluginSays(t, c, []string{"approve", "--known", "--create"}, 0, h.key.Fingerprint())
		impostor.waits(t)
		h.joins(t, "")

		c.Kubectl(t, "delete", "machine", h.name)
		c.Apply(t, exported)
		h.joins(t, "")
		if wantPin(t, c, h, keyType, v1alpha3.AdmittedByListing); awaitMark(t, c, h).UID != node.UID {
			t.Error("the Node was replaced")
		}
	}
}

func TestForgetKeyLetsANewMainboardTakeOver(t *testing.T) {
	c := lab.API(t)
	old := tpmHost(t, c, freshName("repaired"))
	declareMachine(t, c, old.name, fmt.Sprintf("{identity: {ekHash: %q}}", old.key))
	old.joins(t, "")
	register(t, c, kubeletClient(t, c, old.name), nodeNamed(old.name))
	node, next := awaitMark(t, c, old), tpmHost(t, c, old.name)
	next.isRefused(t, "", enroll.ReasonKeyMismatch, "")

	pluginSays(t, c, []string{"forget-key", old.name}, 1, "--yes")
	pluginSays(t, c, []string{"forget-key", old.name, "--yes"}, 0, "in Git")
	lab.Await(t, "the old key's account to go", func() error { return isGone(t, c, fleet.Account(machineNamed(old.name))) })
	old.waits(t)
	next.waits(t)
	if listed := c.Kubectl(t, "get", "joinrequest", old.key.Fingerprint(), "-o", "jsonpath={.status.known}"); listed != "false" {
		t.Errorf("the forgotten key counts as known: %s", listed)
	}
	pluginSays(t, c, []string{"approve", next.key.Fingerprint()}, 0)
	next.joins(t, "")
	if awaitMark(t, c, next).UID != node.UID {
		t.Error("the Node was replaced")
	}
	old.isRefused(t, "", enroll.ReasonKeyMismatch, "forget-key")

	pluginSays(t, c, []string{"forget-key", old.name, "--yes", "--ek-hash", string(old.key)}, 0)
	old.joins(t, "")

	awaitMark(t, c, old)
	pluginSays(t, c, []string{"forget-key", old.name, "--yes"}, 0)
	pluginSays(t, c, []string{"remove", old.name, "--skip-reset", "--yes"}, 0, "node/"+old.name)
}

// from has the host call from another loopback address.
func (h wireHost) from(t *testing.T, ip string) wireHost {
	transport := h.http.Transport.(*http.Transport).Clone()
	transport.DialContext = (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(ip)}}).DialContext
	t.Cleanup(transport.CloseIdleConnections)
	h.http = &http.Client{Transport: transport}
	return h
}

func TestTheQueueIsBounded(t *testing.T) {
	const perSource, source = 100, "127.0.0.7"
	c := lab.API(t)
	var waiting []wireHost
	for range perSource {
		h := keyFileHost(t, c, freshName("flood")).from(t, source)
		h.waits(t)
		waiting = append(waiting, h)
	}
	late := keyFileHost(t, c, freshName("flood"))
	lab.Await(t, "a refusal", func() error {
		_, err := late.from(t, source).exchange("", true)
		return refusedWith(err, enroll.ReasonRateLimited, "is full")
	})
	succeed(t, isGone(t, c, requestOf(late)))
	waiting[0].waits(t)
	late.waits(t)

	// Hosts that stop asking make room.
	silent := mergePatch(fmt.Sprintf(`{"status": {"lastSeenAt": %q}}`, time.Now().Add(-time.Hour).UTC().Format(time.RFC3339)))
	for _, h := range waiting {
		succeed(t, c.Client.Patch(t.Context(), requestOf(h), silent))
	}
	lab.Await(t, "the requests to be swept", func() error {
		var left v1alpha3.JoinRequestList
		succeed(t, c.Client.List(t.Context(), &left, client.Limit(1000)))
		if slices.ContainsFunc(left.Items, func(r v1alpha3.JoinRequest) bool { return r.Status.Address == source }) {
			return fmt.Errorf("%d are left", len(left.Items))
		}
		return nil
	})
}

func queueCanBeTurnedOff(t *testing.T, c *lab.ControlPlane) {
	c.Install(t, "--no-approval-queue")
	lab.Await(t, "a plain refusal", func() error {
		h := keyFileHost(t, c, "stranger")
		_, err := h.exchange("", true)
		return refusedWith(err, enroll.ReasonNotAdmitted, string(h.key))
	})
}
