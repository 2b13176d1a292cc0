package metal

import (
	"net"
	"strconv"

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
	server, err := addressFor(p.Netboot, links, p.Input.Redfish, p.apiServer)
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
