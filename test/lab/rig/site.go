package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"

	"golang.org/x/crypto/bcrypt"
	"k8s.io/client-go/util/cert"
)

// The private registry answers at two addresses, so that a host can have another login for each.
const (
	PrivateRegistry      = Gateway + ":" + privatePort
	OtherPrivateRegistry = clusterDNS + ":" + privatePort

	privatePort = "5443"
	// ProxyPort is the site's proxy's, at Gateway.
	ProxyPort = "3128"
)

func (c *Cluster) listens(address string) func() error {
	return func() error {
		conn, err := c.net.dial(context.Background(), "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

// StartPrivateRegistry serves the images of the lab's registry again, over TLS and only to the users that
// SetRegistryUsers has named. It returns the file with the CA, which no host knows.
func (c *Cluster) StartPrivateRegistry(ctx context.Context) (caFile string, err error) {
	root, err := serversTree.Dir(ctx)
	if err != nil {
		return "", err
	}
	chain, key, err := cert.GenerateSelfSignedCertKey(Gateway, []net.IP{net.ParseIP(clusterDNS)}, nil)
	if err != nil {
		return "", err
	}
	certificates, err := cert.ParseCertsPEM(chain)
	if err != nil {
		return "", err
	}
	ca, err := cert.EncodeCertificates(certificates[1])
	err = errors.Join(err,
		writeFiles(c.dir, map[string][]byte{"private.crt": chain, "private.key": key, "private-ca.crt": ca}),
		render(c.dir, "private-registry.yaml", struct{ Dir, Port string }{c.dir, privatePort}))
	if err != nil {
		return "", err
	}
	_, err = c.serve(c.listens(PrivateRegistry), filepath.Join(root, "usr/bin/docker-registry"), "serve", c.path("private-registry.yaml"))
	return c.path("private-ca.crt"), err
}

// SetRegistryUsers replaces the private registry's passwords, by user.
func (c *Cluster) SetRegistryUsers(passwords map[string]string) error {
	var text []byte
	for user, password := range passwords {
		secretPasswords.Store(password, true)
		hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
		if err != nil {
			return err
		}
		text = fmt.Appendf(text, "%s:%s\n", user, hash)
	}
	return errors.Join(os.WriteFile(c.path("users.new"), text, 0o600), os.Rename(c.path("users.new"), c.path("users")))
}

// Proxy is a tinyproxy that asks for a password. Its log has a line for each request.
type Proxy struct {
	*Process
	// URL holds the login.
	URL string
}

// StartProxy starts the site's proxy.
func (c *Cluster) StartProxy() (p Proxy, err error) {
	facts := struct{ Address, Port, User, Password string }{Gateway, ProxyPort, "site", "open-sesame"}
	secretPasswords.Store(facts.Password, true)
	if err := render(c.dir, "tinyproxy.conf", facts); err != nil {
		return p, err
	}
	address := net.JoinHostPort(Gateway, ProxyPort)
	p.URL = (&url.URL{Scheme: "http", User: url.UserPassword(facts.User, facts.Password), Host: address}).String()
	p.Process, err = c.serve(c.listens(address), "tinyproxy", "-d", "-c", c.path("tinyproxy.conf"))
	return p, err
}
