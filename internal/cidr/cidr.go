// Package cidr works with sets of address ranges.
package cidr

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Parse reads a range as people write it, and drops the bits that its prefix length does not cover.
func Parse(text string) (netip.Prefix, error) {
	p, err := netip.ParsePrefix(strings.TrimSpace(text))
	if err != nil || p.Addr().Is4In6() {
		return netip.Prefix{}, fmt.Errorf("%.60q is not a range such as 10.0.0.0/16 or fd00::/48", text)
	}
	return p.Masked(), nil
}

// Valid returns the ranges among some texts, and leaves the rest out.
func Valid(texts []string) (ranges []netip.Prefix) {
	for _, text := range texts {
		if p, err := Parse(text); err == nil {
			ranges = append(ranges, p)
		}
	}
	return ranges
}

// Texts spells ranges.
func Texts(ranges []netip.Prefix) (texts []string) {
	for _, p := range ranges {
		texts = append(texts, p.String())
	}
	return texts
}

// Single is the range that holds one address.
func Single(a netip.Addr) netip.Prefix { return netip.PrefixFrom(a, a.BitLen()) }

// Last is the highest address of a range.
func Last(p netip.Prefix) netip.Addr {
	bytes := p.Addr().AsSlice()
	for bit := p.Bits(); bit < 8*len(bytes); bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(bytes)
	return last
}

// Set holds masked ranges in order. None lies within another.
type Set []netip.Prefix

// SetOf returns the set of all addresses in these ranges.
func SetOf(ranges ...netip.Prefix) (s Set) {
	s.Add(ranges...)
	return s
}

// span returns the members that overlap p. If there are none, it is where p would go.
func (s Set) span(p netip.Prefix) (from, to int) {
	from, _ = slices.BinarySearchFunc(s, p.Addr(), func(member netip.Prefix, a netip.Addr) int { return member.Addr().Compare(a) })
	if from > 0 && s[from-1].Contains(p.Addr()) {
		return from - 1, from
	}
	for to = from; to < len(s) && s[to].Overlaps(p); {
		to++
	}
	return from, to
}

// Add puts ranges in the set.
func (s *Set) Add(ranges ...netip.Prefix) {
	for _, p := range ranges {
		if from, to := s.span(p); from == to || (*s)[from].Bits() > p.Bits() {
			*s = slices.Replace(*s, from, to, p)
		}
	}
}

// Overlaps reports whether the set has an address of p.
func (s Set) Overlaps(p netip.Prefix) bool {
	from, to := s.span(p)
	return from < to
}

// Covers reports whether one member holds all of p.
func (s Set) Covers(p netip.Prefix) bool {
	from, to := s.span(p)
	return from < to && s[from].Bits() <= p.Bits()
}

// FirstFree returns the lowest block of a prefix length that is in the pool, not below start, and clear of the set.
// start must be the first address of such a block.
func (s Set) FirstFree(pool netip.Prefix, start netip.Addr, bits int) (netip.Prefix, bool) {
	for pool.Contains(start) {
		block := netip.PrefixFrom(start, bits)
		from, to := s.span(block)
		if from == to {
			return block, true
		}
		if s[from].Bits() < bits {
			block = s[from]
		}
		start = Last(block).Next()
	}
	return netip.Prefix{}, false
}
