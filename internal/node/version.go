package node

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"
)

// maxSkew is by how many minor versions Kubernetes lets a kubelet trail the API server.
const maxSkew = 3

// CheckKubelet reports why a kubelet cannot serve this spec under this API server.
func (s Spec) CheckKubelet(kubelet, apiServer string) error {
	have, err := version.ParseGeneric(kubelet)
	if err != nil {
		return fmt.Errorf("the kubelet in %s gives its version as %q", s.Image, kubelet)
	}
	server, err := version.ParseGeneric(apiServer)
	if err != nil {
		return fmt.Errorf("the API server gives its version as %q", apiServer)
	}
	switch {
	case have.Major() != server.Major() || have.Minor() > server.Minor():
		return fmt.Errorf("kubelet %s in %s is newer than the API server (%s); use a node image for Kubernetes %d.%d, "+
			"or upgrade the control plane first", kubelet, s.Image, apiServer, server.Major(), server.Minor())
	case have.Minor()+maxSkew < server.Minor():
		return fmt.Errorf("kubelet %s in %s is more than %d minor versions behind the API server (%s); use a newer node image",
			kubelet, s.Image, maxSkew, apiServer)
	case s.KubernetesVersion == "":
		return nil
	}
	want, err := version.ParseGeneric(s.KubernetesVersion)
	if err != nil {
		return err
	}
	anyPatch := len(want.Components()) == 2
	if want.Major() != have.Major() || want.Minor() != have.Minor() || (!anyPatch && want.Patch() != have.Patch()) {
		return fmt.Errorf("spec.kubernetes.version is %s, but %s holds kubelet %s; change one of them",
			s.KubernetesVersion, s.Image, kubelet)
	}
	return nil
}
