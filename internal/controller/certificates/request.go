package certificates

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"

	certv1 "k8s.io/api/certificates/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
)

const (
	nodesGroup   = "system:nodes"
	credentialID = "authentication.kubernetes.io/credential-id"
	// maxAddresses bounds the look-ups that one request can cause.
	maxAddresses = 64
)

// denial is why a request must not be approved.
type denial struct {
	cause string
	// mayPass is set where the request may only be ahead of its Node.
	mayPass bool
}

func (d *denial) Error() string { return d.cause }

// deny clips the cause, which quotes the requester, to what fits in an Event.
func deny(format string, args ...any) *denial {
	return &denial{cause: fmt.Sprintf("%.700s", fmt.Sprintf(format, args...))}
}

// checkBootstrap checks an agent's request for its kubelet's first certificate.
func checkBootstrap(spec certv1.CertificateSigningRequestSpec, m *v1alpha3.Machine) error {
	if !fleet.OwnsNode(m) || fleet.KeyHash(m) == "" || m.DeletionTimestamp != nil {
		return deny("Machine %s holds no bootstrap credential; its host must enrol again", m.Name)
	}
	if !slices.Equal(spec.Extra[credentialID], []string{m.Status.Bootstrap.CredentialID}) {
		return deny("the request was not made with the bootstrap credential last issued to Machine %s; its host must enrol again", m.Name)
	}
	return checkClient(spec, fleet.NodeName(m))
}

func checkClient(spec certv1.CertificateSigningRequestSpec, nodeName string) error {
	req, err := parse(spec, nodeName, certv1.UsageClientAuth)
	if err == nil && len(req.DNSNames)+len(req.IPAddresses) > 0 {
		return deny("a kubelet's client certificate carries no host names or addresses")
	}
	return err
}

// parse applies the rules that both kinds of kubelet certificate share.
func parse(spec certv1.CertificateSigningRequestSpec, nodeName string, purpose certv1.KeyUsage) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode(spec.Request)
	if block == nil {
		return nil, deny("the request is not in PEM form")
	}
	req, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, deny("the request cannot be read: %v", err)
	}
	if req.Subject.CommonName != nodePrefix+nodeName || !slices.Equal(req.Subject.Organization, []string{nodesGroup}) || len(req.Subject.Names) != 2 {
		return nil, deny("the subject must be exactly CN=%s%s,O=%s, not %q", nodePrefix, nodeName, nodesGroup, req.Subject)
	}
	if len(req.EmailAddresses)+len(req.URIs) > 0 {
		return nil, deny("a kubelet's certificate carries no e-mail addresses or URIs")
	}
	// Kubelets with an RSA key add key encipherment.
	usages := slices.DeleteFunc(slices.Clone(spec.Usages), func(u certv1.KeyUsage) bool { return u == certv1.UsageKeyEncipherment })
	if len(usages) != 2 || !slices.Contains(usages, purpose) || !slices.Contains(usages, certv1.UsageDigitalSignature) {
		return nil, deny("the usages must be %q and %q, not %q", certv1.UsageDigitalSignature, purpose, spec.Usages)
	}
	return req, nil
}
