package residue

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/network"
)

func (s *sweep) links() (things []thing, err error) {
	links, err := network.Dump(netlink.LinkList)
	for _, link := range links {
		name := link.Attrs().Name
		// The names of the bridges are not known at the baseline, so that holds every link.
		if !s.isNew("link " + name) {
			continue
		}
		switch name {
		case ipvsLink:
			s.leave("kube-proxy's IPVS virtual servers stay until the host reboots; `ipvsadm` lists and removes them.")
		case ipipLink:
			s.leave("The link %s, with any address on it, stays until the host reboots: it belongs to the module ipip.", name)
		}
		if !matches(knownLinks, name) && (link.Type() != "bridge" || !slices.Contains(s.pods.Bridges, name)) {
			continue
		}
		things = append(things, thing{"link " + name, func() error {
			for _, port := range links {
				if port.Attrs().MasterIndex == link.Attrs().Index && !leadsToPod(port) && !matches(knownLinks, port.Attrs().Name) {
					return fmt.Errorf("the host's link %s is attached to it", port.Attrs().Name)
				}
			}
			return network.UnlessGone(netlink.LinkDel(link))
		}})
	}
	return things, err
}

func leadsToPod(link netlink.Link) bool { return link.Type() == "veth" && link.Attrs().NetNsID >= 0 }

func (s *sweep) routes() (things []thing, err error) {
	var doubtful []string
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		routes, err := network.Dump(func() (routes []netlink.Route, err error) {
			// A router may hold a million routes, so only those that could be a pod network's are kept.
			return routes, netlink.RouteListFilteredIter(family, &netlink.Route{}, netlink.RT_FILTER_TABLE, func(r netlink.Route) bool {
				if r.Dst != nil && (isMarkedRoute(r) || couldLeadToNode(r)) {
					routes = append(routes, r)
				}
				return true
			})
		})
		if err != nil {
			return things, err
		}
		for _, r := range routes {
			dst := prefixOf(r.Dst.IP, r.Dst.Mask)
			name := fmt.Sprintf("route to %s in table %d", dst, r.Table)
			r.Flags &= unix.RTNH_F_ONLINK // The others are the kernel's remarks, which it does not take back.
			switch {
			case isMarkedRoute(r) || s.pods.isNodeRange(dst):
				things = append(things, thing{name, func() error { return network.UnlessGone(netlink.RouteDel(&r)) }})
			case s.isNew(name) && (s.pods.holds(dst) || !s.knowsClusterRange(dst)) && !goesWithLink(r):
				doubtful = append(doubtful, dst.String())
			}
		}
	}
	if more := len(doubtful) - maxNamed; more > 0 {
		doubtful = append(doubtful[:maxNamed], fmt.Sprintf("%d more", more))
	}
	if len(doubtful) > 0 {
		s.leave("The routes to %s are new since the machine started, but may be the host's own; `ip route del` removes one.", strings.Join(doubtful, ", "))
	}
	return things, nil
}

const maxNamed = 8

func (s *sweep) knowsClusterRange(like netip.Prefix) bool {
	return slices.ContainsFunc(s.pods.Cluster, func(c netip.Prefix) bool { return c.Addr().Is4() == like.Addr().Is4() })
}

func goesWithLink(r netlink.Route) bool {
	link, err := netlink.LinkByIndex(r.LinkIndex)
	return err == nil && matches(knownLinks, link.Attrs().Name)
}

func isMarkedRoute(r netlink.Route) bool {
	return slices.Contains(knownRouteTables, r.Table) || slices.Contains(knownRouteProtocols, int(r.Protocol))
}

// couldLeadToNode leaves out what the kernel, DHCP or a network manager has added, each of which signs its routes.
func couldLeadToNode(r netlink.Route) bool {
	ones, _ := r.Dst.Mask.Size()
	return r.Table == unix.RT_TABLE_MAIN && ones > 0 && (r.Protocol == unix.RTPROT_BOOT || r.Protocol == unix.RTPROT_BIRD) &&
		(r.Gw != nil || r.Type == unix.RTN_BLACKHOLE)
}

// Cilium moves the rule for local addresses to this priority, to get its own in front.
const movedLocalRule = 100

func (s *sweep) policyRules() (things []thing, err error) {
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		rules, err := network.Dump(func() ([]netlink.Rule, error) { return netlink.RuleList(family) })
		if err != nil {
			return things, err
		}
		name := func(priority, table int) string {
			return fmt.Sprintf("%s policy rule %d for table %d", familyName(family), priority, table)
		}
		byCilium := slices.ContainsFunc(rules, func(r netlink.Rule) bool {
			return slices.Contains(knownRouteTables, r.Table) && !s.had[name(r.Priority, r.Table)]
		})
		for _, r := range rules {
			r.Family = family
			switch t := (thing{name: name(max(r.Priority, 0), r.Table)}); {
			case slices.Contains(knownRouteTables, r.Table):
				t.remove = func() error { return network.UnlessGone(netlink.RuleDel(&r)) }
				things = append(things, t)
			case r.Table != unix.RT_TABLE_LOCAL:
			case s.isNew(t.name) && byCilium && r.Priority == movedLocalRule && s.had[name(0, r.Table)]:
				t.remove = func() error { return restoreLocalRule(r) }
				// It goes first, while the rules that show who moved it are there.
				things = slices.Insert(things, 0, t)
			}
		}
	}
	return things, nil
}

func restoreLocalRule(moved netlink.Rule) error {
	first := netlink.NewRule()
	first.Family, first.Table, first.Priority, first.Protocol = moved.Family, moved.Table, 0, unix.RTPROT_KERNEL
	if err := netlink.RuleAdd(first); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	return network.UnlessGone(netlink.RuleDel(&moved))
}

func familyName(family int) string {
	if family == unix.AF_INET6 {
		return "IPv6"
	}
	return "IPv4"
}

func (s *sweep) ipsets() (things []thing, err error) {
	// Asking would load the module.
	if _, err := os.Stat("/sys/module/ip_set"); err != nil {
		return nil, nil //nolint:nilerr // Without the module there is no set.
	}
	sets, err := network.Dump(netlink.IpsetListAll)
	for _, set := range sets {
		if matches(knownIpsets, set.SetName) {
			things = append(things, thing{"ipset " + set.SetName, func() error { return network.UnlessGone(netlink.IpsetDestroy(set.SetName)) }})
		}
	}
	return things, err
}

// trafficFilters would go on steering the host's own traffic, by maps that nobody keeps any more.
func (s *sweep) trafficFilters() (things []thing, err error) {
	links, err := network.Dump(netlink.LinkList)
	for _, link := range links {
		for _, parent := range []uint32{netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS} {
			filters, err := network.Dump(func() ([]netlink.Filter, error) { return netlink.FilterList(link, parent) })
			if network.UnlessGone(err) != nil {
				return things, err
			}
			for _, filter := range filters {
				if bpf, ok := filter.(*netlink.BpfFilter); ok && matches(knownFilters, bpf.Name) {
					name := fmt.Sprintf("traffic filter %s on %s", bpf.Name, link.Attrs().Name)
					things = append(things, thing{name, func() error { return network.UnlessGone(netlink.FilterDel(filter)) }})
				}
			}
		}
	}
	return things, err
}
