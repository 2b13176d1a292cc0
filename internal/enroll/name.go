package enroll

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// maxName is the limit of a label value, which the kubelet makes of the node's name.
const maxName = 63

// NormalizeName turns a host name into the one spelling that the Machine, its credentials and the Node share.
func NormalizeName(s string) (string, error) {
	name := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(s)), ".")
	if len(name) > maxName || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", fmt.Errorf("%q cannot name a node: use at most %d letters, digits, '-' and '.', "+
			"with a letter or digit at each end of each part", s, maxName)
	}
	return name, nil
}
