package controllerlink

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/transport"

	"github.com/berth-project/berth/internal/egress"
)

// Kubelet says how to reach the cluster with the kubelet's credential, which is confined to its own Node.
type Kubelet struct {
	NodeName    string
	APIServer   string
	APIServerCA string
	// PKI is the kubelet's certificate folder, by its path on the host.
	PKI string
}

// Node follows the machine's Node, and acts on it and its pods.
type Node struct {
	name   string
	nodes  resource[corev1.Node]
	latest atomic.Pointer[corev1.Node]
	known  atomic.Bool
	stop   func()
}

// WatchNode calls changed, from another goroutine, whenever the Node does.
func (k Kubelet) WatchNode(ctx context.Context, proxy egress.Proxy, changed func()) (*Node, error) {
	client := k.httpClient(proxy)
	core, err := restClient(k.APIServer, client, corev1.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	n := &Node{name: k.NodeName, nodes: resource[corev1.Node]{client: core, name: "nodes"}}
	stop := n.nodes.follow(ctx, named(k.NodeName), func(found []*corev1.Node) {
		n.latest.Store(only(found))
		n.known.Store(true)
		changed()
	})
	n.stop = func() {
		stop()
		utilnet.CloseIdleConnectionsFor(client.Transport)
	}
	return n, nil
}

// Latest returns the Node as last seen, or nil. It must not be changed.
func (n *Node) Latest() *corev1.Node {
	if n == nil {
		return nil
	}
	return n.latest.Load()
}

// Known reports whether Latest is the API server's answer, and not just the lack of one.
func (n *Node) Known() bool { return n != nil && n.known.Load() }

// Read asks the API server for the Node, which is nil if there is none, and for when its kubelet last renewed its
// lease, by the host's clock.
func (n *Node) Read(ctx context.Context) (node *corev1.Node, renewed time.Time, err error) {
	if node, err = n.nodes.get(ctx, n.name); err != nil {
		return nil, renewed, ignoreNotFound(err)
	}
	raw, err := n.nodes.client.Get().AbsPath("/apis/coordination.k8s.io/v1/namespaces", corev1.NamespaceNodeLease, "leases", n.name).
		Timeout(requestTimeout).DoRaw(ctx)
	if err != nil {
		return node, renewed, ignoreNotFound(plain(err))
	}
	var lease struct {
		Spec struct {
			RenewTime time.Time `json:"renewTime"`
		} `json:"spec"`
	}
	err = json.Unmarshal(raw, &lease)
	return node, lease.Spec.RenewTime, err
}

// Stop ends the watch.
func (n *Node) Stop() {
	if n != nil {
		n.stop()
	}
}

// httpClient reads the certificate anew for each connection, because the kubelet rotates it.
func (k Kubelet) httpClient(proxy egress.Proxy) *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(k.APIServerCA))
	base := utilnet.SetTransportDefaults(&http.Transport{Proxy: proxy.ForCluster, DialContext: dial(), TLSClientConfig: &tls.Config{
		RootCAs: roots,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return loadPair(filepath.Join(k.PKI, kubeletPair))
		},
	}})
	return &http.Client{Transport: transport.NewUserAgentRoundTripper(userAgent(), redialOnRejection{base})}
}

// redialOnRejection drops a connection whose certificate has run out, so that the next one uses the kubelet's new one.
type redialOnRejection struct{ *http.Transport }

func (r redialOnRejection) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.Transport.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		response.Body.Close()
		response.Body = http.NoBody
		r.CloseIdleConnections()
	}
	return response, err
}

// loadPair follows the kubelet's link within its folder: the target that the kubelet writes is a path in the machine.
func loadPair(link string) (*tls.Certificate, error) {
	target, err := os.Readlink(link)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(filepath.Dir(link), filepath.Base(target))
	pair, err := tls.LoadX509KeyPair(path, path)
	return &pair, err
}
