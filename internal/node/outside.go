package node

import (
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/berth-project/berth/internal/egress"
)

// Outside is how the node reaches what lies outside the cluster. It changes under a running machine, at the cost of
// restarting containerd or the kubelet, which pods outlive.
type Outside struct {
	// PlainHTTP lists the registries that serve no TLS.
	PlainHTTP []string        `json:"plainHTTP,omitempty"`
	Mirrors   []egress.Mirror `json:"mirrors,omitempty"`
	// ExtraCA is a PEM bundle.
	ExtraCA string `json:"extraCA,omitempty"`
	// Proxy serves a host that names none of its own. It has no password, and is never the way to the cluster.
	Proxy egress.Proxy `json:"proxy,omitzero"`
	// ClusterRanges hold the addresses of pods and Services, which never go through a proxy.
	ClusterRanges []netip.Prefix `json:"clusterRanges,omitempty"`
}

// Login is a user of one registry, which is named by host and optional port.
type Login struct {
	Registry string `json:"registry"`
	Username string `json:"username"`
	Password string `json:"password"`
}

// FirstHop is the URL of the server that the host dials in order to reach the API server.
func (l Live) FirstHop() string {
	if l.Proxy.Cluster {
		return l.Proxy.HTTPS
	}
	return l.APIServer
}

// Route is how the agent reaches registries and download sites for this node.
func (s Spec) Route() egress.Route {
	return egress.Route{Proxy: s.proxy(Network{}), ExtraCA: s.Outside.ExtraCA}
}

// chosenProxy is the host's own proxy, or else the fleet's, with what the host exempts from any.
func (s Spec) chosenProxy() egress.Proxy {
	if s.Live.Proxy.Set() || !s.Outside.Proxy.Set() {
		return s.Live.Proxy
	}
	return s.Outside.Proxy.Except(s.Live.Proxy.NoProxy...)
}

// proxy exempts the node itself and the cluster. Servers are listed by name, because a range does not match one.
func (s Spec) proxy(n Network) egress.Proxy {
	p := s.chosenProxy()
	if !p.Set() {
		return p
	}
	p = p.Except("localhost", "127.0.0.0/8", "::1", "169.254.0.0/16", ".svc", "."+s.ClusterDomain)
	if n.NodeIP.IsValid() {
		p = p.Except(n.NodeIP.String())
	}
	for _, addresses := range s.Outside.ClusterRanges {
		p = p.Except(addresses.String())
	}
	if !p.Cluster {
		p = p.Except(egress.Server(s.Live.APIServer))
	}
	return p
}

// RegistryDir is the folder, among the runtime files, from which containerd learns at each pull where to ask.
const RegistryDir = "registries"

type registryValues struct {
	// Server is empty unless the registry itself serves no TLS.
	Server  string
	Mirrors []string
}

func outsideFiles(s Spec, n Network) []RuntimeFile {
	var environment string
	for _, pair := range s.proxy(n).Environment() {
		environment += pair + "\n"
	}
	files := []RuntimeFile{
		{Name: "proxy.env", Data: []byte(environment), Secret: true, Restart: []string{ContainerdUnit, KubeletUnit}},
		{Name: "ca/extra.crt", Data: []byte(s.Outside.ExtraCA), Restart: []string{ContainerdUnit}},
		{Name: "logins.toml", Data: render("logins.toml", loginsByHost(s.Live.Logins)), Secret: true, Restart: []string{ContainerdUnit}},
	}

	registries := map[string]registryValues{}
	for _, m := range s.Outside.Mirrors {
		registries[m.Registry] = registryValues{}
	}
	for _, registry := range s.Outside.PlainHTTP {
		registries[egress.RegistryName(registry)] = registryValues{Server: "http://" + registry}
	}
	for _, registry := range slices.Sorted(maps.Keys(registries)) {
		v := registries[registry]
		for _, m := range egress.MirrorsOf(s.Outside.Mirrors, registry) {
			if u, err := url.Parse(m.URL); err == nil {
				if slices.Contains(s.Outside.PlainHTTP, u.Host) {
					u.Scheme = "http"
				}
				if api := u.Scheme + "://" + u.Host + "/v2" + u.Path; !slices.Contains(v.Mirrors, api) {
					v.Mirrors = append(v.Mirrors, api)
				}
			}
		}
		folder := strings.Replace(registry, egress.AnyRegistry, "_default", 1)
		files = append(files, RuntimeFile{Name: RegistryDir + "/" + folder + "/hosts.toml", Data: render("hosts.toml", v)})
	}
	return files
}

// loginsByHost keys the logins by the host that containerd dials. The first for a host wins, as in the agent's pulls.
func loginsByHost(logins []Login) map[string]Login {
	byHost := map[string]Login{}
	for _, l := range slices.Backward(logins) {
		host := egress.RegistryName(l.Registry)
		if host == "docker.io" {
			host = "registry-1.docker.io"
		}
		// containerd does not start with a name that it cannot parse.
		if egress.CheckRegistry(host) == nil {
			byHost[host] = l
		}
	}
	return byHost
}
