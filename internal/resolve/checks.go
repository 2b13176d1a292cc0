package resolve

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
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

func podReachable(text string) (netip.Addr, error) {
	ip, err := netip.ParseAddr(text)
	if err != nil || ip.IsLoopback() || ip.IsUnspecified() || ip.IsMulticast() || ip.Zone() != "" {
		return netip.Addr{}, fmt.Errorf("%q is not an IP address that a pod could reach", text)
	}
	return ip.Unmap(), nil
}
