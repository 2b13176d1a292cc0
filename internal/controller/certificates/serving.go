package certificates

import (
	"context"
	"crypto/x509"
	"slices"
	"strings"

	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
)

// reviewServing does not trust a Node's addresses, which its own kubelet writes. Most clusters sign kubelets'
// certificates with the CA that also verifies the API server, so a wrong name here would let a host pose as that.
func (r reconciler) reviewServing(ctx context.Context, csr *certv1.CertificateSigningRequest, m *v1alpha3.Machine) error {
	name := fleet.NodeName(m)
	req, err := parse(csr.Spec, name, certv1.UsageServerAuth)
	if err != nil {
		return err
	}
	settings, err := fleet.Settings(ctx, r.client)
	if err != nil {
		return err
	}
	reserved, err := r.apiServer.addresses(ctx, settings)
	if err != nil {
		return err
	}
	addresses, err := checkAddresses(req, name, settings.ClusterDomain, reserved)
	if err != nil {
		return err
	}
	for _, address := range addresses {
		if err := r.checkUnshared(ctx, m, address); err != nil {
			return err
		}
	}
	var n corev1.Node
	if err := r.live.Get(ctx, client.ObjectKey{Name: name}, &n); client.IgnoreNotFound(err) != nil {
		return err
	}
	for _, address := range addresses {
		if n.Name == "" || (address != name && !slices.Contains(fleet.Addresses(&n), address)) {
			no := deny("no Node %s lists the address %s", name, address)
			no.mayPass = true
			return no
		}
	}
	return nil
}

// checkAddresses returns the names and IP addresses of a request, unless one could never be this kubelet's.
func checkAddresses(req *x509.CertificateRequest, nodeName, clusterDomain string, apiServer []string) ([]string, error) {
	if n := len(req.DNSNames) + len(req.IPAddresses); n == 0 || n > maxAddresses {
		return nil, deny("a serving certificate needs between 1 and %d names and addresses, not %d", maxAddresses, n)
	}
	var addresses []string
	for _, name := range req.DNSNames {
		if name != nodeName {
			return nil, deny("%q is not the node's own name, %s", name, nodeName)
		}
		if reservedName(name, clusterDomain) {
			return nil, deny("%s is a name of the cluster's Services or of loopback; join the host under another name", name)
		}
		addresses = append(addresses, name)
	}
	for _, ip := range req.IPAddresses {
		if !ip.IsGlobalUnicast() {
			return nil, deny("%s is a loopback, link-local or multicast address; give the host a routable node IP", ip)
		}
		addresses = append(addresses, fleet.Canonical(ip.String()))
	}
	for _, address := range addresses {
		_, parent, _ := strings.Cut(address, ".")
		if slices.Contains(apiServer, address) || slices.Contains(apiServer, "*."+parent) {
			return nil, deny("%s is an address of the API server; give the host another node IP or name", address)
		}
	}
	return addresses, nil
}

func reservedName(name, clusterDomain string) bool {
	within := func(domain string) bool { return strings.HasSuffix("."+name, "."+domain) }
	return name == "kubernetes" || name == "kubernetes.default" ||
		within("localhost") || within("svc") || within("svc."+fleet.Canonical(clusterDomain))
}

// checkUnshared denies an address of another Node, except between two of Berth's Sites, whose private ranges may overlap.
func (r reconciler) checkUnshared(ctx context.Context, m *v1alpha3.Machine, address string) error {
	nodes, err := fleet.NodesAt(ctx, r.client, address)
	if err != nil {
		return err
	}
	for _, n := range nodes {
		if n.Name == fleet.NodeName(m) {
			continue
		}
		other, err := fleet.Owner(ctx, r.client, n.Name)
		if err != nil {
			return err
		}
		if other == nil {
			return deny("%s is an address of Node %s; if that host is gone, run `kubectl delete node %[2]s`", address, n.Name)
		}
		if !inDifferentSites(m, other) {
			return deny("%s is an address of Node %s too; if the hosts are on separate networks, put Machines %s and %s in different Sites, "+
				"each with `kubectl label --overwrite machine NAME %s=SITE`; delete that Node only if its host is gone for good",
				address, n.Name, m.Name, other.Name, v1alpha3.MachineSiteLabelKey)
		}
	}
	return nil
}

func inDifferentSites(a, b *v1alpha3.Machine) bool {
	x, y := a.Labels[v1alpha3.MachineSiteLabelKey], b.Labels[v1alpha3.MachineSiteLabelKey]
	return x != "" && y != "" && x != y
}
