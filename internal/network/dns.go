package network

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/cidr"
)

const (
	// DNSLink carries the addresses on which the machine's CoreDNS listens.
	DNSLink = "berth-dns"
	// DNSTable keeps their traffic out of conntrack.
	DNSTable = "berth-dns"
)

// UntrackDNS keeps queries to these addresses, and the answers, out of conntrack, whose races and limits lose some.
func UntrackDNS(listeners ...netip.Addr) error {
	t := Table{Name: DNSTable}
	var ranges cidr.Set
	for _, a := range listeners {
		ranges.Add(cidr.Single(a))
	}
	var rules []Rule
	for _, set := range []Set{{"listeners4", IPv4, ranges}, {"listeners6", IPv6, ranges}} {
		if len(set.elements()) == 0 {
			continue
		}
		t.Sets = append(t.Sets, set)
		for _, protocol := range []byte{unix.IPPROTO_UDP, unix.IPPROTO_TCP} {
			for _, end := range []End{Source, Destination} {
				rules = append(rules, slices.Concat(set.Family.Is(), set.Has(end), Meta(expr.MetaKeyL4PROTO, expr.CmpOpEq, []byte{protocol}), Rule{
					&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2 * uint32(end), Len: 2},
					&expr.Cmp{Register: 1, Data: []byte{0, 53}}, &expr.Notrack{},
				}))
			}
		}
	}
	t.Chains = []Chain{
		{"prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityRaw, rules},
		{"output", nftables.ChainTypeFilter, nftables.ChainHookOutput, nftables.ChainPriorityRaw, rules},
	}
	return t.Ensure()
}

// UDPListeners returns the addresses at which a port is bound in the network of a process.
func UDPListeners(pid int, port uint16) (bound []netip.Addr, err error) {
	for _, table := range []string{"udp", "udp6"} {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", pid, table))
		if err != nil && table == "udp" {
			return nil, err
		}
		for _, socket := range regexp.MustCompile(fmt.Sprintf(`(?m)^ *\d+: ([0-9A-F]+):%04X `, port)).FindAllSubmatch(text, -1) {
			// The kernel prints each four bytes as a number.
			raw, _ := hex.DecodeString(string(socket[1]))
			for word := range slices.Chunk(raw, 4) {
				binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
			}
			bound = append(bound, AddrOf(raw))
		}
	}
	return bound, nil
}
