package metal

import (
	"context"
	"slices"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/imaging"
	"github.com/berth-project/berth/internal/metal/order"
	"github.com/berth-project/berth/internal/netboot"
)

// directory tells the network boot servers whom to answer, from the cache and the jobs alone.
type directory struct{ *site }

func (d directory) ByMAC(mac string) (netboot.Host, bool) {
	machines, err := d.machinesBy(context.Background(), byMark, cardMark(mac))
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
	if j := d.jobs.of(h.Name); j != nil && h.Boot != nil {
		j.hear(e, detail)
	}
}
