package site

import (
	"net/netip"
	"slices"

	"github.com/berth-project/berth/internal/cidr"
)

// Atlas finds Sites by name and by address.
type Atlas struct {
	named   map[string]*Site
	byRange map[netip.Prefix][]*Site
	// lengths are the prefix lengths in byRange, the longest first.
	lengths []int
}

// NewAtlas indexes Sites.
func NewAtlas(sites []*Site) Atlas {
	a := Atlas{named: map[string]*Site{}, byRange: map[netip.Prefix][]*Site{}}
	for _, s := range sites {
		a.named[s.Name] = s
		for _, p := range s.nodes {
			if !slices.Contains(a.byRange[p], s) {
				a.byRange[p] = append(a.byRange[p], s)
			}
			if !slices.Contains(a.lengths, p.Bits()) {
				a.lengths = append(a.lengths, p.Bits())
			}
		}
	}
	slices.SortFunc(a.lengths, func(x, y int) int { return y - x })
	return a
}

// Named returns a Site, or nil.
func (a Atlas) Named(name string) *Site { return a.named[name] }

// at returns the Sites whose nodeCidrs hold an address most narrowly.
func (a Atlas) at(address netip.Addr) []*Site {
	for _, bits := range a.lengths {
		if p, err := address.Prefix(bits); err == nil && len(a.byRange[p]) > 0 {
			return a.byRange[p]
		}
	}
	return nil
}

// routable reports whether an address that a node of s has could not just as well be meant in another Site.
func (a Atlas) routable(s *Site, address netip.Addr) bool {
	there := a.at(address)
	return len(there) == 0 || (len(there) == 1 && there[0] == s)
}

// nodeNetworks are the nodeCidrs that no pod range may overlap. One that is wider than a pool was meant loosely.
func (a Atlas) nodeNetworks() (networks []netip.Prefix) {
	var pools cidr.Set
	for _, s := range a.named {
		pools.Add(cidr.Valid(s.network.PodCIDRs)...)
	}
	for p := range a.byRange {
		if pools.Covers(p) {
			networks = append(networks, p)
		}
	}
	return networks
}

// find returns a node's Site, or else those among which only a label could decide. earlier names the Site that it was
// last found in, so that a new Site with the same range takes no node out of an old one.
func (a Atlas) find(label string, address netip.Addr, earlier string) (s *Site, rivals []*Site) {
	if label != "" {
		return a.named[label], nil
	}
	switch there := a.at(address); {
	case len(there) == 1:
		return there[0], nil
	case !address.IsValid() || slices.Contains(there, a.named[earlier]):
		return a.named[earlier], nil
	default:
		return nil, there
	}
}
