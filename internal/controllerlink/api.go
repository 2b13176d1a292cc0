package controllerlink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	apiversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/version"
)

// ErrAPIServerUnreachable marks a request that got no answer.
var ErrAPIServerUnreachable = errors.New("the API server cannot be reached")

func userAgent() string { return "berth/" + version.Version }

// api is the API server as the Machine's ServiceAccount sees it. Its clients are made once; each request goes to the
// address, and with the token, of the latest grant.
type api struct {
	core       rest.Interface
	machines   resource[v1alpha3.Machine]
	operations resource[v1alpha3.MachineOperation]
	versions   resource[v1alpha3.MachineConfigurationVersion]
	slices     resource[v1alpha3.SiteNodeSlice]
	configMaps resource[corev1.ConfigMap]
	csrs       resource[certificatesv1.CertificateSigningRequest]

	proxy      egress.Proxy
	onRejected func(token string)
	onChange   func()

	mu        sync.Mutex
	grant     enroll.Grant
	base      *url.URL
	transport http.RoundTripper
	lastErr   error
	// skew is how far the API server's clock is ahead of the host's.
	skew time.Duration
}

func newAPI(proxy egress.Proxy, onRejected func(token string), onChange func()) (*api, error) {
	a := &api{proxy: proxy, onRejected: onRejected, onChange: onChange}
	const placeholder = "https://api-server"
	client := &http.Client{Transport: a}
	core, coreErr := restClient(placeholder, client, corev1.SchemeGroupVersion)
	berth, berthErr := restClient(placeholder, client, v1alpha3.GroupVersion)
	certificates, certificatesErr := restClient(placeholder, client, certificatesv1.SchemeGroupVersion)
	a.core = core
	a.machines = resource[v1alpha3.Machine]{client: berth, name: "machines"}
	a.operations = resource[v1alpha3.MachineOperation]{client: berth, name: "machineoperations"}
	a.versions = resource[v1alpha3.MachineConfigurationVersion]{client: berth, name: "machineconfigurationversions"}
	a.slices = resource[v1alpha3.SiteNodeSlice]{client: berth, name: "sitenodeslices"}
	a.configMaps = resource[corev1.ConfigMap]{client: core, name: "configmaps", namespace: clusterconfig.Namespace}
	a.csrs = resource[certificatesv1.CertificateSigningRequest]{client: certificates, name: "certificatesigningrequests"}
	return a, errors.Join(coreErr, berthErr, certificatesErr)
}

func dial() func(context.Context, string, string) (net.Conn, error) {
	return (&net.Dialer{Timeout: 10 * time.Second, KeepAlive: 30 * time.Second}).DialContext
}

func (a *api) use(grant enroll.Grant) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.transport == nil || a.grant.APIServer != grant.APIServer {
		base, err := url.Parse(strings.TrimSuffix(grant.APIServer.URL, "/") + "/")
		if err != nil {
			return fmt.Errorf("the controller gave a bad address for the API server: %w", err)
		}
		transport, err := rest.TransportFor(&rest.Config{
			TLSClientConfig: rest.TLSClientConfig{CAData: []byte(grant.APIServer.CA)}, Dial: dial(), Proxy: a.proxy.ForCluster,
		})
		if err != nil {
			return fmt.Errorf("the controller gave a bad CA for the API server: %w", err)
		}
		utilnet.CloseIdleConnectionsFor(a.transport)
		a.base, a.transport, a.lastErr = base, transport, nil
	}
	a.grant = grant
	return nil
}

// RoundTrip addresses and signs a request, and notes what its fate says about the link.
func (a *api) RoundTrip(request *http.Request) (*http.Response, error) {
	a.mu.Lock()
	base, transport, token := a.base, a.transport, a.grant.Token
	a.mu.Unlock()
	if transport == nil {
		return nil, errors.New("the host has not been admitted")
	}
	request = request.Clone(request.Context())
	target := base.JoinPath(request.URL.EscapedPath())
	target.RawQuery = request.URL.RawQuery
	request.URL, request.Host = target, ""
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("User-Agent", userAgent())

	response, err := transport.RoundTrip(request)
	if errors.Is(request.Context().Err(), context.Canceled) {
		return response, err
	}
	var outage error
	switch {
	case err != nil:
		err = fmt.Errorf("%w at %s: %w%s", ErrAPIServerUnreachable, base.Host, err, proxyHint(a.proxy, request))
		outage = err
	case response.StatusCode >= http.StatusInternalServerError:
		outage = fmt.Errorf("%w at %s: the answer is %s", ErrAPIServerUnreachable, base.Host, response.Status)
	case response.StatusCode == http.StatusUnauthorized:
		a.onRejected(token)
	}
	a.mu.Lock()
	changed := (a.lastErr == nil) != (outage == nil)
	if a.lastErr = outage; outage == nil {
		if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
			a.skew = time.Until(date).Truncate(time.Second)
		}
	}
	a.mu.Unlock()
	if changed {
		a.onChange()
	}
	return response, err
}

func (a *api) unreachable() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.lastErr
}

func (a *api) version(ctx context.Context) (string, error) {
	raw, err := a.core.Get().AbsPath("/version").Timeout(requestTimeout).DoRaw(ctx)
	if err != nil {
		return "", plain(err)
	}
	var info apiversion.Info
	err = json.Unmarshal(raw, &info)
	return info.GitVersion, err
}

// answers reports whether a grant's API server can be reached.
func (a *api) answers(ctx context.Context, grant enroll.Grant) bool {
	probe, err := newAPI(a.proxy, func(string) {}, func() {})
	if err != nil || probe.use(grant) != nil {
		return false
	}
	defer utilnet.CloseIdleConnectionsFor(probe.transport)
	_, err = probe.version(ctx)
	return err == nil
}

// Now is the time by the API server's clock, to a second or so.
func (l *Link) Now() time.Time {
	l.api.mu.Lock()
	defer l.api.mu.Unlock()
	return time.Now().Add(l.api.skew).Round(0)
}

// ServerVersion returns the API server's version.
func (l *Link) ServerVersion(ctx context.Context) (string, error) { return l.api.version(ctx) }
