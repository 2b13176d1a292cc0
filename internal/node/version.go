package node

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"
)

// maxSkew is by how many minor versions Kubernetes lets a kubelet trail the API server.
const maxSkew = 3

// CheckSkew reports why a kubelet cannot serve under this API server.
func CheckSkew(kubelet, apiServer string) error {
	have, err := version.ParseGeneric(kubelet)
	if err != nil {
		return fmt.Errorf("the kubelet gives its version as %q", kubelet)
	}
	server, err := version.ParseGeneric(apiServer)
	if err != nil {
		return fmt.Errorf("the API server gives its version as %q", apiServer)
	}
	switch {
	case have.Major() != server.Major() || have.Minor() > server.Minor():
		return fmt.Errorf("kubelet %s is newer than the API server (%s); upgrade the control plane first, or use Kubernetes %d.%d",
			kubelet, apiServer, server.Major(), server.Minor())
	case have.Minor()+maxSkew < server.Minor():
		return fmt.Errorf("kubelet %s is more than %d minor versions behind the API server (%s); use Kubernetes %d.%d or later",
			kubelet, maxSkew, apiServer, server.Major(), server.Minor()-maxSkew)
	}
	return nil
}
