package certificates

import (
	"crypto/x509"
	"net"
	"testing"
)

func TestNamesThatNoKubeletMayServe(t *testing.T) {
	apiServer := []string{"api.example", "*.lb.example", "10.96.0.1"}
	for address, allowed := range map[string]bool{
		"rack-7.example": true, "mysvc": true, "192.0.2.1": true, "fd00::1": true,
		"kubernetes": false, "kubernetes.default": false, "webhook.apps.svc": false, "a.b.svc.cluster.local": false,
		"localhost": false, "api.example": false, "eu.lb.example": false,
		"10.96.0.1": false, "::ffff:10.96.0.1": false, "::1": false, "0.0.0.0": false, "169.254.1.1": false,
	} {
		req := &x509.CertificateRequest{DNSNames: []string{address}}
		if ip := net.ParseIP(address); ip != nil {
			req = &x509.CertificateRequest{IPAddresses: []net.IP{ip}}
		}
		// Even a node that is named so must not get them.
		if _, err := checkAddresses(req, address, "cluster.local.", apiServer); (err == nil) != allowed {
			t.Errorf("%s: got %v", address, err)
		}
	}
	if _, err := checkAddresses(&x509.CertificateRequest{}, "a", "cluster.local", nil); err == nil {
		t.Error("a request without addresses passed")
	}
}
