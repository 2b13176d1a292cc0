package metal

import (
	"net"
	"net/netip"
	"net/url"
	"slices"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/imaging"
	"github.com/berth-project/berth/internal/netboot"
)

// addressFor returns this machine's address as a host would reach it. That is known if a lease has an address, and is
// otherwise the best of several guesses.
func addressFor(c netboot.Config, links []imaging.Link, bmc *v1alpha3.RedfishSpec, apiServer string) (netip.Addr, error) {
	if c.Address.IsValid() {
		return c.Address, nil
	}
	var candidates []netip.Addr
	for _, link := range links {
		if link.Address.IsValid() {
			candidates = append(candidates, facing("//"+link.Address.Addr().String()))
		}
	}
	if len(c.Interfaces) > 0 {
		candidates = append(candidates, ownAddresses(c.Interfaces)...)
	}
	if bmc != nil {
		candidates = append(candidates, facing(bmc.URL))
	}
	candidates = append(candidates, facing(apiServer))
	// On a control plane node the API server may be on loopback, which tells nothing.
	candidates = append(candidates, ownAddresses(nil)...)
	if i := slices.IndexFunc(candidates, netip.Addr.IsGlobalUnicast); i >= 0 {
		return candidates[i], nil
	}
	return netip.Addr{}, fail(reasonInvalidSpec, "the metal controller has no IPv4 route to the host; give it --address")
}

// facing returns this machine's address on the route to a URL's host, which is not valid if there is no route.
func facing(peer string) netip.Addr {
	u, err := url.Parse(peer)
	if err != nil {
		return netip.Addr{}
	}
	// Connecting a UDP socket looks the route up, and sends nothing.
	conn, err := net.Dial("udp4", net.JoinHostPort(u.Hostname(), "9"))
	if err != nil {
		return netip.Addr{}
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
}

// ownAddresses returns the IPv4 addresses of the named links, or of all, as far as they are up and can be read.
func ownAddresses(names []string) (all []netip.Addr) {
	links, _ := net.Interfaces()
	for _, link := range links {
		if link.Flags&net.FlagUp == 0 || len(names) > 0 && !slices.Contains(names, link.Name) {
			continue
		}
		addresses, _ := link.Addrs()
		for _, a := range addresses {
			if p, err := netip.ParsePrefix(a.String()); err == nil && p.Addr().Is4() {
				all = append(all, p.Addr())
			}
		}
	}
	return all
}
