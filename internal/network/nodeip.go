// Package network reads and changes the host's network, which the machine shares.
package network

import (
	"context"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
)

// elsewhere stands for "any other network" in a route lookup. Nothing is sent to these documentation addresses.
var elsewhere = []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}

// Addresses lists the host's addresses that a node could have.
func Addresses() ([]netip.Addr, error) {
	found, err := net.InterfaceAddrs()
	if err != nil {
		return nil, err
	}
	var all []netip.Addr
	for _, a := range found {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			all = append(all, prefix.Addr())
		}
	}
	return all, nil
}

// ChooseNodeIP returns the address from which the host reaches the API server, since the API server is likeliest to
// reach it there too. Failing that it takes the default route's. It first takes any of the preferred that the host has,
// and returns the zero Addr if there is no route at all.
func ChooseNodeIP(ctx context.Context, apiServer string, preferred ...netip.Addr) (netip.Addr, error) {
	own, err := Addresses()
	if err != nil {
		return netip.Addr{}, err
	}
	for _, ip := range preferred {
		if slices.Contains(own, ip) {
			return ip, nil
		}
	}
	for _, peer := range append(lookup(ctx, apiServer), elsewhere...) {
		routes, err := netlink.RouteGet(peer.AsSlice())
		if err != nil || len(routes) == 0 {
			continue
		}
		if src, _ := netip.AddrFromSlice(routes[0].Src); slices.Contains(own, src.Unmap()) {
			return src.Unmap(), nil
		}
	}
	return netip.Addr{}, nil
}

// lookup returns a server's addresses, IPv4 first, or none: a machine must also start while DNS is down.
func lookup(ctx context.Context, server string) []netip.Addr {
	u, err := url.Parse(server)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	found, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", u.Hostname())
	for i := range found {
		found[i] = found[i].Unmap()
	}
	slices.SortFunc(found, netip.Addr.Compare)
	return found
}
