package resolve

import (
	"bytes"
	"fmt"
	"net/netip"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/util/cert"
)

// Fault is a field that cannot be used.
type Fault struct {
	Field string
	Err   error
}

// Faults is every such field.
type Faults []Fault

func (fs Faults) Error() string {
	lines := make([]string, len(fs))
	for i, f := range fs {
		lines[i] = f.Field + ": " + f.Err.Error()
	}
	return strings.Join(lines, "; ")
}

func (fs *Faults) check(field string, err error) {
	if err != nil {
		*fs = append(*fs, Fault{Field: field, Err: err})
	}
}

func checkImage(ref string) error {
	if _, err := name.ParseReference(ref); err != nil {
		return fmt.Errorf("%q is not an image reference such as registry.example.com/berth/node:v1", ref)
	}
	return nil
}

func checkVersion(text string) error {
	if _, err := version.ParseGeneric(text); err != nil {
		return fmt.Errorf("%q is not a version such as v1.34.3", text)
	}
	return nil
}

// CleanPEM keeps the certificates alone, so that neither comments nor a stray private key are installed.
func CleanPEM(text []byte) (string, error) {
	// The parser passes over a damaged block in silence, and over one that starts in mid-line, as after `cat a b`.
	begin := []byte("-----BEGIN CERTIFICATE-----")
	certificates, err := cert.ParseCertsPEM(bytes.ReplaceAll(text, begin, append([]byte("\n"), begin...)))
	if err != nil {
		return "", fmt.Errorf("must hold certificates in PEM form: %w", err)
	}
	if all := bytes.Count(text, begin); len(certificates) < all {
		return "", fmt.Errorf("only %d of its %d certificates can be read; copy the others again", len(certificates), all)
	}
	clean, err := cert.EncodeCertificates(certificates...)
	return string(clean), err
}

func podReachable(text string) (netip.Addr, error) {
	ip, err := netip.ParseAddr(text)
	if err != nil || ip.IsLoopback() || ip.IsUnspecified() || ip.IsMulticast() || ip.Zone() != "" {
		return netip.Addr{}, fmt.Errorf("%q is not an IP address that a pod could reach", text)
	}
	return ip.Unmap(), nil
}
