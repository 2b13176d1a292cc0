package rig

import (
	"context"
	"io"
	"net"
	"path/filepath"
)

// StartLoopbackRegistry starts an empty registry that lasts as long as the control plane, and returns its address.
func (c *ControlPlane) StartLoopbackRegistry(ctx context.Context) (string, error) {
	root, err := serversTree.Dir(ctx)
	if err != nil {
		return "", err
	}
	port, err := freePort()
	if err != nil {
		return "", err
	}
	address := net.JoinHostPort(loopback, port)
	if err := render(c.dir, "registry.yaml", struct{ Registry, RegistryDir string }{address, c.path("registry")}); err != nil {
		return "", err
	}
	_, err = c.serve(c.net.answers("http://"+address+"/v2/"), filepath.Join(root, "usr/bin/docker-registry"), "serve", c.path("registry.yaml"))
	return address, err
}

// StartRegistry starts an empty registry on loopback with nothing beside it. Closing the result ends it.
func (r *Run) StartRegistry(ctx context.Context) (address string, end io.Closer, err error) {
	c := &ControlPlane{run: r}
	if c.dir, err = r.newDir("registry"); err == nil {
		address, err = c.StartLoopbackRegistry(ctx)
	}
	return address, c, err
}

// FreeAddress returns an address on loopback that stays free until a server is started on it.
func FreeAddress() (string, error) {
	port, err := freePort()
	return net.JoinHostPort(loopback, port), err
}
