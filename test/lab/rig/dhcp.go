package rig

import (
	"context"
	"errors"
	"path/filepath"
	"strings"

	"github.com/vishvananda/netlink"
)

// StartSiteDHCP starts a DHCP server that is not Berth's, on a machine of its own. It gives a server its address, and
// says nothing of booting.
func (c *Cluster) StartSiteDHCP(ctx context.Context, client *Server) (stop func() error, err error) {
	root, err := serversTree.Dir(ctx)
	if err != nil {
		return nil, err
	}
	machine, err := c.newHost(HostOptions{})
	if err != nil {
		return nil, err
	}
	network, err := newNamespace()
	if err != nil {
		return nil, err
	}
	var server *Process
	stop = func() error {
		server.Kill()
		defer network.close()
		return errors.Join(machine.unplug(), removeTree(machine.dir))
	}
	cable := netlink.NewVeth(netlink.NewLinkAttrs())
	cable.PeerName, cable.PeerNamespace = "eth0", netlink.NsFd(network.file.Fd())
	facts := struct{ IP, MAC, Gateway, Leases string }{client.IP, client.MAC(), Gateway, machine.path("leases")}
	err = errors.Join(
		machine.plugIn(cable),
		network.enter(func() error { return bringUp("eth0", machine.IP) }),
		render(machine.dir, "udhcpd.conf", facts))
	if err != nil {
		return stop, err
	}
	if server, err = c.run.startIn(network, filepath.Join(root, "usr/bin/busybox"), "udhcpd", "-f", machine.path("udhcpd.conf")); err != nil {
		return stop, err
	}
	return stop, server.await(startTimeout, func() error {
		if !strings.Contains(server.Log(), "started") {
			return errors.New("it has not said that it started")
		}
		return nil
	})
}
