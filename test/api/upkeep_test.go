package api_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/test/lab"
)

// TestUpkeep changes the installation itself, so it has a control plane of its own.
func TestUpkeep(t *testing.T) {
	c := lab.NewControlPlane(t)
	c.Install(t)
	declareMachine(t, c, "applied-with-berth", "{}")
	first := c.StartController(t)
	resident := newMember(t, c, "resident", jointoken.Spec{})

	t.Run("no token without the policy", func(t *testing.T) { noTokenWithoutPolicy(t, c, resident) })
	t.Run("pull secret", func(t *testing.T) { pullSecretReachesHosts(t, c, resident) })
	t.Run("new endpoint", func(t *testing.T) { certificateFollowsEndpoint(t, c, resident) })
	t.Run("handover", func(t *testing.T) { leadershipIsHandedOver(t, c, first, resident) })
	t.Run("lost CA", func(t *testing.T) { caIsNotReplacedSilently(t, c, resident) })
}

func awaitRenewal(t *testing.T, h wireHost) {
	t.Helper()
	lab.Await(t, "a renewal", func() error {
		_, err := h.exchange("", false)
		return err
	})
}

func noTokenWithoutPolicy(t *testing.T, c *lab.ControlPlane, resident member) {
	h, token := keyFileHost(t, c, "newcomer"), openToken(t, c)
	for says, change := range map[string][]string{
		"Binding berth-agent is missing": {"delete", "validatingadmissionpolicybinding", "berth-agent"},
		"Binding berth-agent differs":    {"patch", "validatingadmissionpolicybinding", "berth-agent", "--type=merge", "-p", `{"spec":{"policyName":"other"}}`},
		"Policy berth-agent differs":     {"patch", "validatingadmissionpolicy", "berth-agent", "--type=json", "-p", `[{"op":"remove","path":"/spec/validations/2"}]`},
	} {
		c.Kubectl(t, change...)
		h.isRefused(t, token, enroll.ReasonUnavailable, says)
		resident.isRefused(t, "", enroll.ReasonUnavailable, "kubectl berth install")
		wantNothingMade(t, c, h)
		c.Install(t)
		awaitRenewal(t, resident.wireHost)
	}
	wantUses(t, c, token, 0)
}

func pullSecretReachesHosts(t *testing.T, c *lab.ControlPlane, resident member) {
	c.Install(t, "--pull-secret", "logins")
	h, token := keyFileHost(t, c, "puller"), openToken(t, c)
	h.isRefused(t, token, enroll.ReasonUnavailable, "create secret docker-registry logins")
	wantNothingMade(t, c, h)
	awaitRenewal(t, resident.wireHost)

	c.Kubectl(t, "-n", clusterconfig.Namespace, "create", "secret", "docker-registry", "logins",
		"--docker-server=https://registry.example:5000/v1/", "--docker-username=user", "--docker-password=a:b")
	want := []enroll.PullCredential{{Registry: "registry.example:5000", Username: "user", Password: "a:b"}}
	if got := h.joins(t, token).PullCredentials; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func certificateFollowsEndpoint(t *testing.T, c *lab.ControlPlane, resident member) {
	config := resident.http.Transport.(*http.Transport).TLSClientConfig.Clone()
	servedAs := func(name string) {
		config.ServerName = name
		lab.Await(t, "a certificate for "+name, func() error {
			conn, err := tls.Dial("tcp", strings.TrimPrefix(c.Endpoint, "https://"), config)
			if err != nil {
				return err
			}
			if chain := conn.ConnectionState().PeerCertificates; len(chain) != 2 || !chain[1].Equal(publishedCA(t, c)) {
				t.Error("the chain does not end with the CA")
			}
			return conn.Close()
		})
	}
	c.Install(t, "--endpoint", "https://berth.example:8443")
	servedAs("berth.example")
	c.Install(t)
	servedAs("127.0.0.1")
}

func leadershipIsHandedOver(t *testing.T, c *lab.ControlPlane, first *lab.Controller, resident member) {
	gone := newMember(t, c, "remade", jointoken.Spec{})
	first.Stop()
	var lease coordinationv1.Lease
	succeed(t, c.Client.Get(t.Context(), fleet.SystemObject(clusterconfig.ControllerAccount), &lease))
	if holder := lease.Spec.HolderIdentity; holder != nil && *holder != "" {
		t.Errorf("%s still holds the lease", *holder)
	}

	// While no controller runs, the Machine is made again, and its account stays behind.
	account := fleet.Account(machineNamed(gone.name))
	succeed(t, c.Client.Get(t.Context(), client.ObjectKeyFromObject(account), account))
	c.Kubectl(t, "delete", "machine", gone.name, "--cascade=orphan")
	declareMachine(t, c, gone.name, "{}")
	before := readMachine(t, c, resident.name).ResourceVersion

	c.StartController(t)
	awaitPhase(t, c, gone.name, v1alpha3.MachinePhasePending, "")
	lab.Await(t, "the old account to go", func() error { return isGone(t, c, account) })
	awaitRenewal(t, resident.wireHost)
	if readMachine(t, c, resident.name).ResourceVersion != before {
		t.Error("a restart and a renewal wrote to a Machine that had not changed")
	}
}

func caIsNotReplacedSilently(t *testing.T, c *lab.ControlPlane, resident member) {
	replica, before := c.StartController(t), publishedCA(t, c)
	secret := &corev1.Secret{}
	succeed(t, c.Client.Get(t.Context(), fleet.SystemObject(clusterconfig.CAName), secret))
	succeed(t, c.Client.Delete(t.Context(), secret))
	lab.Await(t, "the controller to explain", func() error {
		if !strings.Contains(replica.Log(), "restore it from a backup") {
			return errors.New("its log does not")
		}
		return nil
	})
	succeed(t, isGone(t, c, secret))
	awaitRenewal(t, resident.via(replica.URL))
	if !publishedCA(t, c).Equal(before) {
		t.Fatal("the published CA changed")
	}

	c.Kubectl(t, "-n", clusterconfig.Namespace, "annotate", "configmap", clusterconfig.CAName, fleet.AnnotationPrefix+"replace-ca=true")
	lab.Await(t, "a new CA", func() error {
		if now := publishedCA(t, c); now.Equal(before) {
			return fmt.Errorf("it is still %s", now.SerialNumber)
		}
		return nil
	})
	trusting := newWireHost(t, c, "")
	resident.http, resident.caHash = trusting.http, trusting.caHash
	awaitRenewal(t, resident.via(replica.URL))
}
