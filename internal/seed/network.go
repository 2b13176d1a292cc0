package seed

import (
	"errors"
	"fmt"

	"github.com/berth-project/berth/internal/imaging"
)

// card is a link as the templates see it.
type card struct {
	imaging.Link
	Name string
	// Metric rises from card to card, so that the first gateway is used and the others stand by.
	Metric int
	// Spare cards do not hold up the boot, since their cable may be missing.
	Spare bool
}

// Remote reports whether the gateway lies outside the card's own network.
func (c card) Remote() bool { return !c.Address.Contains(c.Gateway) }

func cards(links []imaging.Link) []card {
	all := make([]card, len(links))
	for i, l := range links {
		all[i] = card{Link: l, Name: fmt.Sprintf("berth%d", i), Metric: 100 * (i + 1), Spare: i > 0}
	}
	return all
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
