package plugin

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certclient "k8s.io/client-go/kubernetes/typed/certificates/v1"
	"k8s.io/client-go/util/cert"
)

// signingTimeout outlasts a change of kube-controller-manager's leader. A signer that runs answers within a second.
const signingTimeout = 30 * time.Second

// checkSigning has the cluster sign both certificates of a kubelet that does not exist. Their keys never leave memory.
func (c *cluster) checkSigning(ctx context.Context, timeout time.Duration) error {
	// An interruption must still delete the request.
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	client, err := certclient.NewForConfig(c.config)
	if err != nil {
		return err
	}
	requests := client.CertificateSigningRequests()
	chain, err := trySigner(ctx, requests, certv1.KubeAPIServerClientKubeletSignerName, certv1.UsageClientAuth, timeout)
	if err == nil {
		err = c.checkClientCA(ctx, chain)
	}
	consequence := "No host could become a node. Managed clusters such as EKS do not sign these"
	if err == nil {
		_, err = trySigner(ctx, requests, certv1.KubeletServingSignerName, certv1.UsageServerAuth, timeout)
		consequence = "kubectl logs and exec would not work on Berth's nodes"
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return errors.New("it was interrupted")
	case apierrors.IsForbidden(err):
		return fmt.Errorf("you may not try out the signing of kubelets' certificates: %w\nInstall as a cluster administrator", err)
	}
	return fmt.Errorf("the cluster does not sign kubelets' certificates: %w\n%s. In a cluster of your own, give kube-controller-manager "+
		"the cluster's CA with --cluster-signing-cert-file and --cluster-signing-key-file. To install all the same, add --skip-signing-check",
		err, consequence)
}

func trySigner(ctx context.Context, requests certclient.CertificateSigningRequestInterface, signer string, purpose certv1.KeyUsage,
	timeout time.Duration,
) (chain []*x509.Certificate, err error) {
	request, err := trialRequest(signer, purpose)
	if err != nil {
		return nil, err
	}
	name, lasting := request.Name, context.WithoutCancel(ctx)
	if _, err := requests.Create(lasting, request, metav1.CreateOptions{FieldManager: fieldManager}); err != nil {
		return nil, err
	}
	defer func() {
		if failure := requests.Delete(lasting, name, metav1.DeleteOptions{}); !apierrors.IsNotFound(failure) {
			err = errors.Join(err, failure)
		}
	}()
	var refusal error
	silence := await(ctx, timeout, func() error {
		if request, err = requests.Get(ctx, name, metav1.GetOptions{}); err != nil || len(request.Status.Certificate) > 0 {
			return err
		}
		for _, cond := range request.Status.Conditions {
			if cond.Type == certv1.CertificateDenied || cond.Type == certv1.CertificateFailed {
				refusal = fmt.Errorf("a request to %s ended as %s: %s", signer, cond.Type, cond.Message)
				return nil
			}
		}
		if len(request.Status.Conditions) == 0 {
			request.Status.Conditions = []certv1.CertificateSigningRequestCondition{{
				Type: certv1.CertificateApproved, Status: corev1.ConditionTrue, Reason: "BerthInstall", Message: "kubectl berth install tries out the signer",
			}}
			if _, err := requests.UpdateApproval(ctx, name, request, metav1.UpdateOptions{}); apierrors.IsForbidden(err) {
				refusal = err
				return nil
			} else if err != nil {
				return err
			}
		}
		return fmt.Errorf("%s has not answered an approved request within %s", signer, timeout)
	})
	// await would point to --timeout, which cannot lengthen this wait.
	if err := errors.Join(refusal, errors.Unwrap(silence)); err != nil {
		return nil, err
	}
	return cert.ParseCertsPEM(request.Status.Certificate)
}

func trialRequest(signer string, purpose certv1.KeyUsage) (*certv1.CertificateSigningRequest, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	name := "berth-signing-check-" + strings.ToLower(rand.Text()[:10])
	var names []string
	if purpose == certv1.UsageServerAuth {
		names = []string{name + ".invalid"}
	}
	text, err := cert.MakeCSR(key, &pkix.Name{CommonName: "system:node:" + name, Organization: []string{"system:nodes"}}, names, nil)
	return &certv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: certv1.CertificateSigningRequestSpec{
			Request: text, SignerName: signer, Usages: []certv1.KeyUsage{certv1.UsageDigitalSignature, purpose},
			ExpirationSeconds: new(int32(600)), // The shortest that the API allows.
		},
	}, err
}

// checkClientCA finds a signer whose certificates the API server would not accept. It leaves this computer's clock out.
func (c *cluster) checkClientCA(ctx context.Context, chain []*x509.Certificate) error {
	data, err := c.configMap(ctx, metav1.NamespaceSystem, "extension-apiserver-authentication")
	if err != nil {
		return err
	}
	options := x509.VerifyOptions{
		Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		CurrentTime: chain[0].NotAfter.Add(-time.Minute),
	}
	options.Roots.AppendCertsFromPEM([]byte(data["client-ca-file"]))
	for _, issuer := range chain[1:] {
		options.Intermediates.AddCert(issuer)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return fmt.Errorf("its signer %q is not among the CAs of the API server's --client-ca-file (%w)", chain[0].Issuer, err)
	}
	return nil
}
