package api_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/ca"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/packaging/manifests"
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
	t.Run("harmless differences in the policy", func(t *testing.T) { harmlessPolicyDifferences(t, c, resident) })
	t.Run("another rule denies the probe", func(t *testing.T) { probeDeniedByAnother(t, c, resident) })
	t.Run("unreadable client CA", func(t *testing.T) { renewalWithoutClientCA(t, c, resident) })
	t.Run("pull secret", func(t *testing.T) { pullSecretReachesHosts(t, c, resident) })
	t.Run("new endpoint", func(t *testing.T) { certificateFollowsEndpoint(t, c, resident) })
	t.Run("no queue", func(t *testing.T) { queueCanBeTurnedOff(t, c) })
	t.Run("rotated CA", func(t *testing.T) { caIsRotatedWithOverlap(t, c, &resident) })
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
		"Policy berth-node differs":      {"patch", "validatingadmissionpolicy", "berth-node", "--type=merge", "-p", `{"spec":{"failurePolicy":"Ignore"}}`},
		"Binding berth-node differs":     {"patch", "validatingadmissionpolicybinding", "berth-node", "--type=merge", "-p", `{"spec":{"validationActions":["Audit"]}}`},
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

func renews(t *testing.T, h wireHost) enroll.Grant {
	t.Helper()
	g, err := h.exchange("", false)
	succeed(t, err)
	return g
}

func harmlessPolicyDifferences(t *testing.T, c *lab.ControlPlane, resident member) {
	patch := func(kind, text string) { c.Kubectl(t, "patch", kind, "berth-agent", "--type=merge", "-p", text) }
	const selector = `{"matchExpressions":[{"key":"control-plane","operator":"DoesNotExist"}]}`
	patch("validatingadmissionpolicy", `{"spec":{"matchConstraints":{"namespaceSelector":`+selector+`}}}`)
	patch("validatingadmissionpolicybinding", `{"spec":{"validationActions":["Deny","Audit"],"matchResources":{"namespaceSelector":`+selector+`}}}`)
	renews(t, resident.wireHost)
	patch("validatingadmissionpolicybinding", `{"spec":{"matchResources":{"objectSelector":`+selector+`}}}`)
	resident.isRefused(t, "", enroll.ReasonUnavailable, "Binding berth-agent differs")
	patch("validatingadmissionpolicybinding", `{"spec":{"matchResources":null}}`)

	// Another version has other rules, and the revision to match.
	c.Kubectl(t, "patch", "validatingadmissionpolicy", "berth-agent", "--type=json", "-p",
		`[{"op":"add","path":"/spec/validations/-","value":{"expression":"request.name != 'later'"}}]`)
	resident.isRefused(t, "", enroll.ReasonUnavailable, "Policy berth-agent differs")
	var other unstructured.Unstructured
	succeed(t, other.UnmarshalJSON([]byte(c.Kubectl(t, "get", "validatingadmissionpolicy", "berth-agent", "-o", "json"))))
	revision, err := manifests.Revision(&other)
	succeed(t, err)
	c.Kubectl(t, "annotate", "--overwrite", "validatingadmissionpolicy", "berth-agent", manifests.RevisionAnnotation+"="+revision)
	awaitRenewal(t, resident.wireHost)
	c.Install(t)
}

// probeDeniedByAnother tries a policy, and a failing webhook, which is sure to be asked before any policy.
func probeDeniedByAnother(t *testing.T, c *lab.ControlPlane, resident member) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	for _, rule := range []struct{ says, yaml string }{{"a-house-rule", `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: a-house-rule}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [unbounded-cloud.io], apiVersions: ["*"], resources: [machines], operations: [CREATE]}]}
  validations: [{expression: has(object.metadata.labels)}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: a-house-rule}
spec: {policyName: a-house-rule, validationActions: [Deny]}`}, {"rule.example.com", `
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: a-house-rule}
webhooks:
  - name: rule.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {url: "` + server.URL + `"}
    rules: [{apiGroups: [unbounded-cloud.io], apiVersions: ["*"], resources: [machines], operations: [CREATE]}]`}} {
		c.Apply(t, rule.yaml)
		awaitAdmission(t, c, rule.says)
		renews(t, resident.wireHost)
		c.Kubectl(t, "delete", "-f", fileHolding(t, rule.yaml))
		awaitAdmission(t, c, "<nil>")
	}
}

// awaitAdmission waits until the outcome of a dry run of a new Machine holds a phrase.
func awaitAdmission(t *testing.T, c *lab.ControlPlane, says string) {
	t.Helper()
	lab.Await(t, "admission to say "+says, func() error {
		if got := fmt.Sprint(c.Client.Create(t.Context(), machineNamed("any"), client.DryRunAll)); !strings.Contains(got, says) {
			return errors.New(got)
		}
		return nil
	})
}

func renewalWithoutClientCA(t *testing.T, c *lab.ControlPlane, resident member) {
	c.Kubectl(t, "-n", "kube-system", "delete", "rolebinding", clusterconfig.ControllerAccount)
	awaitClientCA := func(want string) {
		lab.Await(t, "the client CA in a renewal to change", func() error {
			if got := renews(t, resident.wireHost).ClientCA; got != want {
				return fmt.Errorf("it is %q", got)
			}
			return nil
		})
	}
	awaitClientCA("")
	resident.isRefused(t, "", enroll.ReasonUnavailable, "client CA")
	c.Install(t)
	awaitClientCA(resident.grant.ClientCA)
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

	announced := func(revision string) {
		t.Helper()
		lab.Await(t, "the logins' revision "+revision, func() error {
			var cm corev1.ConfigMap
			err := c.Client.Get(t.Context(), client.ObjectKey{Namespace: clusterconfig.Namespace, Name: clusterconfig.ConfigMap}, &cm)
			if news := clusterconfig.NewsOn(cm.Annotations); err == nil && (news.Logins != revision || news.Spread == 0) {
				err = fmt.Errorf("the news is %+v", news)
			}
			return err
		})
	}
	revision := renews(t, h).LoginsRevision
	announced(revision)

	c.Kubectl(t, "-n", clusterconfig.Namespace, "delete", "secret", "logins")
	if got := renews(t, h); got.LoginsRevision != "" || revision == "" {
		t.Errorf("the revision went from %q to %q without the Secret, want one and then none, so that the host keeps its logins", revision, got.LoginsRevision)
	}
	c.Install(t, "--pull-secret=")
	announced(clusterconfig.NoLogins)
	if got := renews(t, h); len(got.PullCredentials) > 0 || got.LoginsRevision != clusterconfig.NoLogins {
		t.Errorf("with no pull secret: got %v of revision %q", got.PullCredentials, got.LoginsRevision)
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
	servedAs("127.0.0.1")
	c.Install(t, "--endpoint", "https://third.example")
	for _, name := range []string{"third.example", "berth.example", "127.0.0.1"} {
		servedAs(name)
	}
	c.Install(t)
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
	const consent = fleet.AnnotationPrefix + "replace-ca"
	giveUp := func(value string) {
		c.Kubectl(t, "-n", clusterconfig.Namespace, "annotate", "--overwrite", "configmap", clusterconfig.CAName, consent+"="+value)
	}
	published := &corev1.ConfigMap{}
	giveUp(string(resident.caHash))
	lab.Await(t, "a needless consent to go", func() error {
		published = &corev1.ConfigMap{}
		succeed(t, c.Client.Get(t.Context(), fleet.SystemObject(clusterconfig.CAName), published))
		if value := published.Annotations[consent]; value != "" {
			return errors.New("it is " + value)
		}
		return nil
	})
	asksToGiveUp := func(hash enroll.Hash, times int) {
		lab.Await(t, "the controller to explain", func() error {
			if strings.Count(replica.Log(), consent+"="+string(hash)) < times {
				return errors.New("its log does not")
			}
			return nil
		})
	}

	secret := &corev1.Secret{}
	succeed(t, c.Client.Get(t.Context(), fleet.SystemObject(clusterconfig.CAName), secret))
	succeed(t, c.Client.Delete(t.Context(), secret))
	asksToGiveUp(resident.caHash, 1)
	giveUp("true")
	asksToGiveUp(resident.caHash, strings.Count(replica.Log(), consent+"=")+2)
	succeed(t, isGone(t, c, secret))
	awaitRenewal(t, resident.via(replica.URL))
	if !publishedCA(t, c).Equal(before) {
		t.Fatal("the published CA changed")
	}

	giveUp(string(resident.caHash))
	lab.Await(t, "a new CA", func() error {
		if now := publishedCA(t, c); now.Equal(before) {
			return fmt.Errorf("it is still %s", now.SerialNumber)
		}
		return nil
	})
	trusting := newWireHost(t, c, "")
	resident.http, resident.caHash = trusting.http, trusting.caHash
	awaitRenewal(t, resident.via(replica.URL))
	awaitRenewal(t, resident.wireHost)

	// With the ConfigMap gone too, only the replicas know which CA hosts trust.
	succeed(t, c.Client.Delete(t.Context(), secret))
	succeed(t, c.Client.Delete(t.Context(), published))
	data, err := ca.Generate(time.Now())
	succeed(t, err)
	secret.Data, secret.ResourceVersion = data, ""
	succeed(t, c.Client.Create(t.Context(), secret))
	asksToGiveUp(resident.caHash, strings.Count(replica.Log(), consent+"="+string(resident.caHash))+2)
	succeed(t, isGone(t, c, published))
	renews(t, resident.via(replica.URL))
}
