// Package egress describes how a host gets out of its network: through which proxy, trusting which CAs, and by way of
// which registry mirrors. The agent and the machine's programs take the same route.
package egress

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"time"
)

// Route is the way to registries and download sites. Its zero value uses the host's CAs, and the proxy that this
// process's environment names.
type Route struct {
	Proxy Proxy
	// ExtraCA is a PEM bundle that is trusted beside the host's own CAs.
	ExtraCA string
}

// Transport returns a new transport for large downloads. It speaks HTTP/1.1 only, since a connection for each
// download is faster on long links and buffers less, and it leaves bodies as they were sent.
func (r Route) Transport() *http.Transport {
	t := &http.Transport{
		Proxy:              r.Proxy.For,
		DialContext:        new(net.Dialer).DialContext,
		DisableCompression: true,
		IdleConnTimeout:    time.Minute,
	}
	if r.ExtraCA != "" {
		roots, err := x509.SystemCertPool()
		if err != nil {
			roots = x509.NewCertPool()
		}
		roots.AppendCertsFromPEM([]byte(r.ExtraCA))
		t.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	return t
}
