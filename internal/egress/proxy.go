package egress

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpproxy"
)

// Proxy is a site's HTTP proxy. Its URLs may hold a password.
type Proxy struct {
	// HTTP and HTTPS are the proxies for requests of these schemes.
	HTTP  string `json:"http,omitempty"`
	HTTPS string `json:"https,omitempty"`
	// NoProxy lists names, domains, addresses and ranges that are reached directly, as in NO_PROXY.
	NoProxy []string `json:"noProxy,omitempty"`
	// Cluster sends requests for the controller and the API server through the proxy too.
	Cluster bool `json:"cluster,omitempty"`
}

// ProxyFromEnvironment returns the proxy that the usual variables name.
func ProxyFromEnvironment() Proxy {
	env := httpproxy.FromEnvironment()
	p := Proxy{HTTP: env.HTTPProxy, HTTPS: env.HTTPSProxy}
	if p.Set() {
		p.NoProxy = strings.FieldsFunc(env.NoProxy, func(r rune) bool { return r == ',' || r == ' ' })
	}
	return p
}

// Set reports whether there is a proxy.
func (p Proxy) Set() bool { return p.HTTP != "" || p.HTTPS != "" }

// Equal reports whether both say the same.
func (p Proxy) Equal(o Proxy) bool {
	return p.HTTP == o.HTTP && p.HTTPS == o.HTTPS && p.Cluster == o.Cluster && slices.Equal(p.NoProxy, o.NoProxy)
}

// For picks the proxy of a request, as http.Transport.Proxy does. Where none is set, the environment decides.
func (p Proxy) For(r *http.Request) (*url.URL, error) {
	if !p.Set() {
		return http.ProxyFromEnvironment(r)
	}
	config := httpproxy.Config{HTTPProxy: p.HTTP, HTTPSProxy: p.HTTPS, NoProxy: strings.Join(p.NoProxy, ",")}
	return config.ProxyFunc()(r.URL)
}

// ForCluster is For, of a request to the controller or the API server.
func (p Proxy) ForCluster(r *http.Request) (*url.URL, error) {
	if !p.Cluster {
		return nil, nil
	}
	return p.For(r)
}

// Except returns the proxy with more to reach directly.
func (p Proxy) Except(more ...string) Proxy {
	p.NoProxy = slices.Clone(p.NoProxy)
	for _, entry := range more {
		if entry != "" && !slices.Contains(p.NoProxy, entry) {
			p.NoProxy = append(p.NoProxy, entry)
		}
	}
	return p
}

// Server gives the NO_PROXY entry for the server at an HTTPS URL. It has the port, so that a registry on the same
// host is still reached through the proxy.
func Server(address string) string {
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" {
		return ""
	}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443"))
}

// Environment gives the proxy as NAME=VALUE pairs, in both cases, since programs differ in which they read. The
// values of a proxy that has been cleaned hold no space, quote, backslash or line break.
func (p Proxy) Environment() []string {
	if !p.Set() {
		return nil
	}
	var env []string
	for _, v := range [][2]string{{"HTTP_PROXY", p.HTTP}, {"HTTPS_PROXY", p.HTTPS}, {"NO_PROXY", strings.Join(p.NoProxy, ",")}} {
		if v[1] != "" {
			env = append(env, v[0]+"="+v[1], strings.ToLower(v[0])+"="+v[1])
		}
	}
	return env
}

// Redacted returns the proxy without its passwords.
func (p Proxy) Redacted() Proxy {
	for _, address := range []*string{&p.HTTP, &p.HTTPS} {
		if u, err := url.Parse(*address); err == nil && (u.User != nil || !strings.Contains(*address, "@")) {
			*address = u.Redacted()
		} else {
			*address = "(hidden)"
		}
	}
	return p
}

// CleanProxyURL checks a proxy's address and gives it its one spelling. The error never quotes it.
func CleanProxyURL(text string) (string, error) {
	if text = strings.TrimSpace(text); !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || !validHost(u) || strings.Trim(u.Path, "/") != "" ||
		strings.ContainsAny(text, "?#") {
		return "", errors.New("must have the form http://[USER:PASSWORD@]HOST[:PORT], with signs in the password written as %XX")
	}
	return (&url.URL{Scheme: u.Scheme, User: u.User, Host: strings.ToLower(u.Host)}).String(), nil
}

var (
	hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._-]*$`)
	// exemption is wide on purpose: what the owner's NO_PROXY holds for other programs does no harm here.
	exemption = regexp.MustCompile(`^[A-Za-z0-9.:/*_<>\[\]-]+$`)
)

func validHost(u *url.URL) bool {
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return false
	}
	ip, err := netip.ParseAddr(u.Hostname())
	return (err == nil && ip.Zone() == "") || hostName.MatchString(u.Hostname())
}

// CheckNoProxy checks one entry of NoProxy.
func CheckNoProxy(entry string) error {
	if !exemption.MatchString(entry) {
		return fmt.Errorf("%q is not one name, .domain, address or range", entry)
	}
	return nil
}
