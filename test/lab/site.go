package lab

import (
	"testing"

	"github.com/berth-project/berth/test/lab/rig"
)

// The addresses of the servers that a site may have.
const (
	// PrivateRegistry and OtherPrivateRegistry are two addresses of the registry that StartPrivateRegistry starts.
	PrivateRegistry      = rig.PrivateRegistry
	OtherPrivateRegistry = rig.OtherPrivateRegistry
	// ProxyPort is the port, at Gateway, of the proxy that StartProxy starts.
	ProxyPort = rig.ProxyPort
)

// StartPrivateRegistry serves the lab's images again, over TLS and only to these users, for the life of the cluster.
// It returns the file with the CA, which no host knows.
func (c *Cluster) StartPrivateRegistry(t testing.TB, passwords map[string]string) (caFile string) {
	t.Helper()
	c.SetRegistryUsers(t, passwords)
	caFile, err := c.cluster.StartPrivateRegistry(t.Context())
	must(t, err)
	return caFile
}

// SetRegistryUsers replaces the private registry's passwords, by user.
func (c *Cluster) SetRegistryUsers(t testing.TB, passwords map[string]string) {
	t.Helper()
	must(t, c.cluster.SetRegistryUsers(passwords))
}

// StartProxy starts an HTTP proxy that asks for a password, for the life of the cluster.
func (c *Cluster) StartProxy(t testing.TB) rig.Proxy {
	t.Helper()
	p, err := c.cluster.StartProxy()
	must(t, err)
	return p
}
