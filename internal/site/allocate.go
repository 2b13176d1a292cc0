package site

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cidr"
)

// The reasons of the condition SiteJoined.
const (
	ReasonJoined         = "Joined"
	ReasonWaiting        = v1alpha3.ReasonWaiting
	ReasonSiteNotFound   = "SiteNotFound"
	ReasonAmbiguous      = "AmbiguousSite"
	ReasonInvalidSite    = "InvalidSite"
	ReasonNoPool         = "NoPool"
	ReasonPoolExhausted  = "PoolExhausted"
	ReasonAddressRefused = "AddressRefused"
	ReasonRangeConflict  = "RangeConflict"
)

// Verdict is how a node stands with its Site. The zero value says that no Site concerns it.
type Verdict struct{ Reason, Message string }

func verdict(reason, format string, args ...any) Verdict {
	return Verdict{reason, fmt.Sprintf(format, args...)}
}

// Refused reports whether the node needs a person.
func (v Verdict) Refused() bool {
	return v.Reason != "" && v.Reason != ReasonJoined && v.Reason != ReasonWaiting
}

// allocator gives out ranges that overlap none that it was told of, and none that it has given out.
type allocator struct {
	taken cidr.Set
	// shunned also holds the ranges of nodes that may return, which are given to others last.
	shunned cidr.Set
	// searched is where each search may resume, since nothing is freed in an allocator's life.
	searched map[search]netip.Addr
}

type search struct {
	source
	lastResort bool
}

func newAllocator(taken, remembered []netip.Prefix) *allocator {
	a := &allocator{taken: cidr.SetOf(taken...), searched: map[search]netip.Addr{}}
	a.shunned = slices.Clone(a.taken)
	a.shunned.Add(remembered...)
	return a
}

// allocate takes one range of each family from the first pool that serves the node and has them. A node gets back
// what it had if that is free and still of such a pool.
func (a *allocator) allocate(s *Site, node string, had []netip.Prefix) ([]netip.Prefix, Verdict) {
	pools := slices.DeleteFunc(slices.Clone(s.pools), func(p pool) bool { return !p.serves(node) })
	if len(pools) == 0 {
		return nil, verdict(ReasonNoPool, "no nodeRegex of Site %s matches %s, so its pods have no addresses", s.Name, node)
	}
	for _, pick := range []func(source) (netip.Prefix, bool){
		func(from source) (netip.Prefix, bool) { return a.again(from, had) },
		func(from source) (netip.Prefix, bool) { return a.next(search{from, false}, a.shunned) },
		func(from source) (netip.Prefix, bool) { return a.next(search{from, true}, a.taken) },
	} {
		for _, p := range pools {
			if ranges := p.oneOfEach(pick); ranges != nil {
				a.taken.Add(ranges...)
				a.shunned.Add(ranges...)
				return ranges, Verdict{}
			}
		}
	}
	return nil, verdict(ReasonPoolExhausted, "the pools of Site %s have no free range for its pods; add to cidrBlocks in spec.podCidrAssignments", s.Name)
}

func (p pool) oneOfEach(pick func(source) (netip.Prefix, bool)) (ranges []netip.Prefix) {
	for i, family := range p.families {
		for _, from := range family {
			if block, found := pick(from); found {
				ranges = append(ranges, block)
				break
			}
		}
		if len(ranges) == i {
			return nil
		}
	}
	return ranges
}

func (a *allocator) again(from source, had []netip.Prefix) (netip.Prefix, bool) {
	for _, p := range had {
		if p.Bits() == from.bits && from.within.Contains(p.Addr()) && !a.taken.Overlaps(p) {
			return p, true
		}
	}
	return netip.Prefix{}, false
}

func (a *allocator) next(s search, avoid cidr.Set) (netip.Prefix, bool) {
	start, begun := a.searched[s]
	if !begun {
		start = s.within.Addr()
	}
	block, found := avoid.FirstFree(s.within, start, s.bits)
	a.searched[s] = block.Addr()
	return block, found
}
