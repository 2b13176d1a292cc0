package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/berth-project/berth/internal/controllerlink"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/network"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/systemd"
)

func (p *preflight) controller(ctx context.Context) {
	c := p.cfg.Controller
	// A host that was admitted trusts what the controller last told it, which may be newer than its configuration.
	if admitted, _ := controllerlink.StoredCredential(string(p.cfg.State())); admitted != nil || c.URL == "" || c.CAHash+c.CA == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	switch err := (controllerlink.Controller{URL: c.URL, CAHash: c.CAHash, CA: c.CA, Proxy: p.cfg.Node.Proxy}).Probe(ctx); {
	case errors.Is(err, controllerlink.ErrControllerUntrusted):
		p.fail("take the address and the CA hash from `kubectl berth token create`", "%v", err)
	case errors.Is(err, controllerlink.ErrClock):
		p.warn("timedatectl set-ntp true; the agent keeps trying", "%v", err)
	case err != nil:
		p.warn("check the address, and that berth-controller runs; the agent keeps trying", "%v", err)
	}
}

func (p *preflight) address(context.Context) {
	own, err := network.Addresses()
	want, _ := netip.ParseAddr(p.cfg.Node.IP)
	switch {
	case err != nil:
		p.fail("check that `ip address` works", "%v", err)
	case want.IsValid() && !slices.Contains(own, want):
		p.fail(fmt.Sprintf("give --node-ip one of %v, or leave it out", own), "the node IP %s is not an address of this host", want)
	case len(own) == 0:
		p.warn("bring the network up; the agent keeps trying", "the host has no network address")
	}
}

func (p *preflight) dns(context.Context) {
	if len(p.cfg.Node.Resolvers) > 0 {
		return
	}
	const fix = "list the real name servers under node.resolvers in the configuration"
	switch r, err := network.HostResolvers(); {
	case err != nil:
		p.fail(fix, "%v", err)
	case r.LoopbackOnly:
		p.fail(fix, "/etc/resolv.conf names only loopback servers, which pods cannot reach")
	case len(r.Servers) == 0:
		p.warn(fix, "the host has no name server, so the node can reach only addresses and the names in /etc/hosts")
	}
}

func active(ctx context.Context, unit string) bool {
	state, err := systemd.Unit(unit).State(ctx)
	return err == nil && !state.Stopped()
}

func (p *preflight) otherKubelet(ctx context.Context) {
	for _, unit := range []string{"kubelet", "k3s", "k3s-agent", "rke2-agent", "rke2-server", "k0sworker"} {
		if active(ctx, unit+".service") {
			p.fail("systemctl disable --now "+unit, "%s.service already makes this host a Kubernetes node", unit)
			return
		}
	}
	if active(ctx, hostpath.MachineUnit) {
		return
	}
	for _, port := range []int{node.KubeletPort, node.KubeletHealthPort} {
		listener, err := net.Listen("tcp", fmt.Sprintf(":%d", port))
		if err != nil {
			p.fail(fmt.Sprintf("stop the program that `ss -ltnp sport = :%d` shows", port), "port %d, which the kubelet needs, is in use", port)
			continue
		}
		listener.Close()
	}
}

func (p *preflight) docker(ctx context.Context) {
	if active(ctx, "docker.service") {
		p.warn(`set "ip-forward-no-drop": true in /etc/docker/daemon.json, or run iptables -P FORWARD ACCEPT`,
			"Docker is running, and by default drops forwarded packets, which pods' are")
	}
}
