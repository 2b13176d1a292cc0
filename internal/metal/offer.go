package metal

import (
	"context"
	"net"
	"net/netip"
	"net/url"
	"slices"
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
	links, err := order.Links(b.Netboot.DHCPLeases)
	if err != nil {
		return nil, fail(reasonInvalidSpec, "%v", err)
	}
	server, err := p.addressFor(links, p.Input.Redfish)
	if err != nil {
		return nil, err
	}
	b.SourceServer = server.String()
	argument, err := imaging.Ticket{
		Server: p.installerURL(b.SourceServer), Pin: p.keys.pin, Secret: p.keys.installerSecret(p.op.UID, b.ID), Links: links,
	}.Argument()
	if err != nil {
		return nil, fail(reasonInvalidSpec, "dhcpLeases: %v", err)
	}
	boot := &netboot.Boot{
		ID: id, Architecture: b.Netboot.TargetArchitecture(),
		Dir: images.netboot.Dir, ISO: images.netboot.ISO, Server: server, Argument: argument,
	}
	p.jobs.offer(p.job, boot, links)
	return boot, nil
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

// directory tells the network boot servers whom to answer, from the cache and the jobs alone.
type directory struct{ *site }

func (d directory) ByMAC(mac string) (netboot.Host, bool) {
	machines, err := d.machinesBy(context.Background(), byMAC, mac)
	machines = slices.DeleteFunc(machines, func(m v1alpha3.Machine) bool { return m.Labels[v1alpha3.MachineSiteLabelKey] != d.Site })
	// A replace keeps the cards that it began with, whatever becomes of the Machine's.
	for _, offer := range d.jobs.offersTo(mac) {
		if n := d.installing(offer); n != nil && n.TargetBootProtocol() == v1alpha3.PXEBootProtocolVirtualMedia {
			return hostOf(offer.Name, n, mac, nil)
		} else if n != nil {
			return hostOf(offer.Name, n, mac, offer.Boot)
		}
	}
	if err != nil || len(machines) != 1 {
		return netboot.Host{}, false
	}
	return hostOf(machines[0].Name, machines[0].Spec.Netboot(), mac, nil)
}

// ByID serves an ISO from before it is inserted until it is ejected, since a BMC may hang on one that vanishes. An
// installer that starts from it at the wrong time is refused at its first request.
func (d directory) ByID(id string) (netboot.Host, bool) {
	d.jobs.mu.RLock()
	defer d.jobs.mu.RUnlock()
	host, found := d.jobs.offers[id]
	return host, found
}

// installing returns the netboot settings of the replace that has made an offer, if that may start its installer now.
func (d directory) installing(offer netboot.Host) *v1alpha3.PXESpec {
	ops, _ := d.operationsBy(context.Background(), byMachine, offer.Name) // The index exists.
	for _, op := range ops {
		if r := newRecord(&op); r.mayInstall() && offer.Boot.ID == d.keys.bootID(op.UID, r.BootMedia.ID) {
			return r.BootMedia.Netboot
		}
	}
	return nil
}

func hostOf(name string, n *v1alpha3.PXESpec, mac string, boot *netboot.Boot) (netboot.Host, bool) {
	links, _ := order.Links(n.DHCPLeases) // The Machine's conditions name a mistake.
	i := slices.IndexFunc(links, func(l imaging.Link) bool { return l.MAC == mac })
	if i < 0 {
		return netboot.Host{}, false
	}
	return netboot.Host{Name: name, Link: links[i], Boot: boot}, true
}

func (d directory) Saw(h netboot.Host, e netboot.Event, detail string) {
	j := d.jobs.of(h.Name)
	if j == nil || h.Boot == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	switch e {
	case netboot.Discovered:
		j.heard.discovered = true
	case netboot.LoaderSent:
		j.heard.loaderSent = true
	case netboot.Trouble:
		j.heard.trouble = detail
	}
}

// mayInstall reports whether an installer may run now. Nothing else lets one be served, or write.
func (r *record) mayInstall() bool {
	b := r.BootMedia
	return b != nil && (b.Phase == v1alpha3.BootMediaBooting || b.Phase == v1alpha3.BootMediaInstalling) && !b.ImageWritten && !r.aborted()
}

// aborted reports whether a HostReplace is on its way out, or is about to be.
func (r *record) aborted() bool {
	return r.over() || r.op.DeletionTimestamp != nil || r.holds(v1alpha3.MachineOperationTargetConditionAborted)
}
