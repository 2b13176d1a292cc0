package api_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"errors"
	"net"
	"strings"
	"testing"

	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/test/lab"
)

func kubeletRequest(t *testing.T, signer string, usage certv1.KeyUsage, nodeName string, addresses []string) *certv1.CertificateSigningRequest {
	t.Helper()
	var names []string
	var ips []net.IP
	for _, address := range addresses {
		if ip := net.ParseIP(address); ip != nil {
			ips = append(ips, ip)
		} else {
			names = append(names, address)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	succeed(t, err)
	request, err := cert.MakeCSR(key, &pkix.Name{CommonName: "system:node:" + nodeName, Organization: []string{"system:nodes"}}, names, ips)
	succeed(t, err)
	return &certv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "csr-"},
		Spec: certv1.CertificateSigningRequestSpec{
			Request: request, SignerName: signer, Usages: []certv1.KeyUsage{certv1.UsageDigitalSignature, usage},
		},
	}
}

func clientRequest(t *testing.T, nodeName string, addresses ...string) *certv1.CertificateSigningRequest {
	return kubeletRequest(t, certv1.KubeAPIServerClientKubeletSignerName, certv1.UsageClientAuth, nodeName, addresses)
}

func servingRequest(t *testing.T, nodeName string, addresses ...string) *certv1.CertificateSigningRequest {
	return kubeletRequest(t, certv1.KubeletServingSignerName, certv1.UsageServerAuth, nodeName, addresses)
}

func submit(t *testing.T, as client.Client, csr *certv1.CertificateSigningRequest) *certv1.CertificateSigningRequest {
	t.Helper()
	succeed(t, as.Create(t.Context(), csr))
	return csr
}

func wantAnswer(t *testing.T, c *lab.ControlPlane, csr *certv1.CertificateSigningRequest, want certv1.RequestConditionType, says string) {
	t.Helper()
	lab.Await(t, "an answer to "+csr.Name, func() error {
		err := c.Client.Get(t.Context(), client.ObjectKeyFromObject(csr), csr)
		if err == nil && (len(csr.Status.Conditions) == 0 || csr.Status.Conditions[0].Type == certv1.CertificateApproved &&
			len(csr.Status.Conditions) == 1 && len(csr.Status.Certificate) == 0) {
			err = errors.New("it is neither denied nor signed")
		}
		return err
	})
	if got := csr.Status.Conditions; len(got) != 1 || got[0].Type != want || !strings.Contains(got[0].Message, says) {
		t.Errorf("got %+v, want %s with %q", got, want, says)
	}
}

func TestClientCertificatesOnlyForTheOwnNode(t *testing.T) {
	c := lab.API(t)
	a, b := newMember(t, c, "a", jointoken.Spec{}), newMember(t, c, "b", jointoken.Spec{})
	renewed, err := a.exchange("", false)
	succeed(t, err)
	wide := clientRequest(t, a.name)
	wide.Spec.Usages = append(wide.Spec.Usages, certv1.UsageServerAuth)

	wantAnswer(t, c, submit(t, a.agent, clientRequest(t, a.name)), certv1.CertificateApproved, a.name)
	wantAnswer(t, c, submit(t, a.agent, clientRequest(t, b.name)), certv1.CertificateDenied, "subject must be")
	wantAnswer(t, c, submit(t, a.agent, clientRequest(t, a.name, "kubernetes")), certv1.CertificateDenied, "no host names")
	wantAnswer(t, c, submit(t, a.agent, wide), certv1.CertificateDenied, "usages")
	wantAnswer(t, c, submit(t, agentClient(t, c, renewed), clientRequest(t, a.name)), certv1.CertificateDenied, "bootstrap credential")
	awaitEvent(t, c, a.name, "CertificateDenied")

	a.joins(t, "")
	wantAnswer(t, c, submit(t, a.agent, clientRequest(t, a.name)), certv1.CertificateDenied, "last issued")
	wantAnswer(t, c, submit(t, a.kubelet, clientRequest(t, a.name)), certv1.CertificateApproved, a.name)
}

func TestServingCertificatesOnlyForTheOwnAddresses(t *testing.T) {
	c := lab.API(t)
	var service corev1.Service
	succeed(t, c.Client.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "kubernetes"}, &service))
	a, neighbour, distant := newMember(t, c, "a", jointoken.Spec{Site: "x"}),
		newMember(t, c, "b", jointoken.Spec{Site: "x"}), newMember(t, c, "c", jointoken.Spec{Site: "y"})
	foreign := freshName("foreign")
	register(t, c, c.Client, nodeNamed(foreign, "192.0.2.2"))
	register(t, c, neighbour.kubelet, nodeNamed(neighbour.name, "192.0.2.3"))
	register(t, c, distant.kubelet, nodeNamed(distant.name, "192.0.2.4"))
	awaitNode(t, c, distant.name, "the controller to see the Nodes", func(n *corev1.Node) bool { return n.Annotations[v1alpha3.AnnotationKeyHash] != "" })

	others := []*certv1.CertificateSigningRequest{
		submit(t, kubeletClient(t, c, foreign), servingRequest(t, foreign, "192.0.2.2")),
		submit(t, kubeletClient(t, c, foreign), clientRequest(t, foreign)),
	}
	unlisted := submit(t, a.kubelet, servingRequest(t, a.name, "192.0.2.99"))
	early := submit(t, a.kubelet, servingRequest(t, a.name, a.name, "192.0.2.1", "2001:db8::1"))
	register(t, c, a.kubelet, nodeNamed(a.name,
		"192.0.2.1", "2001:DB8:0::1", "192.0.2.2", "192.0.2.3", "192.0.2.4", "127.0.0.2", service.Spec.ClusterIP))
	wantAnswer(t, c, early, certv1.CertificateApproved, a.name)
	wantAnswer(t, c, submit(t, a.kubelet, servingRequest(t, a.name, "192.0.2.4")), certv1.CertificateApproved, a.name)

	for address, says := range map[string]string{
		"192.0.2.2":              "address of Node " + foreign,
		"192.0.2.3":              "put Machines " + a.name + " and " + neighbour.name + " in different Sites",
		"127.0.0.2":              "loopback",
		service.Spec.ClusterIP:   "address of the API server",
		"kubernetes.default.svc": "own name",
		neighbour.name:           "own name",
	} {
		wantAnswer(t, c, submit(t, a.kubelet, servingRequest(t, a.name, a.name, address)), certv1.CertificateDenied, says)
	}
	denied := func() *metav1.Condition {
		return meta.FindStatusCondition(readMachine(t, c, a.name).Status.Conditions, v1alpha3.MachineConditionServingCertificateDenied)
	}
	wantAnswer(t, c, submit(t, a.kubelet, servingRequest(t, a.name, "192.0.2.3")), certv1.CertificateDenied, "Sites")
	wantAnswer(t, c, submit(t, a.kubelet, clientRequest(t, a.name)), certv1.CertificateApproved, a.name)
	if got := denied(); got == nil || got.Status != metav1.ConditionTrue || !strings.Contains(got.Message, "different Sites") {
		t.Errorf("after a denial the condition is %+v", got)
	}
	awaitPhase(t, c, a.name, v1alpha3.MachinePhaseProvisioning, "first report")
	wantAnswer(t, c, submit(t, a.kubelet, servingRequest(t, a.name, "192.0.2.1")), certv1.CertificateApproved, a.name)
	wantAnswer(t, c, unlisted, certv1.CertificateDenied, "lists the address 192.0.2.99")
	if got := denied(); got != nil {
		t.Errorf("after an approval, and the denial of an older request, the condition is %+v", got)
	}

	// These are older than the request whose patience has just run out.
	for _, csr := range others {
		succeed(t, c.Client.Get(t.Context(), client.ObjectKeyFromObject(csr), csr))
		if len(csr.Status.Conditions) > 0 {
			t.Errorf("a foreign node's request was answered: %+v", csr.Status.Conditions)
		}
	}
}
