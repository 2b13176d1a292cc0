package rig

import (
	"context"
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
