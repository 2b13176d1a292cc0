package controllerlink

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/berth-project/berth/internal/durable"
)

// ErrCertificate marks a certificate that the cluster did not issue.
var ErrCertificate = errors.New("the kubelet's certificate was not issued")

const (
	certificateTimeout = time.Minute
	// kubeletPair is the link that the kubelet's certificate store follows and moves.
	kubeletPair = "kubelet-client-current.pem"
	servingPair = "kubelet-server-current.pem"
	// issuedUnder holds the cluster's client CAs as they were when Berth last asked for the kubelet's certificate.
	issuedUnder = "berth-client-ca.pem"
)

// HasKubeletCertificate reports whether a kubelet's certificate folder holds a pair that can still be used.
//
// Each change of the cluster's client CAs costs a pair that is not from the newest of them. It does so only once, since
// some clusters sign with another CA for good.
func (l *Link) HasKubeletCertificate(dir, nodeName string) bool {
	pair, err := loadPair(filepath.Join(dir, kubeletPair))
	if err != nil || pair.Leaf.Subject.CommonName != nodeUser(nodeName) || !time.Now().Before(pair.Leaf.NotAfter) {
		return false
	}
	bundle := l.Credential().Grant.ClientCA
	if before, _ := os.ReadFile(filepath.Join(dir, issuedUnder)); string(before) == bundle {
		return true
	}
	return fromNewest(pair.Leaf, bundle)
}

// fromNewest is also true for a bundle that cannot be read.
func fromNewest(leaf *x509.Certificate, bundle string) bool {
	cas, err := cert.ParseCertsPEM([]byte(bundle))
	return err != nil || leaf.CheckSignatureFrom(slices.MaxFunc(cas, func(a, b *x509.Certificate) int { return a.NotBefore.Compare(b.NotBefore) })) == nil
}

func nodeUser(nodeName string) string { return "system:node:" + nodeName }

// IssueKubeletCertificate makes a key, has the cluster certify it, and stores both in the kubelet's folder.
func (l *Link) IssueKubeletCertificate(ctx context.Context, dir string) error {
	// No renewal may replace the token between here and the request.
	l.enrolling.Lock()
	defer l.enrolling.Unlock()
	l.mu.Lock()
	bootstraps := l.bootstraps
	l.mu.Unlock()
	if !bootstraps {
		if err := l.enrol(ctx, true); err != nil {
			return err
		}
	}
	l.mu.Lock()
	l.bootstraps = false
	l.mu.Unlock()

	keyPEM, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	if err != nil {
		return err
	}
	subject := &pkix.Name{CommonName: nodeUser(l.Credential().Grant.NodeName), Organization: []string{"system:nodes"}}
	request, err := cert.MakeCSR(key, subject, nil, nil)
	if err != nil {
		return err
	}
	certPEM, err := l.requestCertificate(ctx, request)
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrCertificate, err)
	}
	if now := time.Now(); now.After(pair.Leaf.NotAfter) {
		return fmt.Errorf("%w: it says %s, and a certificate issued just now ends at %s", ErrClock,
			now.UTC().Format(time.RFC3339), pair.Leaf.NotAfter.Format(time.RFC3339))
	}
	const issued = "kubelet-client-berth.pem"
	if err := durable.WriteFile(filepath.Join(dir, issued), append(certPEM, keyPEM...), 0o600); err != nil {
		return err
	}
	// Without its serving certificate the kubelet asks for a new one, which then is from the same CA as this.
	if serving, err := loadPair(filepath.Join(dir, servingPair)); err == nil && !bytes.Equal(serving.Leaf.AuthorityKeyId, pair.Leaf.AuthorityKeyId) {
		if err := durable.Remove(filepath.Join(dir, servingPair)); err != nil {
			return err
		}
	}
	if err := durable.Symlink(issued, filepath.Join(dir, kubeletPair)); err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(dir, issuedUnder), []byte(l.Credential().Grant.ClientCA), 0o600)
}

func (l *Link) requestCertificate(ctx context.Context, request []byte) ([]byte, error) {
	waiting, cancel := context.WithTimeout(ctx, certificateTimeout)
	defer cancel()
	csr, err := l.api.csrs.create(waiting, &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "berth-" + l.opts.Name + "-"},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request:    request,
			SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
			Usages:     []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		},
	})
	if err != nil {
		return nil, fmt.Errorf("requesting the kubelet's certificate: %w", err)
	}
	stop := l.api.csrs.follow(waiting, named(csr.Name), func(found []*certificatesv1.CertificateSigningRequest) {
		if latest := only(found); latest != nil {
			if csr = latest; len(csr.Status.Certificate) > 0 || refusal(csr) != nil {
				cancel()
			}
		}
	})
	<-waiting.Done()
	stop()

	switch {
	case len(csr.Status.Certificate) > 0:
		return csr.Status.Certificate, nil
	case refusal(csr) != nil:
		return nil, refusal(csr)
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case len(csr.Status.Conditions) == 0:
		return nil, fmt.Errorf("%w: nothing approved request %s within %s; check that berth-controller has a leader",
			ErrCertificate, csr.Name, certificateTimeout)
	default:
		return nil, fmt.Errorf("%w: request %s was approved but not signed within %s; the cluster must sign for %s",
			ErrCertificate, csr.Name, certificateTimeout, csr.Spec.SignerName)
	}
}

func refusal(csr *certificatesv1.CertificateSigningRequest) error {
	for _, c := range csr.Status.Conditions {
		if c.Type == certificatesv1.CertificateDenied || c.Type == certificatesv1.CertificateFailed {
			return fmt.Errorf("%w: request %s: %s: %s", ErrCertificate, csr.Name, c.Type, c.Message)
		}
	}
	return nil
}
