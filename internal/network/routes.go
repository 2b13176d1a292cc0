package network

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// RouteProtocol signs Berth's routes. `ip route show proto 177` lists them.
	RouteProtocol = 177
	// routeMetric lets any other route to the same range win, and keeps Berth from replacing one.
	routeMetric = 1077
)

// Route is one of Berth's routes. Without a Link it declares its destination unreachable.
type Route struct {
	To          netip.Prefix
	Link, MTU   int
	Via, Source netip.Addr
	// OnLink says that Via is a neighbour, although no subnet of the link holds it.
	OnLink bool
	// Encap cannot be read back, so a route with one is set anew whenever Renew is.
	Encap netlink.Encap
	Renew bool
}

func (r Route) kernels() *netlink.Route {
	k := &netlink.Route{
		Dst: IPNet(r.To), LinkIndex: r.Link, MTU: r.MTU, Src: r.Source.AsSlice(), Encap: r.Encap,
		Protocol: RouteProtocol, Priority: routeMetric, Type: unix.RTN_UNICAST,
	}
	switch {
	case r.Link == 0:
		k.Type = unix.RTN_UNREACHABLE
	case !r.Via.IsValid():
	case r.Via.Is4() == r.To.Addr().Is4():
		k.Gw = r.Via.AsSlice()
	default:
		k.Via = &netlink.Via{AddrFamily: unix.AF_INET6, Addr: r.Via.AsSlice()}
	}
	if r.OnLink {
		k.Flags = unix.RTNH_F_ONLINK
	}
	return k
}

func (r Route) is(k netlink.Route) bool {
	if r.Link == 0 {
		return k.Type == unix.RTN_UNREACHABLE
	}
	via := k.Gw
	if other, ok := k.Via.(*netlink.Via); ok {
		via = other.Addr
	}
	return !r.Renew && k.LinkIndex == r.Link && k.MTU == r.MTU && AddrOf(via) == r.Via && AddrOf(k.Src) == r.Source
}

// maxErrors bounds a report on thousands of things that fail alike.
const maxErrors = 3

// Failures gathers the first few errors of many steps that do not depend on each other.
type Failures []error

// Add notes an error, if there is one.
func (f *Failures) Add(err error, format string, args ...any) {
	if err != nil && len(*f) < maxErrors {
		*f = append(*f, fmt.Errorf(format+": %w", append(args, err)...))
	}
}

// SetRoutes makes these all of Berth's routes. One that is right already is not touched.
func SetRoutes(routes []Route) error {
	h, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer h.Close()
	have, err := Dump(func() ([]netlink.Route, error) {
		return h.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Protocol: RouteProtocol}, netlink.RT_FILTER_PROTOCOL)
	})
	if err != nil {
		return err
	}
	surplus := map[netip.Prefix]netlink.Route{}
	for _, k := range have {
		if k.Priority == routeMetric {
			surplus[PrefixOf(k.Dst)] = k
		}
	}
	var failures Failures
	for _, r := range routes {
		if k, there := surplus[r.To]; !there || !r.is(k) {
			failures.Add(h.RouteReplace(r.kernels()), "setting the route to %s", r.To)
		}
		delete(surplus, r.To)
	}
	for to, k := range surplus {
		doomed := &netlink.Route{Dst: k.Dst, Protocol: RouteProtocol, Priority: routeMetric, Type: k.Type}
		failures.Add(UnlessGone(h.RouteDel(doomed)), "deleting the route to %s", to)
	}
	return errors.Join(failures...)
}

// WatchRoutes calls lost, from another goroutine, whenever one of Berth's routes is deleted. ended is closed once it
// watches no more, which is after stop is closed or the kernel has dropped messages.
func WatchRoutes(stop <-chan struct{}, lost func()) (ended <-chan struct{}, err error) {
	updates, done := make(chan netlink.RouteUpdate), make(chan struct{})
	if err := netlink.RouteSubscribe(updates, stop); err != nil {
		return nil, err
	}
	go func() {
		defer close(done)
		for u := range updates {
			if u.Type == unix.RTM_DELROUTE && u.Protocol == RouteProtocol {
				lost()
			}
		}
	}()
	return done, nil
}
