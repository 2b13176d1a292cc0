package oci

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/fetch"
)

// Client says how to reach registries.
type Client struct {
	Transport http.RoundTripper
	// PlainHTTP lists the hosts that need no TLS. Loopback never needs it.
	PlainHTTP PlainHosts
	Mirrors   []egress.Mirror
	// Logins is asked for each registry and mirror by its own name.
	Logins authn.Keychain
	// Patience and OnPause are those of fetch.Wire.
	Patience time.Duration
	OnPause  func(time.Duration)
}

// Origin returns where an image is asked for: its registry's mirrors, and then the registry.
func (c Client) Origin(ref Reference) *Origin {
	var sources []source
	for _, m := range egress.MirrorsOf(c.Mirrors, ref.Registry) {
		scheme, address, _ := strings.Cut(m.URL, "://")
		host, prefix, _ := strings.Cut(address, "/")
		own := c
		if scheme == "http" {
			own.PlainHTTP = append(PlainHosts{plainHost(host)}, c.PlainHTTP...)
		}
		sources = append(sources, &repository{Client: own, host: host, path: path.Join(prefix, ref.Repository), mirrorOf: ref.Registry})
	}
	return newOrigin(ref.ID(), append(sources, &repository{Client: c, host: ref.Registry, path: ref.Repository})...)
}

// Wire returns a transport that insists on TLS, also for token servers and after a redirect.
func (c Client) Wire() *fetch.Wire {
	return &fetch.Wire{Next: c.Transport, Patience: c.Patience, OnPause: c.OnPause, Allow: func(u *url.URL) error {
		if u.Scheme != "https" && !c.PlainHTTP.Allow(u.Host) {
			return fmt.Errorf("refusing plain HTTP to %s, which is not listed as a plain HTTP registry", u.Host)
		}
		return nil
	}}
}

// PlainHosts are the hosts that need no TLS.
type PlainHosts []string

// ParsePlainHosts reads a list of HOST or HOST:PORT.
func ParsePlainHosts(hosts []string) (PlainHosts, error) {
	var parsed PlainHosts
	for _, host := range hosts {
		clean := plainHost(host)
		if u, err := url.Parse("//" + clean); err != nil || u.Host != clean || clean == "" {
			return nil, fmt.Errorf("the plain HTTP registry %q must be written as HOST or HOST:PORT", host)
		}
		parsed = append(parsed, clean)
	}
	return parsed, nil
}

func plainHost(host string) string {
	return strings.TrimSuffix(strings.ToLower(strings.TrimSpace(host)), ":80")
}

// Allow reports whether a host is listed, or is loopback.
func (p PlainHosts) Allow(hostPort string) bool {
	hostPort = plainHost(hostPort)
	host := (&url.URL{Host: hostPort}).Hostname()
	addr, _ := netip.ParseAddr(host)
	return host == "localhost" || addr.IsLoopback() || slices.Contains(p, hostPort)
}

// Login is a user of one registry. Registry may be a host, or a URL as in a Docker configuration file.
type Login struct{ Registry, Username, Password string }

// Logins is a keychain in which the first that names a registry is taken.
type Logins []Login

// Resolve implements authn.Keychain.
func (logins Logins) Resolve(target authn.Resource) (authn.Authenticator, error) {
	for _, l := range logins {
		if registryHost(l.Registry) == registryHost(target.RegistryStr()) {
			return &authn.Basic{Username: l.Username, Password: l.Password}, nil
		}
	}
	return authn.Anonymous, nil
}

// registryHost reduces the spellings of a registry to one.
func registryHost(s string) string {
	if _, rest, ok := strings.Cut(s, "://"); ok {
		s = rest
	}
	s, _, _ = strings.Cut(s, "/")
	return egress.RegistryName(strings.TrimSuffix(strings.TrimSpace(s), ":443"))
}
