package seed

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/berth-project/berth/internal/imaging"
)

// card is a link as the templates see it.
type card struct {
	imaging.Link
	Name string
	// Metric rises from card to card, so that a router that DHCP names takes its place in the leases' order.
	Metric int
	// Spare cards do not hold up the boot, since their cable may be missing.
	Spare bool
}

// cards keeps only the first gateway. With most renderers cloud-init 22 drops a route's metric, and two would fight.
func cards(links []imaging.Link) []card {
	all, routed := make([]card, len(links)), false
	awaited := leadsOut(links)
	for i, l := range links {
		if routed {
			l.Gateway = netip.Addr{}
		}
		routed = routed || l.Gateway.IsValid()
		all[i] = card{Link: l, Name: fmt.Sprintf("berth%d", i), Metric: 100 * (i + 1), Spare: i != awaited}
	}
	return all
}

// leadsOut returns the link that is likeliest to reach the cluster: by a gateway, or else by DHCP, or else the first.
func leadsOut(links []imaging.Link) int {
	if i := slices.IndexFunc(links, func(l imaging.Link) bool { return l.Gateway.IsValid() }); i >= 0 {
		return i
	}
	return max(0, slices.IndexFunc(links, func(l imaging.Link) bool { return !l.Address.IsValid() }))
}

// networkFiles has the settings for systemd-networkd and for NetworkManager. An image runs one, and ignores the other's.
func networkFiles(links []imaging.Link) (files []file, err error) {
	for _, c := range cards(links) {
		networkd, errNetworkd := execute("networkd", c)
		manager, errManager := execute("nmconnection", c)
		err = errors.Join(err, errNetworkd, errManager)
		files = append(files,
			file{Path: "/etc/systemd/network/10-" + c.Name + ".network", Mode: 0o644, Text: networkd},
			file{Path: "/etc/NetworkManager/system-connections/" + c.Name + ".nmconnection", Mode: 0o600, Text: manager})
	}
	return files, err
}
