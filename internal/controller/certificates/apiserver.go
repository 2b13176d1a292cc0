package certificates

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/fleet"
)

type apiServer struct {
	config *rest.Config
	http   *http.Client
	live   client.Reader
}

// addresses returns every name and IP address by which the API server is known to be reached, in canonical form.
func (a apiServer) addresses(ctx context.Context, settings clusterconfig.Config) ([]string, error) {
	all, err := a.certified(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the API server's certificate: %w", err)
	}
	public, err := url.Parse(settings.APIServer)
	if err != nil {
		return nil, err
	}
	var service corev1.Service
	var slice discoveryv1.EndpointSlice
	for _, o := range []client.Object{&service, &slice} {
		if err := a.live.Get(ctx, client.ObjectKey{Namespace: "default", Name: "kubernetes"}, o); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
	}
	all = append(append(all, public.Hostname()), service.Spec.ClusterIPs...)
	for _, e := range slice.Endpoints {
		all = append(all, e.Addresses...)
	}
	for i := range all {
		all[i] = fleet.Canonical(all[i])
	}
	return all, nil
}

// certified returns the names in the API server's own certificate, such as those of its load balancers.
func (a apiServer) certified(ctx context.Context) ([]string, error) {
	base, _, err := rest.DefaultServerUrlFor(a.config)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, base.JoinPath("version").String(), nil)
	if err != nil {
		return nil, err
	}
	resp, err := a.http.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	names := []string{base.Hostname()}
	if resp.TLS != nil {
		cert := resp.TLS.PeerCertificates[0]
		names = append(names, cert.DNSNames...)
		for _, ip := range cert.IPAddresses {
			names = append(names, ip.String())
		}
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return names, err
}
