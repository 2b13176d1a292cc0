package metal

import (
	"net"
	"net/netip"
	"net/url"
	"strconv"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/imaging"
	"github.com/berth-project/berth/internal/metal/order"
	"github.com/berth-project/berth/internal/netboot"
)

// offerInstaller makes the present attempt's boot known to the network boot servers.
func (p *pass) offerInstaller(images *images) (*netboot.Boot, error) {
	b := p.BootMedia
	id := p.keys.bootID(p.op.UID, b.ID)
	if boot := p.job.boot; boot != nil && boot.ID == id {
		b.SourceServer = boot.Server.String()
		return boot, nil
	}
	boot, links, err := p.ticket()
	if err != nil {
		return nil, err
	}
	boot.ID, boot.Dir, boot.ISO, b.SourceServer = id, images.netboot.Dir, images.netboot.ISO, boot.Server.String()
	p.jobs.offer(p.job, boot, links)
	return boot, nil
}

// ticket returns the part of the present attempt's boot that needs no image, and the cards that it is for.
func (p *pass) ticket() (*netboot.Boot, []imaging.Link, error) {
	b := p.BootMedia
	links, err := order.Links(b.Netboot.DHCPLeases)
	if err != nil {
		return nil, nil, fail(reasonInvalidSpec, "%v", err)
	}
	server, err := p.addressFor(links, p.Input.Redfish)
	if err != nil {
		return nil, nil, err
	}
	argument, err := imaging.Ticket{
		Server: p.installerURL(server.String()), Pin: p.keys.pin, Secret: p.keys.installerSecret(p.op.UID, b.ID), Links: links,
	}.Argument()
	if err != nil {
		return nil, nil, fail(reasonInvalidSpec, "dhcpLeases: %v", err)
	}
	return &netboot.Boot{Architecture: b.Netboot.TargetArchitecture(), Server: server, Argument: argument}, links, nil
}

func (s *site) installerURL(address string) string {
	return "https://" + net.JoinHostPort(address, strconv.Itoa(s.installerPort))
}

// addressFor returns this machine's address as a host would reach it: on the route to the host, or else to its BMC,
// or else to the API server.
func (s *site) addressFor(links []imaging.Link, bmc *v1alpha3.RedfishSpec) (netip.Addr, error) {
	if s.Netboot.Address.IsValid() {
		return s.Netboot.Address, nil
	}
	var peers []string
	for _, link := range links {
		if link.Address.IsValid() {
			peers = append(peers, "//"+link.Address.Addr().String())
		}
	}
	if bmc != nil {
		peers = append(peers, bmc.URL)
	}
	for _, peer := range append(peers, s.apiServer) {
		u, err := url.Parse(peer)
		if err != nil {
			continue
		}
		// Connecting a UDP socket looks the route up, and sends nothing.
		if conn, err := net.Dial("udp4", net.JoinHostPort(u.Hostname(), "9")); err == nil {
			defer conn.Close()
			return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(), nil
		}
	}
	return netip.Addr{}, fail(reasonInvalidSpec, "the metal controller has no IPv4 route to the host; give it --address")
}
