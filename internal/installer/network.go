package installer

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/imaging"
)

// networkTimeout allows for a card's firmware, link training and a switch's spanning tree many times over.
const networkTimeout = 10 * time.Minute

// cards returns the Ethernet cards that have a driver by now.
func cards() []net.Interface {
	all, _ := net.Interfaces() // Callers ask again, or report that there is none.
	return slices.DeleteFunc(all, func(card net.Interface) bool { return len(card.HardwareAddr) != 6 })
}

// bringUp returns once one card has an address. The others, and those that appear later, follow until ctx ends.
func bringUp(ctx context.Context, links []imaging.Link, log *slog.Logger) error {
	up := make(chan struct{})
	ready := sync.OnceFunc(func() { close(up) })
	go func() {
		started := map[int]bool{}
		for sleep(ctx, pollInterval) == nil {
			for _, card := range cards() {
				i := slices.IndexFunc(links, func(l imaging.Link) bool { return strings.EqualFold(l.MAC, card.HardwareAddr.String()) })
				if started[card.Index] || (i < 0 && len(links) > 0) {
					continue
				}
				started[card.Index] = true
				c := connection{card: card, metric: 100 + card.Index, log: log.With("card", card.Name, "mac", card.HardwareAddr.String())}
				if i >= 0 {
					c.want, c.metric = links[i], 100+i
				}
				go c.keep(ctx, ready)
			}
		}
	}()
	for start := time.Now(); time.Since(start) < networkTimeout; {
		select {
		case <-up:
			return nil
		case <-time.After(20 * time.Second):
			log.Warn("waiting for the network", "cards", describeCards(links))
		}
	}
	return fmt.Errorf("no network after %v, and no disk was touched: %s", networkTimeout, describeCards(links))
}

func describeCards(links []imaging.Link) string {
	var states []string
	found := cards()
	for _, link := range links {
		if !slices.ContainsFunc(found, func(card net.Interface) bool { return strings.EqualFold(link.MAC, card.HardwareAddr.String()) }) {
			states = append(states, link.MAC+" is missing or has no driver")
		}
	}
	for _, card := range found {
		state := "has a link but no address"
		if card.Flags&net.FlagUp == 0 {
			state = "is not in use"
		} else if card.Flags&net.FlagRunning == 0 {
			state = "has no link"
		}
		states = append(states, card.HardwareAddr.String()+" "+state)
	}
	if len(states) == 0 {
		return "no card has a driver"
	}
	return strings.Join(states, "; ")
}

// connection sets up one card.
type connection struct {
	card   net.Interface
	want   imaging.Link
	metric int
	log    *slog.Logger
}

// keep tries until the card has its address, and asks for a lease again halfway through it.
func (c connection) keep(ctx context.Context, ready func()) {
	for lastErr := ""; ; {
		pause, err := c.configure(ctx)
		if err == nil {
			if ready(); c.want.Address.IsValid() {
				return
			}
		} else if pause = time.Second; err.Error() != lastErr && ctx.Err() == nil {
			lastErr = err.Error()
			c.log.Warn("no address yet", "error", err)
		}
		if sleep(ctx, pause) != nil {
			return
		}
	}
}

func (c connection) configure(ctx context.Context) (renewIn time.Duration, err error) {
	link, err := netlink.LinkByIndex(c.card.Index)
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	// The routes of a card without a carrier would draw traffic away from one that has.
	for err == nil && link.Attrs().RawFlags&unix.IFF_LOWER_UP == 0 {
		if err = sleep(ctx, pollInterval); err == nil {
			link, err = netlink.LinkByIndex(c.card.Index)
		}
	}
	if err != nil {
		return 0, err
	}
	if address := c.want.Address; address.IsValid() {
		var routes dhcpv4.Routes
		if gateway := c.want.Gateway; gateway.IsValid() {
			routes = append(routes, &dhcpv4.Route{Router: gateway.AsSlice()})
		}
		return 0, c.apply(link, ipNet(address), routes)
	}

	client, err := nclient4.New(c.card.Name, nclient4.WithTimeout(2*time.Second))
	if err != nil {
		return 0, err
	}
	defer client.Close()
	lease, err := client.Request(ctx, dhcpv4.WithRequestedOptions(dhcpv4.OptionClasslessStaticRoute))
	if err != nil {
		return 0, fmt.Errorf("DHCP: %w", err)
	}
	ack := lease.ACK
	address := &net.IPNet{IP: ack.YourIPAddr, Mask: ack.SubnetMask()}
	if address.Mask == nil {
		address.Mask = address.IP.DefaultMask()
	}
	routes := ack.ClasslessStaticRoute()
	if routers := ack.Router(); len(routes) == 0 && len(routers) > 0 {
		routes = append(routes, &dhcpv4.Route{Router: routers[0]})
	}
	return max(ack.IPAddressLeaseTime(time.Hour)/2, 10*time.Second), c.apply(link, address, routes)
}

func (c connection) apply(link netlink.Link, address *net.IPNet, routes dhcpv4.Routes) error {
	err := netlink.AddrReplace(link, &netlink.Addr{IPNet: address, Flags: unix.IFA_F_NODAD})
	if err != nil {
		return fmt.Errorf("setting the address %s: %w", address, err)
	}
	for _, r := range routes {
		route := &netlink.Route{LinkIndex: c.card.Index, Dst: r.Dest, Priority: c.metric, Scope: netlink.SCOPE_LINK}
		if !r.Router.IsUnspecified() {
			route.Gw, route.Scope = r.Router, netlink.SCOPE_UNIVERSE
			if !address.Contains(r.Router) {
				route.SetFlag(netlink.FLAG_ONLINK)
			}
		}
		// The server may be within reach without it.
		if err := netlink.RouteReplace(route); err != nil {
			c.log.Warn("a route cannot be set", "gateway", r.Router, "error", err)
		}
	}
	c.log.Info("the card is up", "address", address.String())
	return nil
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
